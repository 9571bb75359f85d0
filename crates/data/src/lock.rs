//! Taking turns with other processes that fill the same cache.

use burnmark_core::{Error, Result, files};
use std::{fs::File, path::Path};

/// Waits until no other process holds the file at `path`, and holds it until the result is dropped.
pub(crate) fn exclusive(path: &Path) -> Result<File> {
    path.parent().map_or(Ok(()), files::create_folder)?;
    let file = File::create(path).and_then(|file| file.lock().map(|()| file));
    file.map_err(|cause| Error::output(path, cause))
}
