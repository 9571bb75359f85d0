//! `burnmark compare`: is B faster than A, and how sure is that?

mod notes;
mod pairs;

use crate::{
    results::{Cell, Results, Series, naming, status_name},
    select::Selector,
    table::{self, Table},
    units::{self, counted},
};
use burnmark_core::{Error, Result, record::Status};
use pairs::{Outcome, Pair};
use std::path::{Path, PathBuf};

/// What `git bisect run` takes as "skip this commit".
const CANNOT_JUDGE: u8 = 125;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The baseline: a record or a folder of them; with --in, a name such as `stock` or `cpu,tuned`
    a: PathBuf,
    /// What is held against it
    b: PathBuf,
    /// Take A and B from one folder, as backends, implementations, builds or FLAG=VALUE
    #[arg(long = "in", value_name = "DIR")]
    within: Option<PathBuf>,
    /// Exit 1 if a cell surely lost more than this, as in `5%`, or broke; 125 if that cannot be judged
    #[arg(long, alias = "fail_if_slower", value_name = "PERCENT", value_parser = parse_limit)]
    fail_if_slower: Option<f64>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Table,
    Markdown,
}

fn parse_limit(text: &str) -> Result<f64, String> {
    let percent = text
        .strip_suffix('%')
        .and_then(|number| number.trim().parse().ok());
    (percent.filter(|percent| (0.0..100.0).contains(percent)))
        .map(|percent: f64| percent / 100.0)
        .ok_or_else(|| "write a percentage below 100 with its sign, as in 5%".into())
}

/// Returns the exit code.
pub fn main(options: &Options) -> Result<u8> {
    match compare(options) {
        Err(error) if options.fail_if_slower.is_some() => {
            crate::tell(&format!("cannot judge: {error}"));
            Ok(CANNOT_JUDGE)
        }
        outcome => outcome,
    }
}

fn compare(options: &Options) -> Result<u8> {
    let read = |path: &PathBuf| Results::read(std::slice::from_ref(path));
    let folders = match &options.within {
        Some(folder) => vec![read(folder)?],
        None => vec![read(&options.a)?, read(&options.b)?],
    };
    let b_folder = &folders[folders.len() - 1];
    let [a, b] = match &options.within {
        Some(_) => [select(b_folder, &options.a)?, select(b_folder, &options.b)?],
        None => [&folders[0], b_folder].map(|side| side.cells.iter().collect()),
    };
    if a.iter().any(|a| b.iter().any(|b| std::ptr::eq(*a, *b))) {
        return Err(Error::usage(
            "A and B select the same cell; make them narrower",
        ));
    }
    let pairs = pairs::pair_up(&a, &b);
    if pairs.is_empty() {
        return Err(Error::usage(
            "neither side has a score; `burnmark report` says why",
        ));
    }
    let cells = (pairs
        .iter()
        .filter(|p| matches!(p.outcome, Outcome::Compared(..))))
    .count();
    crate::print(&render(&pairs, cells, options))?;
    let Some(limit) = options.fail_if_slower else {
        return Ok(0);
    };
    let (code, reasons) = judge(&pairs, cells, limit, b_folder.passed_over.is_empty());
    reasons.iter().for_each(|reason| crate::tell(reason));
    Ok(code)
}

fn select<'a>(results: &'a Results, name: &Path) -> Result<Vec<&'a Cell>> {
    let selector: Selector = name.to_string_lossy().parse().map_err(Error::usage)?;
    let chosen = (results.cells.iter()).filter(|cell| selector.matches(&cell.settings()));
    let chosen: Vec<_> = chosen.collect();
    if chosen.is_empty() {
        let present = crate::group_by(&results.cells, |cell| naming::contender(cell));
        let present = naming::joined(present.into_iter().map(|group| group.0), "; ");
        return Err(Error::usage(format!(
            "`{selector}` matches no cell; the folder holds: {present}"
        )));
    }
    Ok(chosen)
}

/// The exit code under `--fail-if-slower`, and its reasons.
fn judge(pairs: &[Pair], cells: usize, limit: f64, b_is_whole: bool) -> (u8, Vec<String>) {
    let (mut failures, mut doubts) = (Vec::new(), Vec::new());
    let shown_limit = units::percent(limit);
    for Pair { name, outcome } in pairs {
        match outcome {
            Outcome::Compared(a, b, estimate) => {
                let differences = notes::differences(a, b);
                if let Some(voiding) = differences.iter().find(|d| d.voids_gate) {
                    doubts.push(format!("cannot judge {name}: {}", voiding.text));
                } else if estimate.interval().is_none() {
                    doubts.push(format!("cannot judge {name}: it needs two runs a side"));
                } else if estimate.is_slower_than(limit, cells) {
                    failures.push(format!("fail: {name} is more than {shown_limit} slower"));
                }
            }
            Outcome::Lost(_, b) => {
                let unfinished =
                    |b: &Cell| matches!(b.record().status, Status::Running | Status::Interrupted);
                match b.map_or(!b_is_whole, unfinished) {
                    true => doubts.push(format!("cannot judge {name}: B has no finished record")),
                    false => failures.push(format!("fail: {name} is {}", absence(*b, "B"))),
                }
            }
            Outcome::Gained(..) => {}
        }
    }
    if !failures.is_empty() {
        (1, failures)
    } else if !doubts.is_empty() {
        (CANNOT_JUDGE, doubts)
    } else if cells == 0 {
        (CANNOT_JUDGE, vec!["cannot judge: A has no score".into()])
    } else {
        let cells = counted(cells, "cell");
        (
            0,
            vec![format!(
                "pass: of {cells}, none is surely more than {shown_limit} slower"
            )],
        )
    }
}

fn absence(cell: Option<&Cell>, side: &str) -> String {
    let without_score = cell.filter(|cell| !cell.is_ok());
    let state = without_score.map_or("missing".into(), |cell| status_name(cell.record()));
    format!("{state} in {side}")
}

fn render(pairs: &[Pair], cells: usize, options: &Options) -> String {
    let mut table = Table::new([
        "Cell",
        ">A",
        ">B",
        ">Runs",
        ">B ÷ A",
        "95% interval",
        "Verdict",
        "Phase that moved",
        "Operator that moved",
        "Notes",
    ]);
    let mut legend: Vec<String> = Vec::new();
    for Pair { name, outcome } in pairs {
        let (figures, remarks) = row(outcome, cells);
        let numbers = remarks.into_iter().map(|remark| {
            if !legend.contains(&remark) {
                legend.push(remark.clone());
            }
            (1 + legend.iter().take_while(|known| **known != remark).count()).to_string()
        });
        let numbers = naming::joined(numbers, ", ");
        table.push([name.clone()].into_iter().chain(figures).chain([numbers]));
    }
    let table = table.without_empty_columns();
    let (table, text): (_, fn(&str) -> String) = match options.format {
        Format::Table => (table.plain(), table::one_line),
        Format::Markdown => (table.markdown(), table::markdown),
    };
    let sides = format!(
        "A is {}, and B is {}.",
        options.a.display(),
        options.b.display()
    );
    let mut output = format!("{}\n\n{table}", text(&sides));
    for (index, remark) in legend.iter().enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        output += &format!("{gap}{}. {}\n", index + 1, text(remark));
    }
    output
}

/// A row's columns from A to the operator, and its remarks.
fn row(outcome: &Outcome, cells: usize) -> ([String; 8], Vec<String>) {
    // The geometric mean, so that the ratio is that of the figures beside it.
    let speed = |series: &Series| {
        let mean = statrs::statistics::Statistics::geometric_mean(series.throughputs());
        units::rate(mean, series.unit())
    };
    let mut columns: [String; 8] = Default::default();
    let (column, series, other, side) = match outcome {
        Outcome::Lost(a, b) => (0, a, b, "B"),
        Outcome::Gained(a, b) => (1, b, a, "A"),
        Outcome::Compared(a, b, estimate) => {
            let columns = [
                speed(a),
                speed(b),
                format!("{}, {}", a.throughputs().len(), b.throughputs().len()),
                units::ratio(estimate.ratio()),
                estimate.interval().map(units::range).unwrap_or_default(),
                estimate.verdict().name().to_owned(),
                notes::phase_that_moved(a, b, estimate).unwrap_or_default(),
                notes::operator_that_moved(a, b, estimate).unwrap_or_default(),
            ];
            return (columns, notes::remarks(a, b, estimate, cells));
        }
    };
    columns[column] = naming::marked(speed(series), &series.cell.marks());
    columns[5] = absence(*other, side);
    let error = other.and_then(|cell| cell.record().error.as_ref());
    let remark = match error {
        Some(error) => Some(format!("{side}: {}", error.message)),
        None if other.is_none() && series.cell.is_twin() => {
            Some("a twin is held against Burn only on the same real device".to_owned())
        }
        None => None,
    };
    (columns, Vec::from_iter(remark))
}
