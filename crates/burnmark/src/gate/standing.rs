//! Where the gate stands after some rounds: its verdict so far, and the cells that need more runs.

use super::{Options, measures::MEASURES, sequential::Decision};
use crate::{
    compare::{
        answers::{self, Answers},
        output::Output,
        pairs::{self, Outcome, Pair},
        ruling::Ruling,
    },
    flags::BUILD,
    results::{Cell, Results, Series, naming, status_name},
    run::Layout,
    suite::Plan,
    units,
};
use burnmark_core::{Result, record::Status};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

pub struct Standing {
    /// The folders of the cells that are undecided.
    pub open: HashSet<PathBuf>,
    ruling: Ruling,
    output: Output,
    proved: usize,
    /// Of those, the ones whose answers could not be compared.
    unheld: usize,
}

fn folder_of(cell: &Cell) -> Option<&Path> {
    cell.all_runs().next()?.path.ancestors().nth(2)
}

impl Standing {
    pub fn of(plan: &Plan, layout: &Layout, options: &Options) -> Result<Self> {
        let results = Results::read(std::slice::from_ref(&layout.0))?;
        // The folder may also hold cells from another choice of `--only`.
        let [a, b] = super::BUILDS.map(|build| {
            let planned = plan.cells.iter().filter(|cell| cell.flags[BUILD] == build);
            let folders: HashSet<_> = planned.map(|cell| layout.cell(cell)).collect();
            let is_planned = |cell: &&Cell| folder_of(cell).is_some_and(|it| folders.contains(it));
            Vec::from_iter(results.cells.iter().filter(is_planned))
        });
        let limits = MEASURES.iter().filter_map(|it| it.limit(&options.limits));
        let method = format!(
            "Figures are B ÷ A, as geometric means over rounds, with 95% intervals. The limits are {}.",
            naming::joined(limits, ", ")
        );
        let headings = [
            &["Cell", ">Runs"],
            &MEASURES.map(|it| it.heading)[..],
            &["Verdict"],
        ]
        .concat();
        let mut standing = Self {
            open: HashSet::new(),
            ruling: Ruling::default(),
            output: Output::new([(&options.a, &a), (&options.b, &b)], &method, &headings),
            proved: 0,
            unheld: 0,
        };
        let pairs = pairs::pair_up(&a, &b);
        let mut in_a_row = HashSet::new();
        for pair in &pairs {
            let is_admitted = standing.ruling.admit(pair, true);
            match &pair.outcome {
                Outcome::Compared(a, b, _) => {
                    standing.weigh(
                        pair,
                        (a, b),
                        is_admitted,
                        options,
                        pairs.len() * MEASURES.len(),
                    );
                }
                Outcome::Lost(_, b) => {
                    in_a_row.insert(b.and_then(folder_of));
                    standing.without_figures(&pair.name, *b, "B");
                }
                Outcome::Gained(a, _) => {
                    standing.without_figures(&pair.name, *a, "A");
                    let ran_well =
                        |a: &Cell| a.all_runs().any(|run| run.record.status == Status::Ok);
                    if a.is_some_and(|a| !a.is_ok() && ran_well(a)) {
                        standing
                            .ruling
                            .doubt(&pair.name, "some of its runs failed in A");
                    }
                }
            }
        }
        for cell in b
            .iter()
            .filter(|cell| !cell.is_ok() && !in_a_row.contains(&folder_of(cell)))
        {
            let name = format!("{}, {}", naming::title(cell, None), naming::contender(cell));
            standing.without_figures(&name, Some(cell), "B");
            if cell.record().status != Status::Unavailable {
                let reason = format!(
                    "it has no score in A, and is {} in B",
                    status_name(cell.record())
                );
                standing.ruling.doubt(&name, &reason);
            }
        }
        // A cell that the budget kept from running in A would otherwise look new in B.
        let unscored = Vec::from_iter(a.iter().copied().filter(|cell| !cell.is_ok()));
        standing.ruling.require_whole("A", &unscored, &[]);
        if !pairs
            .iter()
            .any(|pair| matches!(pair.outcome, Outcome::Compared(..)))
        {
            standing
                .ruling
                .doubt("the two", "no cell has a score on both sides");
        }
        Ok(standing)
    }

    fn without_figures(&mut self, name: &str, cell: Option<&Cell>, side: &str) {
        let blanks = vec![String::new(); 1 + MEASURES.len()];
        let columns = [
            vec![name.to_owned()],
            blanks,
            vec![pairs::absence(cell, side)],
        ];
        self.output
            .push(columns.concat(), Vec::from_iter(pairs::reason(cell, side)));
    }

    fn weigh(
        &mut self,
        pair: &Pair,
        (a, b): (&Series, &Series),
        is_admitted: bool,
        options: &Options,
        tests: usize,
    ) {
        let findings = MEASURES.map(|measure| measure.find(a, b, &options.limits, tests));
        let limits_where = |decision| {
            let found = MEASURES.iter().zip(&findings);
            let found = found.filter(|it| it.1.as_ref().is_some_and(|it| it.decision == decision));
            naming::joined(found.filter_map(|it| it.0.limit(&options.limits)), ", ")
        };
        let (beyond, open) = (limits_where(Decision::Beyond), limits_where(Decision::Open));
        let (runs, answers) = (b.paired_ratios(a).len(), answers::compare(a, b));
        let verdict = if matches!(answers, Answers::Differ { .. }) {
            "wrong answer"
        } else if !is_admitted {
            "not comparable"
        } else if !beyond.is_empty() {
            self.ruling
                .fail(format!("{} is beyond its limit: {beyond}", pair.name));
            "beyond a limit"
        } else if !open.is_empty() || runs == 0 {
            let runs = units::counted(runs, "run");
            self.ruling
                .doubt(&pair.name, &format!("not proved in {runs} a side: {open}"));
            self.open.extend(
                [a, b]
                    .iter()
                    .filter_map(|it| Some(folder_of(it.cell)?.to_owned())),
            );
            "not proved"
        } else {
            self.proved += 1;
            self.unheld += usize::from(matches!(answers, Answers::NotCompared));
            "within the limits"
        };
        let mut remarks = vec![answers.to_string()];
        remarks.extend(b.cell.marks().into_iter().map(|mark| format!("B: {mark}")));
        let figures = findings
            .into_iter()
            .map(|it| it.map(|it| it.shown).unwrap_or_default());
        let lead = [pair.name.clone(), runs.to_string()].into_iter();
        self.output
            .push(lead.chain(figures).chain([verdict.into()]), remarks);
    }

    /// Prints the table and the verdict, and returns the exit code.
    pub fn announce(self, options: &Options) -> Result<u8> {
        let mut pass = format!(
            "pass: {} proved within the limits",
            units::counted(self.proved, "cell")
        );
        if self.unheld > 0 {
            pass += &format!("; answers not compared in {}", self.unheld);
        }
        let (code, verdict) = self.ruling.conclude(vec![pass]);
        self.output.print(options.format, &verdict)?;
        Ok(code)
    }
}
