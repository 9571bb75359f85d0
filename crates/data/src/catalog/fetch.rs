//! From a set's addresses to its folder, which appears whole or not at all.

use super::{OWN_SETS, Set, data_folder};
use crate::{hub, lock, packed};
use burnmark_core::{Error, ErrorKind, Result, files};
use std::{fs, path::Path};

impl Set {
    /// Does nothing if the set is there. An unfinished download goes on in the next call.
    pub fn fetch(&self) -> Result<()> {
        let work = data_folder().join(".fetching").join(&self.name);
        let _lock = lock::exclusive(&work.with_extension("lock"))?;
        if self.is_present() {
            return Ok(());
        }
        let [whole, part] = ["whole", "part"].map(|name| work.join(name));
        for folder in [&whole, &part] {
            fs::remove_dir_all(folder).ok();
            files::create_folder(folder)?;
        }
        let mut downloads = Vec::new();
        for file in &self.files {
            // By its checksum, so that no download continues another's.
            let folder = work.join(&file.sha256);
            files::create_folder(&folder)?;
            let path = folder.join(file.name().expect("the catalog was checked"));
            let published = (file.url.as_str(), file.bytes, file.sha256.as_str());
            hub::download_published(&self.name, published, &path).map_err(mention_own_sets)?;
            downloads.push(path);
        }
        for path in downloads {
            if !packed::unpack_into(&path, &whole)? {
                rename(&path, &whole.join(path.file_name().unwrap_or_default()))?;
            }
        }
        let inner = packed::without_wrapping(whole.clone())?;
        let mut ready = if inner.is_dir() { inner } else { whole };
        if let Some(subset) = self.subset {
            subset.cut(&ready, &part)?;
            ready = part;
        }
        let path = self.path();
        path.parent().map_or(Ok(()), files::create_folder)?;
        rename(&ready, &path)?;
        fs::remove_dir_all(work).ok();
        Ok(())
    }
}

fn mention_own_sets(mut error: Error) -> Error {
    if error.kind == ErrorKind::Input {
        error.message +=
            &format!(" (if the file has moved or changed, {OWN_SETS} can name another)");
    }
    error
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(|cause| Error::output(to, cause))
}
