//! From what `--data` says to a file or folder on this machine.

use crate::{catalog::Catalog, hub, packed};
use burnmark_core::{Error, Result, host};
use std::path::{Path, PathBuf};

/// A path as it is, an archive unpacked, `hf:OWNER/NAME[/CONFIG]` downloaded, or the folder of a
/// set that was fetched under that name.
pub fn local_path(path: &Path) -> Result<PathBuf> {
    let Some(name) = path.to_str().filter(|_| !path.exists()) else {
        return packed::unpacked(path);
    };
    if let Some((scheme, id)) = name.split_once(':')
        && scheme.eq_ignore_ascii_case("hf")
    {
        let id = id.strip_prefix("//datasets/").unwrap_or(id);
        let views = host::cache_folder().join("hub-data");
        return hub::data_set(id, hub::Settings::from_environment(), &views);
    }
    match Catalog::load()?.named(name) {
        Ok(set) if set.is_present() => Ok(set.path()),
        Ok(set) => {
            let remedy = format!("check the path, or run `burnmark fetch {}`", set.name);
            Err(Error::input(
                path,
                format!("no such file or folder; {remedy}"),
            ))
        }
        Err(_) => Ok(path.to_owned()),
    }
}
