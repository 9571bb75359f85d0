//! Small files, written so that a crash leaves the old content or the new, never half.

use crate::{Error, Result};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

/// Writes `path` aside, flushes it to the disk, and renames it into place.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically_with(path, |file| file.write_all(bytes))
}

/// Like [`write_atomically`], for content that is produced in pieces.
pub fn write_atomically_with(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    replace_file(path, |aside| {
        let mut file = BufWriter::new(File::create(aside)?);
        write(&mut file)?;
        file.flush()
    })
}

/// Like [`write_atomically`], for a writer that creates the file itself at the path it is given.
pub fn replace_file(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    // A fixed name, so that what a killed process left is overwritten by the next attempt.
    let mut aside = path.as_os_str().to_owned();
    aside.push(".partial");
    let aside = PathBuf::from(aside);
    let attempt = || {
        create(&aside)?;
        File::open(&aside)?.sync_all()?;
        fs::rename(&aside, path)
    };
    attempt().map_err(|cause| {
        fs::remove_file(&aside).ok();
        Error::output(path, cause)
    })
}

/// The encoding of text that has no byte-order mark.
pub fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    // The detector knows no UTF-16, and one broken character would turn it away from UTF-8.
    let (mut whole, mut broken) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        whole += chunk.valid().bytes().filter(|&byte| byte >= 0xC0).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    match bytes {
        [_, 0, ..] | [_, _, _, 0, ..] => UTF_16LE,
        [0, ..] | [_, _, 0, ..] => UTF_16BE,
        _ if whole >= broken => UTF_8,
        // It also takes the lone dashes of tokenised English for Russian words.
        _ if broken < bytes.len() / 10 => WINDOWS_1252,
        _ => {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(bytes, true);
            // A few accents cannot tell the Latin code pages apart, so the Western one is favoured.
            detector.guess(Some(b"uk"), Utf8Detection::Deny)
        }
    }
}

/// Reads a settings file of at most 1 MiB, in any encoding.
pub fn read_settings_text(path: &Path) -> Result<String> {
    read_text_up_to(path, 1)
}

/// The same with another limit.
#[doc(hidden)]
pub fn read_text_up_to(path: &Path, mebibytes: u64) -> Result<String> {
    let limit = mebibytes << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::input(path, format!("{cause}; check the path")))?;
    if bytes.len() as u64 > limit {
        return Err(Error::input(
            path,
            format!("over {mebibytes} MiB, so no settings file; check the path"),
        ));
    }
    Ok(guess_encoding(&bytes).decode(&bytes).0.into_owned())
}

/// Reads a JSON settings file, in the encodings and within the limit of [`read_settings_text`].
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_settings_text(path)?)
        .map_err(|cause| Error::input(path, format!("{cause}; correct it, or copy the file again")))
}

/// Text that a spreadsheet does not take for a formula. Negative numbers stay numbers.
pub fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@'])
        && !text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula || text.starts_with(['\t', '\r']) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}

/// Writes a CSV file as [`write_atomically`] does. Its cells are made [`inert`].
pub fn write_csv<Row: IntoIterator<Item: AsRef<str>>>(
    path: &Path,
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    write_atomically_with(path, |file| {
        let mut table = csv::Writer::from_writer(file);
        table.write_record(header.iter().map(|name| inert(name)))?;
        for row in rows {
            table.write_record(row.into_iter().map(|cell| inert(cell.as_ref())))?;
        }
        table.flush()
    })
}

/// Creates a folder and its parents.
pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::output(path, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_content_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        write_atomically(&path, b"old").unwrap();
        let error = write_atomically_with(&path, |file| {
            file.write_all(b"ne")?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert!(error.unwrap_err().message.contains("weights"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
