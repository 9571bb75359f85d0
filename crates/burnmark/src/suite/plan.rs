//! Multiplying a suite's axes into cells, and putting their runs in order.

use super::file::{Benchmark, REAL, Suite};
use crate::{
    flags::{self, BACKEND, BUILD, Flags, IMPLEMENTATION, Role, WORKLOAD},
    programs::{DeviceList, Programs},
    select::Selector,
    twins,
};
use burnmark_core::{About, Error, Result, random::Seed};
use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    path::Path,
    rc::Rc,
    time::Duration,
};

const MAX_CELLS: usize = 10_000;

/// One set of binaries. Only builds named by `--build` have a name.
#[derive(Clone, Debug)]
pub struct Build {
    pub name: Option<String>,
    pub programs: Programs,
}

#[derive(Clone, Debug)]
pub struct PlannedCell {
    /// All that the suite says, with `workload` and any `build`.
    pub flags: Flags,
    /// What tells this cell from others in a report.
    pub identity: Flags,
    pub about: Rc<About>,
    pub programs: Programs,
    pub repeats: u32,
    pub time_limit: Duration,
    /// The flags shared with the cells that differ in the rising axis alone.
    pub rising_series: Option<Flags>,
    /// Set where the suite wants real devices and this backend has only a software adapter.
    pub lacks_real_device: bool,
    pub precompile: bool,
    apart: bool,
    /// Whether an earlier cell saves its checkpoints in the same folder.
    pub shares_checkpoints: bool,
}

pub struct Plan {
    pub cells: Vec<PlannedCell>,
}

impl PlannedCell {
    pub fn workload(&self) -> &str {
        &self.flags[WORKLOAD]
    }

    pub fn is_twin(&self) -> bool {
        twins::is_twin_of(&self.about, &self.flags[IMPLEMENTATION])
    }

    pub fn is_on_gpu(&self) -> bool {
        self.flags[BACKEND] != "cpu"
    }

    /// The folder that it saves checkpoints in. `eval` and `infer` only read theirs.
    pub fn checkpoints(&self) -> Option<&String> {
        let fits = self.flags.get(flags::MODE).is_none_or(|mode| mode == "fit");
        self.flags.get(flags::CHECKPOINT_DIR).filter(|_| fits)
    }

    /// Whether the two differ in their implementation alone, and so share a row of the table.
    pub fn shares_row_with(&self, other: &Self) -> bool {
        self.flags[BACKEND] == other.flags[BACKEND] && self.case().eq(other.case())
    }

    /// The flags that it shares with its rivals, whose runs go next to its own.
    fn case(&self) -> impl Iterator<Item = (&String, &String)> {
        (self.identity.iter()).filter(|(flag, _)| flags::role(&self.about, flag) != Role::Contender)
    }

    pub fn label(&self) -> String {
        let lead = [WORKLOAD, BACKEND, IMPLEMENTATION];
        let rest = self.identity.iter();
        let rest = rest.filter(|(flag, _)| !lead.contains(&flag.as_str()));
        let rest = rest.map(|(flag, value)| format!("{}={value}", flags::spelled(flag)));
        let words = lead.iter().map(|flag| self.flags[*flag].clone());
        words.chain(rest).collect::<Vec<_>>().join(" ")
    }

    /// The name of the folder of its runs, which changes with any of its flags.
    pub fn folder_name(&self) -> String {
        folder_name(&self.flags, &[WORKLOAD, BACKEND, IMPLEMENTATION, BUILD])
    }

    /// The flags of the export that its twin replays. Weights and batches are made on the host.
    pub fn export_flags(&self) -> Flags {
        let mut export = self.flags.clone();
        export.retain(|flag, _| flags::role(&self.about, flag) != Role::Contender);
        export.remove(flags::PROFILE_OPS);
        export.insert(BACKEND.into(), "cpu".into());
        export
    }

    pub fn export_name(&self) -> String {
        folder_name(&self.export_flags(), &[WORKLOAD])
    }
}

fn folder_name(flags: &Flags, shown: &[&str]) -> String {
    let hash = Seed::new(0).named(&serde_json::json!(flags).to_string());
    let words = shown.iter().filter_map(|flag| flags.get(*flag));
    let words = words.flat_map(|word| word.chars().take(32).chain(['-']));
    let safe = words.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{}{:010x}", safe.collect::<String>(), hash.bits() >> 24)
}

impl Plan {
    pub fn new(suite: &Suite, builds: &[Build], only: &[Selector]) -> Result<Self> {
        let devices = LazyCell::new(|| list_devices(suite, &builds[0].programs));
        let (mut cells, mut seen) = (Vec::new(), HashSet::new());
        let (mut abouts, mut paths) = (HashMap::new(), HashMap::new());
        for benchmark in &suite.benchmarks {
            let axes = axes(benchmark, builds, || devices.real_backends());
            let size = (axes.iter()).fold(1, |size: usize, axis| size.saturating_mul(axis.1.len()));
            if size.saturating_add(cells.len()) > MAX_CELLS {
                return Err(Error::usage(format!(
                    "the suite has more than {MAX_CELLS} cells; shorten its axes"
                )));
            }
            for mut flags in product(&axes) {
                let build = builds
                    .iter()
                    .find(|it| it.name.as_ref() == flags.get(BUILD));
                let stated = flags[WORKLOAD].clone();
                let (programs, name) = build.unwrap_or(&builds[0]).programs.locate(&stated);
                if *paths.entry(name.clone()).or_insert(stated.clone()) != stated {
                    return Err(Error::usage(format!(
                        "two programs are called `{name}`; rename one, or compare them with --build"
                    )));
                }
                flags.insert(WORKLOAD.into(), name);
                let about: &Rc<About> = (abouts.entry(flags[WORKLOAD].clone()))
                    .or_insert_with_key(|workload| programs.about(workload).into());
                refuse_unknown_implementation(&flags, about)?;
                if let Some(flags) = runnable(flags, about)
                    && seen.insert(flags.clone())
                {
                    cells.push(cell(benchmark, flags, about, programs, || &devices));
                }
            }
        }
        if cells.is_empty() {
            return Err(Error::usage(
                "no cell is left: pytorch runs on cpu, cuda and mps, numpy and numba on cpu, and \
                 the workloads on cpu, wgpu and cuda; change the backends or the implementations",
            ));
        }
        let mut claimed = HashSet::new();
        for cell in &mut cells {
            cell.shares_checkpoints = cell
                .checkpoints()
                .is_some_and(|it| !claimed.insert(it.clone()));
        }
        let selects = |selector: &Selector, cell: &PlannedCell| selector.matches(&cell.flags);
        if let Some(idle) = only.iter().find(|s| !cells.iter().any(|c| selects(s, c))) {
            return Err(Error::usage(format!(
                "--only {idle} matches no cell; --dry-run lists them"
            )));
        }
        cells.retain(|cell| only.is_empty() || only.iter().any(|s| selects(s, cell)));
        Ok(Self { cells })
    }

    /// Every run, as a cell and a round. Each round visits all cells, rivals side by side, and
    /// another rival goes first each time, so that drift and position favour none of them.
    pub fn runs(&self) -> Vec<(&PlannedCell, u32)> {
        let cases = crate::group_by(&self.cells, |cell| {
            (cell.apart, Vec::from_iter(cell.case()))
        });
        let rounds = self.cells.iter().map(|cell| cell.repeats).max();
        let mut runs = Vec::new();
        for round in 1..=rounds.unwrap_or(0) {
            for (_, rivals) in &cases {
                let mut due = rivals.clone();
                due.retain(|cell| round <= cell.repeats);
                let turn = (round as usize - 1) % due.len().max(1);
                due.rotate_left(turn);
                runs.extend(due.into_iter().map(|cell| (cell, round)));
            }
        }
        runs
    }
}

/// Where no workload can list devices, `cpu` remains, and its rows say what is wrong.
fn list_devices(suite: &Suite, programs: &Programs) -> DeviceList {
    let mut located = suite.workloads().map(|workload| programs.locate(workload));
    let built = located.find(|(programs, name)| programs.path(name).is_ok());
    match built.map(|(programs, name)| programs.devices(&name)) {
        Some(Ok(devices)) => devices,
        Some(Err(error)) => {
            crate::tell(&format!(
                "warning: {error}; taking cpu as the only real backend"
            ));
            DeviceList::default()
        }
        None => DeviceList::default(),
    }
}

fn axes(
    benchmark: &Benchmark,
    builds: &[Build],
    real_backends: impl Fn() -> Vec<String>,
) -> Vec<(String, Vec<String>)> {
    let mut axes = benchmark.axes.clone();
    for (flag, default) in [(BACKEND, REAL), (IMPLEMENTATION, "tuned")] {
        if benchmark.values(flag).is_none() {
            axes.push((flag.into(), vec![default.into()]));
        }
    }
    for (_, backends) in axes.iter_mut().filter(|(flag, _)| flag == BACKEND) {
        let expand = |backend: String| match backend.as_str() {
            REAL => real_backends(),
            _ => vec![backend],
        };
        *backends = backends.drain(..).flat_map(expand).collect();
    }
    let names: Vec<_> = builds.iter().filter_map(|b| b.name.clone()).collect();
    if !names.is_empty() {
        axes.push((BUILD.into(), names));
    }
    axes
}

fn product(axes: &[(String, Vec<String>)]) -> Vec<Flags> {
    let mut cells = vec![Flags::new()];
    for (flag, values) in axes {
        let with_each_value = |cell: Flags| {
            values.iter().map(move |value| {
                let mut cell = cell.clone();
                cell.insert(flag.clone(), value.clone());
                cell
            })
        };
        cells = cells.into_iter().flat_map(with_each_value).collect();
    }
    cells
}

fn refuse_unknown_implementation(flags: &Flags, about: &About) -> Result<()> {
    let name = flags[IMPLEMENTATION].as_str();
    if flags::BURNS.contains(&name) || twins::is_twin_of(about, name) {
        return Ok(());
    }
    let twins = twins::LIBRARIES.map(|library| library.implementation);
    Err(Error::usage(format!(
        "`{}` has no implementation `{name}`; write {}, {} or another twin that it declares",
        flags[WORKLOAD],
        flags::BURNS.join(", "),
        twins.join(", ")
    )))
}

/// Gives a twin its own backend, and leaves out pairs that do not exist, such as numpy on cuda.
fn runnable(mut flags: Flags, about: &About) -> Option<Flags> {
    if !twins::is_twin_of(about, &flags[IMPLEMENTATION]) {
        return (flags[BACKEND] != "mps").then_some(flags);
    }
    let backend = twins::backend_beside(&flags[IMPLEMENTATION], &flags[BACKEND])?.to_owned();
    // Only CUDA numbers its devices for both sides.
    let is_shared =
        |flag: &str| flag == IMPLEMENTATION || (flag == flags::DEVICE && backend == "cuda");
    flags.retain(|flag, _| is_shared(flag) || flags::role(about, flag) != Role::Contender);
    flags.insert(BACKEND.into(), backend);
    Some(flags)
}

fn cell<'a>(
    benchmark: &Benchmark,
    flags: Flags,
    about: &Rc<About>,
    programs: Programs,
    devices: impl Fn() -> &'a DeviceList,
) -> PlannedCell {
    let is_axis = |flag: &str| benchmark.values(flag).is_some_and(|all| all.len() > 1);
    let identity = (flags.iter())
        .filter(|(flag, _)| flags::role(about, flag) != Role::Incidental || is_axis(flag))
        .filter(|(flag, value)| !flags::is_default(flag, value))
        .map(|(flag, value)| (flag.clone(), without_folders(value)))
        .collect();
    let rising_series = benchmark.rising.as_ref().map(|axis| {
        let mut series = flags.clone();
        series.remove(axis);
        series
    });
    let backend = &flags[BACKEND];
    let lacks_real_device = benchmark.real_devices_only
        && !devices().real_backends().contains(backend)
        && devices().devices.iter().any(|d| &d.backend == backend);
    PlannedCell {
        identity,
        about: Rc::clone(about),
        programs,
        repeats: benchmark.repeats,
        time_limit: benchmark.time_limit,
        rising_series,
        lacks_real_device,
        precompile: benchmark.precompile,
        apart: benchmark.apart,
        shares_checkpoints: false,
        flags,
    }
}

/// A record holds no absolute path.
fn without_folders(value: &str) -> String {
    match Path::new(value).file_name() {
        Some(name) if value.starts_with(['/', '$']) => name.to_string_lossy().into_owned(),
        _ => value.to_owned(),
    }
}
