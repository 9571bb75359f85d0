//! What `--skip-bad` passes over in a file of text.

use crate::text::file_name;
use burnmark_core::{Error, Result, record::Warning};
use std::path::Path;

#[derive(Default)]
pub(crate) struct BadRows {
    are_skipped: bool,
    pub count: u64,
    first: Option<Error>,
}

impl BadRows {
    pub fn new(are_skipped: bool) -> Self {
        Self {
            are_skipped,
            ..Self::default()
        }
    }

    /// Counts the fault of one row, or else gives it back.
    pub fn meet(&mut self, mut fault: Error) -> Result<()> {
        if !self.are_skipped {
            fault.message += " (--skip-bad passes over it)";
            return Err(fault);
        }
        self.count += 1;
        self.first.get_or_insert(fault);
        Ok(())
    }

    /// The warning for the file at `path`. Mostly bad rows show a file of another kind.
    pub fn conclude(&self, path: &Path, good: usize) -> Result<Option<Warning>> {
        let (count, Some(first)) = (self.count, &self.first) else {
            return Ok(None);
        };
        if count > good as u64 {
            let message =
                format!("{first} ({count} rows are bad and {good} good, too many for --skip-bad)");
            return Err(Error::new(first.kind, message));
        }
        // A record holds no absolute path.
        let first = first
            .message
            .replacen(&*path.to_string_lossy(), &file_name(path), 1);
        let first = first.split("; ").next().unwrap_or_default();
        let message = format!("bad rows passed over: {count}, the first in {first}");
        Ok(Some(Warning::new(message, "correct or remove them")))
    }
}
