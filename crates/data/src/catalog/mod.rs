//! The data sets that can be fetched by name, and the folder that they are kept in.

mod fetch;
mod subsets;

use crate::{table::plain_name, text::list_folder};
use burnmark_core::{Error, Result, files, host};
use serde::Deserialize;
use std::path::{Component, Path, PathBuf};
use subsets::Subset;
use toml::{Table, Value};

/// Names a file like `sets.toml`, whose keys replace and add to the built-in ones.
const OWN_SETS: &str = "BURNMARK_SETS";

/// `BURNMARK_DATA`, or else `data` in Burnmark's cache.
pub fn data_folder() -> PathBuf {
    let named = std::env::var_os("BURNMARK_DATA").filter(|path| !path.is_empty());
    named.map_or_else(|| host::cache_folder().join("data"), PathBuf::from)
}

pub struct Catalog(Vec<Set>);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Set {
    #[serde(skip)]
    pub name: String,
    /// What it is, and whom to credit.
    #[serde(default)]
    pub about: String,
    pub terms: String,
    /// Under [`data_folder`].
    folder: PathBuf,
    files: Vec<Published>,
    subset: Option<Subset>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Published {
    url: String,
    bytes: u64,
    sha256: String,
}

impl Catalog {
    pub fn load() -> Result<Self> {
        let mut sets: Table = include_str!("sets.toml").parse().expect("it is TOML");
        let own = PathBuf::from(std::env::var_os(OWN_SETS).unwrap_or_default());
        let fault =
            |cause: &str| Error::input(&own, format!("{cause}; correct it, or unset {OWN_SETS}"));
        if !own.as_os_str().is_empty() {
            let changes = files::read_settings_text(&own)?.parse::<Table>();
            for (name, change) in changes.map_err(|cause| fault(&cause.to_string()))? {
                match (
                    sets.entry(name.to_lowercase())
                        .or_insert(Table::new().into()),
                    change,
                ) {
                    (Value::Table(set), Value::Table(keys)) => set.extend(keys),
                    _ => return Err(fault(&format!("`{name}` is in no [SET] section"))),
                }
            }
        }
        let read = |(name, keys): (String, Value)| {
            let set = keys
                .try_into()
                .map_err(|it: toml::de::Error| it.message().to_owned());
            let set = set.and_then(|set| {
                Set {
                    name: name.clone(),
                    ..set
                }
                .checked()
            });
            set.map_err(|cause| fault(&format!("[{name}]: {cause}")))
        };
        sets.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn sets(&self) -> &[Set] {
        &self.0
    }

    /// In any letter case, with or without hyphens.
    pub fn named(&self, name: &str) -> Result<&Set> {
        let is_it =
            |set: &&Set| !name.contains(['/', '.']) && plain_name(&set.name) == plain_name(name);
        self.0.iter().find(is_it).ok_or_else(|| {
            let names = Vec::from_iter(self.0.iter().map(|set| set.name.as_str())).join(", ");
            Error::usage(format!(
                "there is no data set {name:?}; name one of {names}"
            ))
        })
    }

    /// The set that has this path under [`data_folder`].
    pub fn holding(&self, path: &Path) -> Option<&Set> {
        self.0.iter().find(|set| path.starts_with(&set.folder))
    }
}

impl Set {
    pub fn path(&self) -> PathBuf {
        data_folder().join(&self.folder)
    }

    pub fn is_present(&self) -> bool {
        list_folder(&self.path()).is_ok_and(|entries| !entries.is_empty())
    }

    pub fn download_bytes(&self) -> u64 {
        self.files
            .iter()
            .fold(0, |sum, file| sum.saturating_add(file.bytes))
    }

    fn checked(self) -> Result<Self, String> {
        let is_plain = |part| matches!(part, Component::Normal(_));
        let is_hash =
            |text: &str| text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
        let cause = if !self
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            "a name has letters, digits, `-` and `_`"
        } else if self.folder.as_os_str().is_empty() || !self.folder.components().all(is_plain) {
            "`folder` must lie inside the data folder"
        } else if self.files.is_empty() || self.files.iter().any(|file| file.name().is_none()) {
            "`files` must give http or https addresses that end in a file's name"
        } else if !self.files.iter().all(|file| is_hash(&file.sha256)) {
            "`sha256` must have 64 hexadecimal digits"
        } else {
            return Ok(self);
        };
        Err(cause.into())
    }
}

impl Published {
    fn name(&self) -> Option<&str> {
        let rest = (self.url.strip_prefix("https://")).or(self.url.strip_prefix("http://"))?;
        let (_, name) = rest.split(['?', '#']).next()?.rsplit_once('/')?;
        Some(name).filter(|name| !name.is_empty() && !name.starts_with('.'))
    }
}
