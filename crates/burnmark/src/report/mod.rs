//! `burnmark report`: tables, exports and the page, all made from records alone.

mod charts;
mod exports;
mod machines;
mod operators;
mod page;
mod ranks;
mod serving;
mod tables;
mod tasks;

use crate::{
    results::{Results, is_checked},
    table::{self, Table},
};
use burnmark_core::{Error, Result, record::Status};
use std::path::PathBuf;
use tasks::Task;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Folders of runs or suites, or single records
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Refuse a score whose answer was not checked, and a record that cannot be read
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// The main tables, for a terminal
    Table,
    /// Every table
    Markdown,
    /// The fastest settings on real devices, as Markdown
    Headline,
    /// One row for each cell, unrounded
    Csv,
    /// One self-contained page
    Html,
    /// For github-action-benchmark's customBiggerIsBetter
    GithubThroughput,
    /// For github-action-benchmark's customSmallerIsBetter
    GithubLatency,
}

const MATRIX_NOTE: &str = "The median of fresh processes, ± half their range.";
const RATIO_NOTE: &str = "The median and range of the ratios of runs from the same round; above 1, \
                          Burn is faster. With no pairs, the ratio of the medians.";

pub fn main(options: &Options) -> Result<()> {
    let results = Results::read(&options.paths)?;
    if options.strict {
        refuse_doubtful(&results)?;
    }
    crate::print(&render(&results, options.format)?)
}

fn refuse_doubtful(results: &Results) -> Result<()> {
    if let Some(cause) = results.passed_over.first() {
        return Err(Error::usage(format!("--strict refuses {cause}")));
    }
    let mut scored = results.runs().filter(|run| run.record.status == Status::Ok);
    match scored.find(|run| !is_checked(&run.record)) {
        Some(run) => Err(Error::input(
            &run.path,
            "this run's answer was not checked; repeat it without --no-check, or remove it",
        )),
        None => Ok(()),
    }
}

pub(crate) fn render(results: &Results, format: Format) -> Result<String> {
    let tasks = tasks::arrange(results);
    Ok(match format {
        Format::Table => terminal(results, &tasks),
        Format::Markdown => markdown(results, &tasks),
        Format::Headline => headline(results, &tasks),
        Format::Csv => exports::csv(&tasks),
        Format::Html => page::render(results, &tasks)?,
        Format::GithubThroughput => exports::github_throughput(&tasks),
        Format::GithubLatency => exports::github_latency(&tasks),
    })
}

fn terminal(results: &Results, tasks: &[Task]) -> String {
    let fastest = format!(
        "Fastest on {}. {}",
        tables::hardware(results),
        tables::basis(tasks)
    );
    let sections = [
        (
            format!("Machines. {}", machines::NOTE),
            machines::table(tasks),
        ),
        (format!("Throughput. {MATRIX_NOTE}"), tables::matrix(tasks)),
        (format!("Serving. {}", serving::NOTE), serving::table(tasks)),
        (format!("Ranks. {}", ranks::NOTE), ranks::table(tasks)),
        ("Quality".into(), tables::quality(tasks)),
        (table::one_line(&fastest), tables::fastest(tasks)),
    ];
    let filled = sections.into_iter().filter(|section| !section.1.is_empty());
    let mut parts = Vec::from_iter(
        filled.map(|(title, table)| format!("{}\n{}", table::wrapped(&title), table.plain())),
    );
    for shortfall in tables::shortfalls(tasks) {
        let heading = format!("No score ({}): {}", shortfall.status, shortfall.reason);
        let cells = shortfall.cells.iter().map(|cell| format!("  {cell}"));
        let lines = std::iter::once(heading).chain(cells);
        parts.push(lines.map(|line| table::one_line(&line) + "\n").collect());
    }
    parts.join("\n")
}

fn markdown(results: &Results, tasks: &[Task]) -> String {
    let mut unscored = Table::new(["Cell", "Status", "Reason"]);
    for shortfall in tables::shortfalls(tasks) {
        for cell in shortfall.cells {
            unscored.push([cell, shortfall.status.clone(), shortfall.reason.clone()]);
        }
    }
    for cause in &results.passed_over {
        unscored.push([String::new(), "passed over".into(), cause.clone()]);
    }
    let basis = tables::basis(tasks);
    let sections = [
        ("Machines", Some(machines::NOTE), machines::table(tasks)),
        ("Fastest", Some(basis.as_str()), tables::fastest(tasks)),
        ("Throughput", Some(MATRIX_NOTE), tables::matrix(tasks)),
        (
            "Against the twins",
            Some(RATIO_NOTE),
            tables::against_twins(tasks),
        ),
        ("Serving", Some(serving::NOTE), serving::table(tasks)),
        ("Ranks", Some(ranks::NOTE), ranks::table(tasks)),
        ("Quality", None, tables::quality(tasks)),
        (
            "Time and memory",
            Some(tables::P99_NOTE),
            tables::details(tasks),
        ),
        (
            "Slowest operators",
            Some(operators::NOTE),
            operators::table(tasks),
        ),
        (
            "Counts",
            Some(operators::COUNTS_NOTE),
            operators::counts(tasks),
        ),
        ("Checks", None, tables::checks(tasks)),
        ("No score", None, unscored),
        ("Environment", None, tables::environment(results)),
    ];
    let filled = sections.into_iter().filter(|section| !section.2.is_empty());
    let parts = filled.map(|(title, note, table)| {
        let note = note.map(|note| format!("{note}\n\n")).unwrap_or_default();
        format!("## {title}\n\n{note}{}", table.markdown())
    });
    parts.collect::<Vec<_>>().join("\n")
}

/// Nothing at all where no real device has a passing score.
fn headline(results: &Results, tasks: &[Task]) -> String {
    let is_real = |task: &&Task| {
        task.fastest()
            .is_some_and(|best| !best.cell().is_software())
    };
    let table = tables::fastest(tasks.iter().filter(is_real));
    if table.is_empty() {
        return String::new();
    }
    let hardware = table::markdown(&tables::hardware(results));
    let basis = tables::basis(tasks.iter().filter(is_real));
    format!("On {hardware}:\n\n{}\n{basis}\n", table.markdown())
}
