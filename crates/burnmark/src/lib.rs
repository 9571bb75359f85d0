//! Runs suites, compares runs and writes reports. It starts the workloads and reads their records,
//! and links no Burn.

pub mod compare;
pub mod devices;
pub mod fetch;
mod flags;
pub mod gate;
pub mod programs;
pub mod report;
mod results;
pub mod run;
mod select;
pub mod statistics;
mod suite;
pub mod table;
pub mod twins;

pub use burnmark_core::units;

use burnmark_core::{Error, Result};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// Writes a result to standard output. A reader that has seen enough, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match (output.write_all(text.as_bytes())).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::output("standard output".as_ref(), cause))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. A suite goes on even if nobody is there to read it.
pub fn tell(line: &str) {
    writeln!(io::stderr(), "{}", table::one_line(line)).ok();
}

/// Groups items by a key, keeping the order in which keys and items first appear.
fn group_by<T, K: Ord + Clone>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}
