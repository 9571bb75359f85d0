//! Which files of a hub data set make up each split of a configuration.

use crate::{packed::inner_name, split_files::DEV};
use glob::{MatchOptions, Pattern};
use serde::Deserialize;
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

const ENDINGS: [&str; 6] = ["parquet", "jsonl", "json", "csv", "tsv", "txt"];
/// `datasets` keeps these beside the data.
const METADATA: [&str; 5] = [
    "dataset_infos.json",
    "dataset_info.json",
    "dataset_dict.json",
    "config.json",
    "state.json",
];

/// What the hub says of a data set.
#[derive(Deserialize)]
pub(super) struct Listing {
    pub sha: String,
    siblings: Vec<Sibling>,
    #[serde(default, rename = "cardData")]
    card: Value,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

/// The files of each split, in order of name.
pub(super) type Splits<'a> = BTreeMap<String, Vec<&'a str>>;

impl Listing {
    /// An error is a cause with its remedy.
    pub fn splits(&self, wanted: Option<&str>) -> Result<Splits<'_>, String> {
        let configs = self.card["configs"].as_array().into_iter().flatten();
        let configs = Vec::from_iter(configs.filter(|config| config.is_object()));
        let splits = match configs.is_empty() {
            true => by_name(self.files_under(wanted.filter(|&name| name != "default")))?,
            false => self.as_configured(choose(&configs, wanted)?)?,
        };
        if splits.is_empty() {
            let endings = ENDINGS.join(", ");
            return Err(format!(
                "it has no data file of a kind that is read ({endings}), and a loading script is \
                 never run; check the name, or export the set with `datasets`"
            ));
        }
        Ok(splits)
    }

    pub fn licence(&self) -> Option<String> {
        let licences = strings(&self.card["license"]);
        (!licences.is_empty()).then(|| licences.join(", "))
    }

    fn files_under(&self, folder: Option<&str>) -> Vec<&str> {
        let is_data = |name: &&str| {
            let inner = inner_name(Path::new(name));
            // Each part becomes a name in the cache.
            name.split('/')
                .all(|part| !part.is_empty() && !part.starts_with('.'))
                && ENDINGS.contains(&inner.rsplit('.').next().unwrap_or_default())
                && !METADATA.contains(&inner.as_str())
                && folder.is_none_or(|folder| Path::new(name).starts_with(folder))
        };
        let names = self.siblings.iter().map(|file| file.rfilename.as_str());
        let mut files = Vec::from_iter(names.filter(is_data));
        files.sort();
        files
    }

    fn as_configured(&self, config: &Value) -> Result<Splits<'_>, String> {
        let folder = config["data_dir"].as_str();
        let files = self.files_under(folder);
        let matching = |patterns: &Value| {
            let options = MatchOptions {
                require_literal_separator: true,
                ..MatchOptions::new()
            };
            let patterns = Vec::from_iter(strings(patterns).into_iter().filter_map(|pattern| {
                let path =
                    Path::new(folder.unwrap_or_default()).join(pattern.trim_start_matches("./"));
                Pattern::new(path.to_str()?).ok()
            }));
            let fits = |file: &&str| patterns.iter().any(|it| it.matches_with(file, options));
            Vec::from_iter(files.iter().copied().filter(fits))
        };
        let stated = &config["data_files"];
        let splits = match stated {
            Value::Null => return by_name(files),
            Value::Array(parts) if parts.iter().all(Value::is_object) => Splits::from_iter(
                parts
                    .iter()
                    .map(|part| (strings(&part["split"]).concat(), matching(&part["path"]))),
            ),
            _ => Splits::from([("train".into(), matching(stated))]),
        };
        Ok(splits
            .into_iter()
            .filter(|(_, files)| !files.is_empty())
            .collect())
    }
}

fn choose<'a>(configs: &[&'a Value], wanted: Option<&str>) -> Result<&'a Value, String> {
    let name = |config: &'a Value| config["config_name"].as_str().unwrap_or("default");
    let found = configs.iter().find(|config| match wanted {
        Some(wanted) => name(config).eq_ignore_ascii_case(wanted),
        None => configs.len() == 1 || config["default"] == true || name(config) == "default",
    });
    found.copied().ok_or_else(|| {
        let names = Vec::from_iter(configs.iter().map(|config| name(config))).join(", ");
        format!("its configurations are {names}; name one, as in hf:OWNER/NAME/CONFIG")
    })
}

/// By the words of their paths, as `datasets` sorts the files of a set whose card is silent.
fn by_name(files: Vec<&str>) -> Result<Splits<'_>, String> {
    let mut splits = Splits::new();
    for &file in &files {
        let path = file.to_lowercase();
        let words = Vec::from_iter(path.split(|c: char| !c.is_ascii_alphabetic()));
        let split = words.iter().rev().find_map(|word| match *word {
            "train" | "training" => Some("train"),
            "test" | "testing" => Some("test"),
            word => DEV.contains(&word).then_some("validation"),
        });
        if let Some(split) = split {
            splits.entry(split.into()).or_default().push(file);
        }
    }
    if splits.is_empty() && !files.is_empty() {
        splits.insert("train".into(), files);
    }
    // Shards differ in their numbers alone.
    let stem = |file: &str| {
        file.split("-of-")
            .next()
            .map(|it| it.replace(char::is_numeric, ""))
    };
    for files in splits.values() {
        if let Some(other) = files.iter().find(|file| stem(file) != stem(files[0])) {
            return Err(format!(
                "its card does not say whether {} and {other} belong together; name a folder of it, \
                 as in hf:OWNER/NAME/FOLDER, or download the files that you want",
                files[0]
            ));
        }
    }
    Ok(splits)
}

/// A card's field holds one text or a list of them.
fn strings(value: &Value) -> Vec<&str> {
    let values = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(Value::as_str).collect()
}
