//! How well runs on several ranks scale.

use super::tasks::{Scored, Task};
use crate::{
    flags::{Flags, RANKS},
    results::Cell,
    table::Table,
    units,
};
use burnmark_core::record::{Measurement, RankFigures};

pub const NOTE: &str = "Efficiency is throughput over that of one rank times their number; times are means for a step.";

pub fn table(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        ">Throughput",
        ">Efficiency",
        ">Communication",
        ">Wait for ranks",
        ">Exchanged",
    ]);
    for task in tasks {
        for entry in task
            .scored()
            .filter(|entry| entry.cell().record().ranks > 1)
        {
            let ranks = f64::from(entry.cell().record().ranks);
            let is_base = |base: &Scored| {
                base.cell().record().ranks <= 1 && settings(base.cell()) == settings(entry.cell())
            };
            let base = task.scored().find(is_base);
            let per_step = |figure| entry.series.median(|it| per_step(it, figure));
            let columns = [
                Some(task.name()),
                Some(entry.marked_name()),
                Some(entry.rate()),
                base.map(|base| units::percent(entry.series.ratio_to(base.series) / ranks)),
                per_step(|rank| 1e3 * rank.communication_s).map(units::milliseconds),
                per_step(|rank| 1e3 * rank.wait_s).map(units::milliseconds),
                per_step(|rank| rank.communication_bytes as f64).map(units::bytes),
            ];
            table.push(columns.map(Option::unwrap_or_default));
        }
    }
    table.without_empty_columns()
}

/// What a run shares with the single process that it is measured against, which does not compress.
fn settings(cell: &Cell) -> (Flags, Option<String>) {
    let mut flags = cell.identity.clone();
    flags.remove(RANKS);
    if cell.record().ranks > 1 {
        flags.remove("compress");
    }
    // A run by hand states both sizes, of which the global one follows from the ranks.
    if flags.contains_key(crate::flags::BATCH_SIZE) {
        flags.remove("global_batch_size");
    }
    // Ranks share the cores unless told otherwise, and then more ranks bring no more hardware.
    (
        flags,
        cell.value("threads").filter(|_| cell.backend() == "cpu"),
    )
}

/// The mean over ranks and steps, where gradients were exchanged.
fn per_step(measurement: &Measurement, figure: fn(&RankFigures) -> f64) -> Option<f64> {
    let ranks = measurement
        .by_rank
        .iter()
        .filter(|rank| rank.communication_bytes > 0);
    let steps: u64 = ranks.clone().map(|rank| rank.steps).sum();
    (steps > 0).then(|| ranks.map(figure).sum::<f64>() / steps as f64)
}
