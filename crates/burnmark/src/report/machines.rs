//! Several machines in one table.

use super::tasks::Task;
use crate::{flags, results::naming, table::Table, units};
use std::collections::BTreeSet;

pub const NOTE: &str = "Each machine's fastest setting that passed its check.";

/// Workloads down, machines across. Empty unless there are several machines.
pub fn table(tasks: &[Task]) -> Table {
    let placed = tasks.iter().filter(|task| task.machine().is_some());
    let machines = crate::group_by(placed, |task| task.machine());
    let headings = machines.iter().map(|(_, tasks)| heading(tasks));
    let mut table = Table::new(std::iter::once("Workload".into()).chain(headings));
    let scored = tasks
        .iter()
        .filter(|it| machines.len() > 1 && it.fastest().is_some());
    let mut rows = crate::group_by(scored, |task| (task.name_anywhere(), task.is_int8()));
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    for ((name, _), tasks) in rows {
        let figures = machines.iter().map(|(machine, _)| {
            let best = tasks
                .iter()
                .find(|task| task.machine() == *machine)?
                .fastest()?;
            Some(format!("{} ({})", best.rate(), best.marked_name()))
        });
        table.push(std::iter::once(name).chain(figures.map(Option::unwrap_or_default)));
    }
    table
}

/// `AMD EPYC, 2 cores, 24 GiB, Linux; 2 threads; no card`.
fn heading(tasks: &[&Task]) -> String {
    let cells = tasks
        .iter()
        .flat_map(|task| &task.entries)
        .map(|entry| entry.cell);
    let threads = cells
        .clone()
        .filter_map(|cell| cell.value(flags::THREADS)?.parse().ok());
    let threads = BTreeSet::<usize>::from_iter(threads).into_iter();
    let cards = BTreeSet::from_iter(cells.filter_map(|cell| super::tables::gpu(cell.record())));
    let parts = [
        tasks[0].machine().unwrap_or_default().into(),
        naming::joined(threads.map(|count| units::counted(count, "thread")), " or "),
        if cards.is_empty() {
            "no card".into()
        } else {
            naming::joined(cards, ", ")
        },
    ];
    naming::joined(parts, "; ")
}
