//! What speaks against B, and the exit code that follows.

use super::{
    answers::{self, Answers},
    notes,
    pairs::{Outcome, Pair, absence},
};
use crate::{
    results::{Cell, is_unfinished},
    units,
};

/// What `git bisect run` takes as "skip this commit".
pub const CANNOT_JUDGE: u8 = 125;

#[derive(Default)]
pub struct Ruling {
    failures: Vec<String>,
    doubts: Vec<String>,
}

impl Ruling {
    pub fn fail(&mut self, reason: String) {
        self.failures.push(format!("fail: {reason}"));
    }

    pub fn doubt(&mut self, subject: &str, reason: &str) {
        self.doubts
            .push(format!("cannot judge {subject}: {reason}"));
    }

    /// Fails a pair whose answers differ, and says whether it did.
    pub fn hold_answers(&mut self, pair: &Pair) -> bool {
        let Outcome::Compared(a, b, _) = &pair.outcome else {
            return false;
        };
        let answers = answers::compare(a, b);
        let differ = matches!(answers, Answers::Differ { .. });
        if differ {
            self.fail(format!("{} has {answers}", pair.name));
        }
        differ
    }

    /// Rules on all that no statistics can mend, and says whether the pair's figures are left to judge.
    pub fn admit(&mut self, pair: &Pair, b_is_whole: bool) -> bool {
        match &pair.outcome {
            Outcome::Compared(..) if self.hold_answers(pair) => {}
            Outcome::Compared(a, b, _) => match notes::obstacle(a, b) {
                Some(obstacle) => self.doubt(&pair.name, &obstacle),
                None => return true,
            },
            Outcome::Lost(_, b) if b.map_or(!b_is_whole, |b| is_unfinished(b.record())) => {
                self.doubt(&pair.name, "B has no finished record");
            }
            Outcome::Lost(_, b) => self.fail(format!("{} is {}", pair.name, absence(*b, "B"))),
            Outcome::Gained(..) => {}
        }
        false
    }

    /// The runs that are lost may be the very ones that were slow.
    pub fn require_whole(&mut self, side: &str, cells: &[&Cell], passed_over: &[String]) {
        let runs = cells.iter().flat_map(|cell| cell.all_runs());
        let unfinished = runs.filter(|run| is_unfinished(&run.record)).count();
        for (count, state) in [
            (unfinished, "unfinished"),
            (passed_over.len(), "unreadable"),
        ] {
            if count > 0 {
                let records = units::counted(count, &format!("{state} record"));
                self.doubt(side, &format!("it has {records}; repeat those runs"));
            }
        }
    }

    /// The exit code and its reasons, which are `otherwise` where nothing speaks against B.
    pub fn conclude(self, otherwise: Vec<String>) -> (u8, Vec<String>) {
        match (self.failures.is_empty(), self.doubts.is_empty()) {
            (false, _) => (1, [self.failures, self.doubts].concat()),
            (true, false) => (CANNOT_JUDGE, self.doubts),
            (true, true) => (0, otherwise),
        }
    }
}
