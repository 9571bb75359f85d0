//! Cells arranged as every report shows them: by task, then by setting.

use crate::{
    flags::{self, Flags, Role},
    results::{Cell, Results, Series, naming},
    twins, units,
};
use std::collections::BTreeSet;

/// One piece of work, on one machine, at which settings and implementations compete.
pub struct Task<'a> {
    /// `bert-glue train`.
    pub title: String,
    /// `base, length 128`.
    pub shape: String,
    /// The same without the machine, which `shape` names where there are several.
    shape_anywhere: String,
    /// `synthetic data`, or a data set's name.
    pub data: String,
    pub is_synthetic: bool,
    pub entries: Vec<Entry<'a>>,
}

/// A cell's part in a task.
pub struct Entry<'a> {
    pub cell: &'a Cell,
    /// `batch 8, f16`.
    pub setting: String,
    /// None where it has no score.
    pub series: Option<Series<'a>>,
}

/// An entry that has a score.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    pub setting: &'a str,
    pub series: &'a Series<'a>,
}

fn part(cell: &Cell, wanted: impl Fn(Role) -> bool) -> Flags {
    let mut flags = cell.identity.clone();
    flags.retain(|flag, _| wanted(cell.role(flag)));
    flags
}

fn is_int8(cell: &Cell) -> bool {
    cell.value(flags::PRECISION)
        .is_some_and(|it| it == flags::INT8)
}

pub fn arrange(results: &Results) -> Vec<Task<'_>> {
    let machine = |cell: &Cell| cell.origin.get(flags::MACHINE).cloned();
    let mut machines = crate::group_by(&results.cells, |cell| machine(cell));
    machines.retain(|group| group.0.is_some());
    // A processor's name will do where no other machine has it.
    let cpu = |cell: &Cell| cell.record().environment.cpu.clone();
    let place = |cell: &Cell| match machines
        .iter()
        .filter(|it| cpu(it.1[0]) == cpu(cell))
        .count()
    {
        _ if machines.len() < 2 => None,
        1 => cpu(cell),
        _ => machine(cell),
    };
    let threads = results
        .cells
        .iter()
        .filter_map(|cell| cell.value(flags::THREADS));
    let threads_vary = BTreeSet::from_iter(threads).len() > 1;
    let kind = |cell: &&Cell| (machine(cell), cell.workload().to_owned());
    let mut tasks = Vec::new();
    for (_, namesakes) in crate::group_by(&results.cells, kind) {
        // int8 gives other answers, so it does not compete with floats.
        let task_flags = |cell: &&Cell| (part(cell, |role| role == Role::Task), is_int8(cell));
        for (_, cells) in crate::group_by(namesakes.iter().copied(), task_flags) {
            let speaker = cells.iter().find(|cell| cell.is_ok()).unwrap_or(&cells[0]);
            let shape = shape(speaker, &namesakes);
            let shape = [shape, place(speaker).unwrap_or_default()];
            let mut shown = naming::varying(cells.iter().copied());
            // The heading gives the thread count only where there is just one.
            if threads_vary && cells.iter().any(|cell| cell.backend() == "cpu") {
                shown.insert(flags::THREADS);
            }
            tasks.extend(measurements(&cells, speaker, &shape, &shown));
        }
    }
    tasks
}

/// The notable and stated flags of a cell's task, and any that set it apart from a namesake.
fn shape(cell: &Cell, namesakes: &[&Cell]) -> String {
    let name = |cell: &Cell| {
        let notable = naming::describe(cell, Role::Task, &Default::default());
        (cell.value(flags::MODE), notable, naming::data(cell))
    };
    let own_name = name(cell);
    let alike = namesakes.iter().filter(|other| name(other) == own_name);
    let mut shown = naming::varying(alike.copied());
    if cell.record().suite.is_some() {
        // A suite states few flags, and those are what its reader needs to know.
        let stated = cell.identity.keys().map(String::as_str);
        shown.extend(stated.filter(|flag| !flags::is_recipe(cell.about(), flag)));
    }
    naming::describe(cell, Role::Task, &shown)
}

/// One task for each measurement that the cells have.
fn measurements<'a>(
    cells: &[&'a Cell],
    speaker: &Cell,
    shape_and_place: &[String; 2],
    shown: &BTreeSet<&str>,
) -> Vec<Task<'a>> {
    let all = cells.iter().flat_map(|cell| cell.series());
    let groups = crate::group_by(all, |series| series.name());
    let mut names: Vec<_> = groups.into_iter().map(|group| Some(group.0)).collect();
    if names.is_empty() {
        names.push(None);
    }
    // A cell that failed early may not know its defaults, and belongs beside those that do.
    let setting = |cell: &Cell| {
        let stated = |cell: &Cell| part(cell, |r| matches!(r, Role::Setting | Role::Incidental));
        let peer = cells
            .iter()
            .find(|c| c.is_ok() && stated(c) == stated(cell));
        naming::describe(peer.unwrap_or(&cell), Role::Setting, shown)
    };
    let task = |name: Option<&str>| {
        let entry = |&cell: &&'a Cell| Entry {
            cell,
            setting: setting(cell),
            series: cell.series().into_iter().find(|s| Some(s.name()) == name),
        };
        Task {
            title: naming::title(speaker, name),
            shape: naming::joined(shape_and_place.clone(), ", "),
            shape_anywhere: shape_and_place[0].clone(),
            data: naming::data(speaker),
            is_synthetic: speaker.is_synthetic(),
            entries: cells.iter().map(entry).collect(),
        }
    };
    names.into_iter().map(task).collect()
}

impl<'a> Task<'a> {
    /// `bert-glue train, base, length 128, synthetic data`.
    pub fn name(&self) -> String {
        naming::joined(
            [&self.title, &self.shape, &self.data].map(String::clone),
            ", ",
        )
    }

    /// The name that the same work has on every machine.
    pub fn name_anywhere(&self) -> String {
        naming::joined(
            [&self.title, &self.shape_anywhere, &self.data].map(String::clone),
            ", ",
        )
    }

    pub fn machine(&self) -> Option<&str> {
        self.entries[0]
            .cell
            .origin
            .get(flags::MACHINE)
            .map(String::as_str)
    }

    pub fn is_int8(&self) -> bool {
        is_int8(self.entries[0].cell)
    }

    pub fn scored(&self) -> impl Iterator<Item = Scored<'_>> + Clone {
        self.entries.iter().filter_map(Entry::scored)
    }

    /// The fastest of Burn's entries that passed its check. A real device beats a software one.
    /// A server counts only where it held a bound: any rate can be offered.
    pub fn fastest(&self) -> Option<Scored<'_>> {
        let holds = |entry: &Scored| {
            let mut servings = entry.series.records().filter_map(|it| it.serving.as_ref());
            servings.all(|serving| serving.held == Some(true))
        };
        let ours = self
            .passing()
            .filter(move |it| !it.cell().is_twin() && holds(it));
        let real = ours.clone().filter(|entry| !entry.cell().is_software());
        fastest(real).or_else(|| fastest(ours))
    }

    fn passing(&self) -> impl Iterator<Item = Scored<'_>> + Clone {
        self.scored().filter(|entry| entry.cell().is_passing())
    }

    /// The twins at the same setting on the same device, fastest first.
    pub fn twins_of(&self, entry: Scored) -> Vec<Scored<'_>> {
        let is_rival = |twin: &Scored| {
            twin.cell().is_twin()
                && twin.setting == entry.setting
                && twin.cell().shares_device_with(entry.cell())
        };
        let comparable = entry.cell().is_passing() && !entry.cell().is_twin();
        let mut twins = Vec::from_iter(self.passing().filter(|twin| comparable && is_rival(twin)));
        twins.sort_by(|a, b| b.series.throughput().total_cmp(&a.series.throughput()));
        twins
    }

    /// Stock Burn at the same setting, backend and build, for an entry that is not stock itself.
    pub fn stock_of(&self, entry: Scored) -> Option<Scored<'_>> {
        let place = |entry: &Scored| {
            let build = entry.cell().identity.get(flags::BUILD).cloned();
            (
                entry.setting.to_owned(),
                naming::backend(entry.cell()),
                build,
            )
        };
        let is_stock = |entry: &Scored| entry.cell().implementation() == "stock";
        (self.passing().filter(is_stock))
            .find(|stock| !is_stock(&entry) && place(stock) == place(&entry))
    }

    /// What the fastest entry is held against: the fastest twin, then stock Burn.
    pub fn bases_of(&self, best: Scored) -> Vec<(&str, Scored<'_>)> {
        let twins = self
            .twins_of(best)
            .into_iter()
            .take(1)
            .map(|twin| (twin_name(twin), twin));
        twins
            .chain(self.stock_of(best).map(|stock| ("stock Burn", stock)))
            .collect()
    }

    /// The matrix's rows: the entries of each setting and backend.
    pub fn rows(&self) -> Vec<((&str, String), Vec<&Entry<'a>>)> {
        crate::group_by(&self.entries, |entry| {
            (entry.setting.as_str(), naming::backend(entry.cell))
        })
    }
}

/// The matrix's columns, for one task or many.
pub fn implementations<'a>(tasks: impl IntoIterator<Item = &'a Task<'a>>) -> Vec<String> {
    let entries = tasks.into_iter().flat_map(|task| &task.entries);
    let place = |e: &Entry| {
        (
            naming::rank(e.cell.implementation()),
            naming::implementation(e.cell),
        )
    };
    let sorted: std::collections::BTreeSet<_> = entries.map(place).collect();
    sorted.into_iter().map(|place| place.1).collect()
}

/// The first to its target, or else the one with the highest throughput.
fn fastest<'a>(entries: impl Iterator<Item = Scored<'a>>) -> Option<Scored<'a>> {
    let time = |entry: &Scored| entry.cell().time_to_target().unwrap_or(f64::INFINITY);
    entries.max_by(|a, b| {
        let by_throughput = a.series.throughput().total_cmp(&b.series.throughput());
        time(b).total_cmp(&time(a)).then(by_throughput)
    })
}

impl Entry<'_> {
    pub fn scored(&self) -> Option<Scored<'_>> {
        Some(Scored {
            setting: &self.setting,
            series: self.series.as_ref()?,
        })
    }

    /// `cuda tuned, batch 8, f16`.
    pub fn name(&self) -> String {
        naming::joined([naming::contender(self.cell), self.setting.clone()], ", ")
    }

    pub fn marked_name(&self) -> String {
        naming::marked(self.name(), &self.cell.marks())
    }
}

impl<'a> Scored<'a> {
    pub fn cell(self) -> &'a Cell {
        self.series.cell
    }

    pub fn name(self) -> String {
        naming::joined(
            [naming::contender(self.cell()), self.setting.to_owned()],
            ", ",
        )
    }

    pub fn marked_name(self) -> String {
        naming::marked(self.name(), &self.cell().marks())
    }

    pub fn rate(self) -> String {
        units::rate(self.series.throughput(), self.series.unit())
    }

    /// `12.3 s to hr 0.62`, for a run that has a target.
    pub fn time_to_target(self) -> Option<String> {
        let target = self.cell().record().target.as_ref()?;
        Some(naming::reached(target, self.cell().time_to_target()))
    }

    /// `±2.1%, 5 runs`.
    pub fn certainty(self) -> String {
        let spread = self
            .series
            .spread()
            .map(|s| format!("±{}", units::percent(s)));
        let runs = units::counted(self.series.throughputs().len(), "run");
        naming::joined([spread.unwrap_or_default(), runs], ", ")
    }

    /// The peak on the device where that is known, else on the host.
    pub fn memory(self) -> Option<String> {
        let peak = |on_device: bool| {
            let bytes = self.cell().median(|record| {
                let memory = &record.memory;
                let bytes = if on_device {
                    memory.peak_device_bytes
                } else {
                    memory.peak_host_bytes
                };
                Some(bytes? as f64)
            });
            bytes.map(units::bytes)
        };
        match self.cell().backend() {
            "cpu" => peak(false),
            _ => (peak(true).map(|size| size + " on the device"))
                .or_else(|| Some(peak(false)? + " on the host")),
        }
    }
}

/// A twin's name as its makers write it.
pub fn twin_name(twin: Scored<'_>) -> &str {
    let implementation = twin.cell().implementation();
    twins::library(implementation).map_or(implementation, |library| library.name)
}
