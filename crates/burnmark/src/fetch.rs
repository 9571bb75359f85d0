//! `burnmark fetch`, and finding the data sets that suites name.

use crate::suite::Plan;
use burnmark_core::{Error, Result};
use burnmark_data::catalog::{Catalog, Set, data_folder};
use indicatif::HumanBytes;
use std::{ffi::OsString, path::Path};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The sets, such as ml-100k
    #[arg(value_name = "NAME", required_unless_present = "list")]
    names: Vec<String>,
    /// Show each set with its size, terms and folder, and download nothing
    #[arg(long, conflicts_with = "names")]
    list: bool,
}

/// Prints the folder of each set that it is given.
pub fn main(options: &Options) -> Result<()> {
    let catalog = Catalog::load()?;
    if options.list {
        let entries = Vec::from_iter(
            catalog
                .sets()
                .iter()
                .map(|set| description(set).join("\n") + "\n"),
        );
        return crate::print(&entries.join("\n"));
    }
    let sets = options.names.iter().map(|name| catalog.named(name));
    for set in sets.collect::<Result<Vec<_>>>()? {
        fetch(set)?;
        crate::print(&format!("{}\n", set.path().display()))?;
    }
    Ok(())
}

fn description(set: &Set) -> [String; 3] {
    let state = match set.is_present() {
        true => "already there".into(),
        false => format!("{} to download", HumanBytes(set.download_bytes())),
    };
    [
        format!("{}: {}", set.name, set.about),
        format!("  terms: {}", set.terms),
        format!("  folder: {} ({state})", set.path().display()),
    ]
}

fn fetch(set: &Set) -> Result<()> {
    description(set).iter().for_each(|line| crate::tell(line));
    match set.is_present() {
        true => Ok(()),
        false => set.fetch(),
    }
}

/// Fetches the sets that the plan's cells lack.
pub(crate) fn for_plan(plan: &Plan) -> Result<()> {
    let catalog = Catalog::load()?;
    let values = plan.cells.iter().flat_map(|cell| cell.flags.values());
    let sets = values.filter_map(|value| catalog.holding(inside_data_folder(value)?));
    sets.filter(|set| !set.is_present()).try_for_each(fetch)
}

fn inside_data_folder(value: &str) -> Option<&Path> {
    let spellings = ["$BURNMARK_DATA", "${BURNMARK_DATA}"];
    spellings
        .iter()
        .find_map(|it| Path::new(value).strip_prefix(it).ok())
}

/// Puts the folder of data sets in place of a leading `$BURNMARK_DATA`.
pub(crate) fn with_data_folder(value: &str) -> Result<OsString> {
    let Some(inside) = inside_data_folder(value) else {
        return Ok(value.into());
    };
    let path = data_folder().join(inside);
    if path.exists() {
        return Ok(path.into());
    }
    let remedy = match Catalog::load()?.holding(inside) {
        Some(set) => format!("add --fetch, run `burnmark fetch {}`, or put it", set.name),
        None => "put it".into(),
    };
    Err(Error::unavailable(format!(
        "the data set {} is missing; {remedy} in the folder that BURNMARK_DATA names",
        inside.display()
    )))
}
