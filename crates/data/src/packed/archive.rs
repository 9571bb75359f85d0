//! Zip and tar archives, unpacked once into the user's cache.

use super::content;
use crate::{
    fingerprint::Fingerprint,
    text::{GIB, file_name, list_folder, quoted},
};
use burnmark_core::{Error, Result, files, host, terminal};
use indicatif::HumanBytes;
use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};
use tar::EntryType;

/// An archive may unpack to this many times its size, or to 1 GiB if that is more.
const GROWTH_LIMIT: u64 = 100;
/// What each entry counts for at least, so that a flood of empty files meets the limit too.
const BLOCK: u64 = 4096;

type Format = fn(&mut Unpacker) -> Result<()>;

/// The file or folder that the archive at `path` holds. Any other path comes back as it is.
pub fn unpacked(path: &Path) -> Result<PathBuf> {
    let Some(format) = format_of(path) else {
        return Ok(path.to_owned());
    };
    let name = file_name(path);
    let stem = name.split('.').find(|part| !part.is_empty());
    let folder = unpacked_once(path, &[path.into()], stem.unwrap_or("data"), |folder| {
        unpack_as(format, path, folder)
    })?;
    without_wrapping(folder)
}

/// Puts what `archive` holds into `folder`. False if it is no archive.
pub(crate) fn unpack_into(archive: &Path, folder: &Path) -> Result<bool> {
    let outcome = format_of(archive).map(|format| unpack_as(format, archive, folder));
    Ok(outcome.transpose()?.is_some())
}

/// The only entry of `folder`, or else the folder.
pub(crate) fn without_wrapping(folder: PathBuf) -> Result<PathBuf> {
    Ok(match &list_folder(&folder)?[..] {
        [only] => only.clone(),
        _ => folder,
    })
}

fn unpack_as(format: Format, archive: &Path, folder: &Path) -> Result<()> {
    let size = archive
        .metadata()
        .map_err(|it| Error::input(archive, it))?
        .len();
    format(&mut Unpacker {
        archive,
        folder: folder.into(),
        limit: unpacked_limit(size),
        written: 0,
    })
}

pub(crate) fn unpacked_limit(packed_bytes: u64) -> u64 {
    (GROWTH_LIMIT * packed_bytes).max(GIB)
}

/// A folder called `name` in the user's cache, which `fill` fills again whenever one of the
/// `sources` at `place` has changed.
pub(crate) fn unpacked_once(
    place: &Path,
    sources: &[PathBuf],
    name: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let (mut key, mut version) = (Fingerprint::new(), Fingerprint::new());
    let absolute = place.canonicalize().map_err(|it| Error::input(place, it))?;
    key.bytes(absolute.as_os_str().as_encoded_bytes());
    for source in sources {
        let file = source.metadata().map_err(|it| Error::input(source, it))?;
        version.text(&format!(
            "{}-{}-{}",
            file.len(),
            file.ctime(),
            file.ctime_nsec()
        ));
    }
    let own = host::cache_folder().join("unpacked").join(key.finish());
    let whole = own.join(version.finish());

    // Several ranks open the same archive at once.
    let _lock = crate::lock::exclusive(&own.with_extension("lock"))?;
    if !whole.join(name).is_dir() {
        // What is there is of an earlier archive at this path, or of a run that was killed.
        fs::remove_dir_all(&own).ok();
        terminal::tell(format_args!(
            "unpacking {} into {}",
            file_name(place),
            own.display()
        ));
        let partial = own.join("partial");
        files::create_folder(&partial.join(name))?;
        fill(&partial.join(name)).inspect_err(|_| drop(fs::remove_dir_all(&own)))?;
        fs::rename(partial, &whole).map_err(|cause| Error::output(&own, cause))?;
    }
    Ok(whole.join(name))
}

fn format_of(path: &Path) -> Option<Format> {
    // Looking into a pipe would use up its start.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut start = Vec::new();
    content(file).ok()?.take(512).read_to_end(&mut start).ok()?;
    match () {
        () if start.starts_with(b"PK\x03\x04") => Some(|it| it.zip()),
        () if start.get(257..262) == Some(b"ustar") && start.contains(&0) => Some(|it| it.tar()),
        () => None,
    }
}

struct Unpacker<'a> {
    archive: &'a Path,
    folder: PathBuf,
    limit: u64,
    written: u64,
}

impl Unpacker<'_> {
    fn zip(&mut self) -> Result<()> {
        let file = File::open(self.archive).map_err(|cause| self.damaged(cause))?;
        let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|it| self.damaged(it))?;
        let marks = ["[Content_Types].xml", "META-INF/manifest.xml"];
        if marks.iter().any(|name| zip.index_for_name(name).is_some()) {
            let cause = "this is a spreadsheet or a document; save it as CSV or text";
            return Err(Error::input(self.archive, cause));
        }
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(|cause| self.damaged(cause))?;
            let name = entry.name().map_err(|cause| self.damaged(cause))?;
            // Some Windows programs write their own separator.
            let name = name.replace('\\', "/");
            match () {
                () if entry.is_symlink() => return Err(self.refused(name.as_ref(), "is a link")),
                () if name.starts_with("__MACOSX/") => {}
                () if name.ends_with('/') => self.add_folder(name.as_ref())?,
                () => self.add_file(name.as_ref(), entry.size(), entry)?,
            }
        }
        Ok(())
    }

    fn tar(&mut self) -> Result<()> {
        let bytes = File::open(self.archive).and_then(content);
        let mut tar = tar::Archive::new(BufReader::new(bytes.map_err(|it| self.damaged(it))?));
        for entry in tar.entries().map_err(|cause| self.damaged(cause))? {
            let entry = entry.map_err(|cause| self.damaged(cause))?;
            let name = entry.path().map_err(|it| self.damaged(it))?.into_owned();
            match entry.header().entry_type() {
                EntryType::Directory => self.add_folder(&name)?,
                EntryType::Regular | EntryType::GNUSparse => {
                    self.add_file(&name, entry.size(), entry)?
                }
                EntryType::XGlobalHeader => {}
                _ => return Err(self.refused(&name, "is a link or a device")),
            }
        }
        // Gzip's checksum comes after the last entry, and a whole tar ends with empty blocks.
        match io::copy(&mut tar.into_inner().take(self.limit), &mut io::sink()) {
            Ok(0) => Err(self.damaged("it is cut short")),
            other => other.map(drop).map_err(|cause| self.damaged(cause)),
        }
    }

    fn add_folder(&mut self, name: &Path) -> Result<()> {
        files::create_folder(&self.admit(name, 0)?)
    }

    fn add_file(&mut self, name: &Path, size: u64, content: impl Read) -> Result<()> {
        let path = self.admit(name, size)?;
        files::create_folder(path.parent().unwrap_or(&self.folder))?;
        let mut file = File::create(&path).map_err(|cause| Error::output(&path, cause))?;
        match io::copy(&mut content.take(size + 1), &mut file) {
            Ok(count) if count == size => Ok(()),
            Ok(_) => Err(self.damaged("an entry does not have its stated size")),
            Err(cause) if cause.raw_os_error().is_some() => Err(Error::output(&path, cause)),
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    /// Where an entry goes, if that is inside the folder and within the limit.
    fn admit(&mut self, name: &Path, size: u64) -> Result<PathBuf> {
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !name.components().all(is_plain) {
            return Err(self.refused(name, "lies outside the archive's folder"));
        }
        self.written = self.written.saturating_add(size.max(BLOCK));
        if self.written > self.limit {
            let limit = HumanBytes(self.limit);
            return Err(self.refused(
                name,
                &format!("takes it past the limit of {limit} unpacked"),
            ));
        }
        Ok(self.folder.join(name))
    }

    fn refused(&self, name: &Path, cause: &str) -> Error {
        let name = quoted(&name.to_string_lossy());
        let cause = format!("its entry {name} {cause}; if you trust it, unpack it yourself");
        Error::input(self.archive, cause)
    }

    fn damaged(&self, cause: impl Display) -> Error {
        let cause =
            format!("it cannot be unpacked ({cause}); fetch it again, or unpack it yourself");
        Error::input(self.archive, cause)
    }
}
