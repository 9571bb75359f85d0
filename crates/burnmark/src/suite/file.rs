//! Reading a suite. Keys at the top hold for every `[[benchmark]]`; a list of values is an axis.

use crate::{flags, programs::Programs, units};
use burnmark_core::{Error, Result, files};
use std::{
    num::NonZeroU32,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../bench-configs/", $name, ".toml")))),*]
    };
}

/// The name and text of each suite that needs no file.
const BUILT_IN: [(&str, &str); 6] = built_in!("quick", "cpu", "gpu", "sweep", "quality", "smoke");

const MAX_REPEATS: u32 = 1000;
/// As a backend: `cpu`, and each GPU backend that has a real device.
pub const REAL: &str = "real";

#[derive(Clone, Debug)]
pub struct Suite {
    pub name: String,
    pub benchmarks: Vec<Benchmark>,
}

#[derive(Clone, Debug)]
pub struct Benchmark {
    /// Each flag with its values, in the file's order. `workload` is among them.
    pub axes: Vec<(String, Vec<String>)>,
    pub repeats: u32,
    pub time_limit: Duration,
    /// The axis whose later values are left out once one has run out of memory or time.
    pub rising: Option<String>,
    /// Whether a backend that has only a software adapter counts as missing.
    pub real_devices_only: bool,
    /// Whether kernels are compiled, and exports made, side by side before they are timed.
    pub precompile: bool,
    /// Whether its cells run at its place in the file, and not next to rivals listed earlier.
    pub apart: bool,
}

/// `--set KEY=VALUE`: one key changed in every benchmark.
#[derive(Clone, Debug)]
pub struct Override {
    key: String,
    values: Vec<String>,
}

impl FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
        let value = value.trim();
        let values = match value.strip_prefix('[').and_then(|v| v.strip_suffix(']')) {
            Some(list) => (list.split(','))
                .map(|value| value.trim().trim_matches('"').to_owned())
                .collect(),
            None => vec![value.to_owned()],
        };
        let key = flags::canonical(key);
        Benchmark::default().set(&key, values.clone())?;
        Ok(Self { key, values })
    }
}

impl Default for Benchmark {
    fn default() -> Self {
        Self {
            axes: Vec::new(),
            repeats: 5,
            time_limit: Duration::from_secs(600),
            rising: None,
            real_devices_only: false,
            precompile: false,
            apart: false,
        }
    }
}

impl Benchmark {
    pub fn values(&self, flag: &str) -> Option<&[String]> {
        let axis = self.axes.iter().find(|(name, _)| name == flag);
        axis.map(|(_, values)| values.as_slice())
    }

    fn set(&mut self, key: &str, mut values: Vec<String>) -> Result<(), String> {
        if matches!(
            key,
            flags::BACKEND | flags::IMPLEMENTATION | flags::MODE | flags::PRECISION
        ) {
            values
                .iter_mut()
                .for_each(|name| name.make_ascii_lowercase());
        }
        let is_name = |text: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            !text.is_empty() && text.chars().all(allowed)
        };
        let only = || match values.as_slice() {
            [value] => Ok(value.as_str()),
            _ => Err("it cannot be an axis; give one value"),
        };
        let backends = [&flags::BACKENDS[..], &["auto", REAL]].concat();
        let switch = || only()?.parse().or(Err("write true or false"));
        match key {
            _ if !is_name(key) => return Err("this is not the name of a flag".into()),
            _ if values.is_empty() || values.iter().any(String::is_empty) => {
                return Err("it is empty; give a value or remove the key".into());
            }
            "repeats" => {
                let repeats = only()?.parse().ok();
                self.repeats = (repeats.filter(|repeats| (1..=MAX_REPEATS).contains(repeats)))
                    .ok_or(format!("give a whole number from 1 to {MAX_REPEATS}"))?;
            }
            "time_limit" => self.time_limit = units::parse_duration(only()?)?,
            "rising" => self.rising = Some(flags::canonical(only()?)),
            "real_devices_only" => self.real_devices_only = switch()?,
            "apart" => self.apart = switch()?,
            "precompile" => self.precompile = switch()?,
            "out" | "json" | "export" | "list_devices" | "completions" | "help" | "version"
            | "describe" | "compile_only" => {
                return Err("the suite runner owns this flag; remove it".into());
            }
            flags::BUILD => return Err("name builds with `--build NAME=FOLDER`".into()),
            flags::BACKEND if !values.iter().all(|name| backends.contains(&name.as_str())) => {
                return Err(format!("write one of {}", backends.join(", ")));
            }
            flags::RANKS
                if values
                    .iter()
                    .any(|ranks| ranks.parse::<NonZeroU32>().is_err()) =>
            {
                return Err("give a whole number from 1 up".into());
            }
            flags::WORKLOAD
                if !values
                    .iter()
                    .filter_map(|it| it.rsplit('/').next())
                    .all(is_name) =>
            {
                return Err(
                    "give the name of a binary beside burnmark, or the path to one; \
                            its name has only letters, digits, `-` and `_`"
                        .into(),
                );
            }
            _ => match self.axes.iter_mut().find(|(name, _)| name == key) {
                Some(axis) => axis.1 = values,
                None => self.axes.push((key.to_owned(), values)),
            },
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), String> {
        if self.values(flags::WORKLOAD).is_none() {
            return Err(
                "this benchmark names no workload; add one, as in workload = \"ncf\"".into(),
            );
        }
        let Some(rising) = &self.rising else {
            return Ok(());
        };
        let name = flags::spelled(rising);
        let values = self.values(rising);
        let values = values.ok_or(format!(
            "`rising` names {name}; give this benchmark that axis"
        ))?;
        let numbers: Vec<f64> = values.iter().filter_map(|v| v.parse().ok()).collect();
        if numbers.is_sorted() {
            return Ok(());
        }
        Err(format!(
            "`rising` names {name}; list its values from small to large"
        ))
    }
}

impl Suite {
    /// Reads the file `name`, or else the built-in suite of that name. A workload is a suite of itself.
    pub fn find(name: &Path, overrides: &[Override]) -> Result<Self> {
        let built_in = BUILT_IN
            .iter()
            .find(|(known, _)| name.as_os_str().eq_ignore_ascii_case(known));
        let text = match built_in {
            Some((_, text)) if !name.is_file() => (*text).to_owned(),
            _ if is_workload(name) => {
                format!(
                    "[[benchmark]]\nworkload = {}",
                    toml::Value::from(&*name.to_string_lossy())
                )
            }
            _ => read_text(name)?,
        };
        let (mut suite, general) = (Self::parse(name, &text, overrides)?, Self::general()?);
        // Only our own workloads are known to have no capitals in their names.
        let axes = suite.benchmarks.iter_mut().flat_map(|it| &mut it.axes);
        for workload in axes
            .filter(|axis| axis.0 == flags::WORKLOAD)
            .flat_map(|axis| &mut axis.1)
        {
            if general
                .workloads()
                .any(|ours| ours.eq_ignore_ascii_case(workload))
            {
                workload.make_ascii_lowercase();
            }
        }
        Ok(suite)
    }

    /// The built-in suite that has every workload.
    pub fn general() -> Result<Self> {
        let (name, text) = BUILT_IN[0];
        Self::parse(name.as_ref(), text, &[])
    }

    fn parse(name: &Path, text: &str, overrides: &[Override]) -> Result<Self> {
        let source = Source {
            path: name.to_owned(),
            text,
        };
        Ok(Self {
            name: (name.file_stem().unwrap_or_default().to_string_lossy()).into_owned(),
            benchmarks: source.benchmarks(overrides)?,
        })
    }

    /// In the file's order, with repeats.
    pub fn workloads(&self) -> impl Iterator<Item = &str> {
        let named = self
            .benchmarks
            .iter()
            .filter_map(|b| b.values(flags::WORKLOAD));
        named.flatten().map(String::as_str)
    }
}

/// Whether it is a program: at this path, or beside this one. A suite's file has an extension.
fn is_workload(name: &Path) -> bool {
    let beside = || {
        Programs::beside_this_one()
            .ok()
            .map(|it| it.folder.join(name))
    };
    let path = match name.components().count() {
        1 => beside(),
        _ => Some(name.into()),
    };
    let metadata = path
        .filter(|path| path.extension().is_none())
        .and_then(|path| path.metadata().ok());
    metadata.is_some_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

fn read_text(path: &Path) -> Result<String> {
    if !path.exists() {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        let cause = format!("no such suite; name a suite's file, a workload, or one of {names}");
        return Err(Error::input(path, cause));
    }
    files::read_settings_text(path)
}

struct Source<'a> {
    path: PathBuf,
    text: &'a str,
}

impl Source<'_> {
    fn error(&self, offset: usize, cause: impl std::fmt::Display) -> Error {
        let line = 1 + self
            .text
            .bytes()
            .take(offset)
            .filter(|&b| b == b'\n')
            .count();
        Error::input_at(&self.path, line as u64, cause)
    }

    fn benchmarks(&self, overrides: &[Override]) -> Result<Vec<Benchmark>> {
        let mut top = DeTable::parse(self.text)
            .map_err(|cause| {
                let offset = cause.span().map_or(0, |span| span.start);
                self.error(offset, format!("not valid TOML: {}", cause.message()))
            })?
            .into_inner();
        let tables = top.remove("benchmark");
        let mut defaults = Benchmark::default();
        self.apply(&top, &mut defaults)?;
        let tables = tables.as_ref().and_then(|value| value.get_ref().as_array());
        let Some(tables) = tables.filter(|tables| !tables.is_empty()) else {
            return Err(Error::input(
                &self.path,
                "it has no [[benchmark]] section, so it is not a suite; \
                 a file of one workload's flags goes to that workload's --config",
            ));
        };
        let benchmark = |table: &Spanned<DeValue>| {
            let at_table = |cause: String| self.error(table.span().start, cause);
            let keys = table.get_ref().as_table();
            let keys =
                keys.ok_or_else(|| at_table("start each with a line [[benchmark]]".into()))?;
            let mut benchmark = defaults.clone();
            self.apply(keys, &mut benchmark)?;
            for Override { key, values } in overrides {
                benchmark.set(key, values.clone()).map_err(at_table)?;
            }
            benchmark.validate().map_err(at_table)?;
            Ok(benchmark)
        };
        tables.iter().map(benchmark).collect()
    }

    fn apply(&self, table: &DeTable, benchmark: &mut Benchmark) -> Result<()> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut seen = std::collections::BTreeSet::new();
        for (key, value) in entries {
            let name = flags::canonical(key.get_ref());
            let values = match value.get_ref() {
                _ if !seen.insert(name.clone()) => Err("it is given twice; remove one".into()),
                DeValue::Array(axis) => axis.iter().map(|value| text(value.get_ref())).collect(),
                value => text(value).map(|value| vec![value]),
            };
            (values.and_then(|values| benchmark.set(&name, values))).map_err(|cause| {
                self.error(key.span().start, format!("`{}`: {cause}", key.get_ref()))
            })?;
        }
        Ok(())
    }
}

/// A value as the command line takes it. A list within an axis is one value, joined by commas.
fn text(value: &DeValue) -> Result<String, String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_err(|cause| cause.to_string())?
            .to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Array(list) => {
            let parts: Result<Vec<_>, _> = list.iter().map(|part| text(part.get_ref())).collect();
            parts?.join(",")
        }
        DeValue::Datetime(_) => return Err("put this value in quotes".into()),
        DeValue::Table(_) => return Err("a suite's only sections are named [[benchmark]]".into()),
    })
}
