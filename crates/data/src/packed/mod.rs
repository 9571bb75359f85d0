//! Data as it is downloaded: archives, and the compressed files that readers take as text.

mod archive;
mod parquet;

pub use archive::unpacked;
pub(crate) use archive::{unpack_into, unpacked_limit, unpacked_once, without_wrapping};
pub(crate) use parquet::Rows;

use burnmark_core::{Error, Result};
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

/// The file's bytes. Gzip is undone, and a parquet file gives a line of JSON for each row.
pub(crate) fn content(mut file: File) -> io::Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    (&mut file).take(5).read_to_end(&mut start)?;
    Ok(match start[..] {
        // Its first header follows, which tells it from a text that begins with these letters.
        [b'P', b'A', b'R', b'1', 0x15] => Box::new(parquet::JsonLines::new(file)?),
        [0x1F, 0x8B, ..] => Box::new(Gunzip(MultiGzDecoder::new(Cursor::new(start).chain(file)))),
        _ => Box::new(Cursor::new(start).chain(file)),
    })
}

/// `path`, or the one file in it if it is an archive.
pub(crate) fn single_file(path: &Path) -> Result<PathBuf> {
    let file = unpacked(path)?;
    if file.is_dir() && !path.is_dir() {
        let cause = format!(
            "it holds several files; name its unpacked folder, {}",
            file.display()
        );
        return Err(Error::input(path, cause));
    }
    Ok(file)
}

/// A file's name in lower case, without `.gz`.
pub(crate) fn inner_name(path: &Path) -> String {
    let name = crate::text::file_name(path).to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).to_owned()
}

/// Gives a remedy with the decoder's errors.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| {
            let message =
                format!("the gzip file is damaged or cut short ({cause}); fetch it again");
            io::Error::new(cause.kind(), message)
        })
    }
}
