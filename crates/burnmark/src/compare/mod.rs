//! `burnmark compare`: is B faster than A, and how sure is that?

pub(crate) mod answers;
mod notes;
pub(crate) mod output;
pub(crate) mod pairs;
pub(crate) mod ruling;

use crate::{
    results::{Cell, Results, Series, naming},
    select::Selector,
    units::{self, counted},
};
use burnmark_core::{Error, Result};
use output::{Format, Output};
use pairs::{Outcome, Pair, absence};
use ruling::{CANNOT_JUDGE, Ruling};
use std::path::{Path, PathBuf};

const METHOD: &str = "Figures are geometric means of the runs, where `burnmark report` gives medians. A starred P99 rests on too few samples.";
const HEADINGS: [&str; 10] = [
    "Cell",
    ">A",
    ">B",
    ">Runs",
    ">B ÷ A",
    "95% interval",
    "Verdict",
    ">P99 of A, B",
    "Phase that moved",
    "Operator that moved",
];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The baseline: a record or a folder of them; with --in, a name such as `stock` or `cpu,tuned`
    a: PathBuf,
    /// What is held against it
    b: PathBuf,
    /// Take A and B from one folder, as backends, implementations, builds or FLAG=VALUE
    #[arg(long = "in", value_name = "DIR")]
    within: Option<PathBuf>,
    /// Compare only the cells that match, as in `ncf,cuda` or `batch-size=32`; repeat it for more
    #[arg(long, value_name = "TERMS")]
    only: Vec<Selector>,
    /// Exit 1 if a cell surely lost more than this, as in `5%`, or broke; 125 if that cannot be judged
    #[arg(long, alias = "fail_if_slower", value_name = "PERCENT", value_parser = parse_limit)]
    fail_if_slower: Option<f64>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

/// Reads `5%` as 0.05.
pub(crate) fn parse_percent(text: &str) -> Option<f64> {
    let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
    (percent.is_finite() && percent >= 0.0).then_some(percent / 100.0)
}

pub(crate) fn parse_limit(text: &str) -> Result<f64, String> {
    (parse_percent(text).filter(|share| *share < 1.0))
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
    let [mut a, mut b] = match &options.within {
        Some(_) => [select(b_folder, &options.a)?, select(b_folder, &options.b)?],
        None => [&folders[0], b_folder].map(|side| side.cells.iter().collect()),
    };
    let selects = |only: &Selector, cell: &Cell| only.matches(&cell.settings());
    if let Some(idle) =
        (options.only.iter()).find(|only| !a.iter().chain(&b).any(|cell| selects(only, cell)))
    {
        return Err(Error::usage(format!(
            "--only {idle} matches no cell of either side; `burnmark report` lists them"
        )));
    }
    for side in [&mut a, &mut b]
        .into_iter()
        .filter(|_| !options.only.is_empty())
    {
        side.retain(|cell| options.only.iter().any(|only| selects(only, cell)));
    }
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
    let mut ruling = Ruling::default();
    let mut otherwise = Vec::new();
    if let Some(limit) = options.fail_if_slower {
        otherwise = judge(
            &mut ruling,
            &pairs,
            cells,
            limit,
            b_folder.passed_over.is_empty(),
        );
        ruling.require_whole("A", &a, &folders[0].passed_over);
        ruling.require_whole("B", &b, &b_folder.passed_over);
    } else {
        for pair in &pairs {
            ruling.hold_answers(pair);
        }
    }
    let (code, verdict) = ruling.conclude(otherwise);

    let mut output = Output::new([(&options.a, &a), (&options.b, &b)], METHOD, &HEADINGS);
    for Pair { name, outcome } in &pairs {
        let (figures, remarks) = row(outcome, cells);
        output.push([name.clone()].into_iter().chain(figures), remarks);
    }
    output.print(options.format, &verdict)?;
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

/// Applies `--fail-if-slower`. Returns what to say should nothing fail or be in doubt.
fn judge(
    ruling: &mut Ruling,
    pairs: &[Pair],
    cells: usize,
    limit: f64,
    b_is_whole: bool,
) -> Vec<String> {
    let (mut unproved, shown_limit) = (Vec::new(), units::percent(limit));
    for pair @ Pair { name, outcome } in pairs {
        let (true, Outcome::Compared(_, _, estimate)) = (ruling.admit(pair, b_is_whole), outcome)
        else {
            continue;
        };
        match estimate.interval() {
            None => ruling.doubt(name, "it needs two runs a side"),
            Some(_) if estimate.is_slower_than(limit, cells) => {
                ruling.fail(format!("{name} is more than {shown_limit} slower"));
            }
            Some((low, _)) if low < 1.0 - limit => unproved.push(format!(
                "not proved: {name} may be up to {} slower",
                units::percent(1.0 - low)
            )),
            Some(_) => {}
        }
    }
    if cells == 0 {
        ruling.doubt("the two", "no cell has a score on both sides");
    }
    let summary = format!(
        "of {}, none is surely more than {shown_limit} slower",
        counted(cells, "cell")
    );
    if unproved.is_empty() {
        return vec![format!("pass: {summary}")];
    }
    unproved.push(format!(
        "{summary}; `burnmark gate` repeats runs until that is proved"
    ));
    unproved
}

/// A row's columns from A to the operator, and its remarks.
fn row(outcome: &Outcome, cells: usize) -> ([String; 9], Vec<String>) {
    // The geometric mean, so that the ratio is that of the figures beside it.
    let speed = |series: &Series| {
        let mean = statrs::statistics::Statistics::geometric_mean(series.throughputs());
        units::rate(mean, series.unit())
    };
    let mut columns: [String; 9] = Default::default();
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
                naming::joined([a, b].map(|it| it.p99().unwrap_or("none".into())), ", "),
                notes::phase_that_moved(a, b, estimate).unwrap_or_default(),
                notes::operator_that_moved(a, b, estimate).unwrap_or_default(),
            ];
            return (columns, notes::remarks(a, b, estimate, cells));
        }
    };
    columns[column] = naming::marked(speed(series), &series.cell.marks());
    columns[5] = absence(*other, side);
    let remark = match pairs::reason(*other, side) {
        Some(reason) => Some(reason),
        None if other.is_none() && series.cell.is_twin() => {
            Some("a twin is held against Burn only on the same real device".to_owned())
        }
        None => None,
    };
    (columns, Vec::from_iter(remark))
}
