//! A hub data set as a folder of its splits, under the names that the readers look for.

use super::{
    Repository, Settings,
    client::{Holds, is_hash},
    data_files::Listing,
    is_id_part,
    network::{self, Fault, Kind},
};
use crate::{
    packed::inner_name,
    split_files::DEV,
    text::{MIB, list_folder},
};
use burnmark_core::{Error, ErrorKind, Result, files, terminal};
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};
use ureq::http::Method;

const LISTING_LIMIT: u64 = 256 * MIB;

/// The folder of `OWNER/NAME` or `OWNER/NAME/CONFIG`, downloaded if need be. It holds links into
/// the hub's cache, and is itself kept under `views`.
pub fn data_set(name: &str, settings: Settings, views: &Path) -> Result<PathBuf> {
    let failure = |cause: &str| Error::new(ErrorKind::Input, format!("hf:{name}: {cause}"));
    let parts = Vec::from_iter(name.trim_end_matches('/').split('/'));
    if !(2..=3).contains(&parts.len()) || !parts.iter().all(|part| is_id_part(part)) {
        return Err(failure("write hf:OWNER/NAME or hf:OWNER/NAME/CONFIG"));
    }
    let own = views.join(parts.join("--"));
    // Its last two names tell `bert-glue` the task.
    let inside = PathBuf::from_iter(&parts[1..]);
    let folder = own.join(&inside);
    let _lock = crate::lock::exclusive(&own.with_added_extension("lock"))?;
    if list_folder(&folder)
        .is_ok_and(|links| !links.is_empty() && links.iter().all(|it| it.is_file()))
    {
        return Ok(folder);
    }
    if settings.offline {
        return Err(failure(
            "it is not in the cache, and HF_HUB_OFFLINE is set; unset that once",
        ));
    }
    let repository = Repository {
        id: parts[..2].join("/"),
        holds: Holds::Data,
        settings,
    };
    let listing = repository
        .listing()
        .map_err(|fault| failure(&fault.cause))?;
    let mut splits = listing
        .splits(parts.get(2).copied())
        .map_err(|it| failure(&it))?;
    let names = Vec::from_iter(splits.keys().cloned()).join(", ");
    splits.retain(|split, _| is_read(split));
    if splits.is_empty() {
        return Err(failure(&format!(
            "its splits are {names}, and none is train, validation or test; download the one \
             that you want"
        )));
    }
    let licence = listing.licence().unwrap_or("not stated".into());
    terminal::tell(format_args!(
        "hf:{name} has the splits {names}; its licence is {licence}"
    ));

    let partial = own.with_added_extension("partial");
    for stale in [&own, &partial] {
        fs::remove_dir_all(stale).ok();
    }
    files::create_folder(&partial.join(&inside))?;
    for (split, shards) in splits {
        for (number, file) in shards.iter().enumerate() {
            let path = repository.file_at(Some(listing.sha.clone()), file, true)?;
            let path = path.ok_or_else(|| failure(&format!("the hub lacks {file}; try later")))?;
            let inner = inner_name(Path::new(file));
            let ending = inner.rsplit('.').next().unwrap_or_default();
            let name = format!("{split}-{number:05}-of-{:05}.{ending}", shards.len());
            let link = partial.join(&inside).join(name);
            let made = std::path::absolute(path).and_then(|path| symlink(path, &link));
            made.map_err(|cause| Error::output(&link, cause))?;
        }
    }
    fs::rename(partial, &own).map_err(|cause| Error::output(&own, cause))?;
    Ok(folder)
}

/// Others, such as IMDb's `unsupervised`, are not downloaded.
fn is_read(split: &str) -> bool {
    let kind = split
        .trim_end_matches("_matched")
        .trim_end_matches("_mismatched");
    ["train", "test"].contains(&kind) || DEV.contains(&kind)
}

impl Repository {
    fn listing(&self) -> Result<Listing, Fault> {
        let settings = &self.settings;
        let url = format!("{}/api/datasets/{}", settings.endpoint, self.id);
        network::retry(settings, || {
            let response = network::request(settings, Method::GET, &url, 0, |_| false)?;
            match response.status().as_u16() {
                200 => {}
                401 | 403 | 404 => {
                    return Err(Kind::Unconfirmed.because(format!(
                        "the hub answered {}; check the spelling, and set HF_TOKEN if the set is \
                         private or gated",
                        response.status()
                    )));
                }
                _ => return Err(Fault::of_status(&response)),
            }
            let body = response.into_body().into_with_config().limit(LISTING_LIMIT);
            let listing = serde_json::from_reader(std::io::BufReader::new(body.reader())).ok();
            listing
                .filter(|it: &Listing| is_hash(&it.sha))
                .ok_or_else(|| {
                    Kind::Passing
                        .because("its list of files is broken; check HF_ENDPOINT and any proxy")
                })
        })
    }
}
