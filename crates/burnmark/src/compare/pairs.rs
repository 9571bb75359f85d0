//! Which cell of B answers to which of A.

use crate::{
    flags::{self, Role},
    results::{Cell, Series, naming, status_name},
    statistics::Estimate,
};
use std::collections::BTreeSet;

/// One line of a comparison.
pub struct Pair<'a> {
    pub name: String,
    pub outcome: Outcome<'a>,
}

pub enum Outcome<'a> {
    Compared(Series<'a>, Series<'a>, Estimate),
    /// A has a score and B has none. B's cell, where there is one, says why.
    Lost(Series<'a>, Option<&'a Cell>),
    /// B has a score and A has none.
    Gained(Option<&'a Cell>, Series<'a>),
}

/// What became of a side that has no score.
pub fn absence(cell: Option<&Cell>, side: &str) -> String {
    let without_score = cell.filter(|cell| !cell.is_ok());
    let state = without_score.map_or("missing".into(), |cell| status_name(cell.record()));
    format!("{state} in {side}")
}

/// Why, where its record says.
pub fn reason(cell: Option<&Cell>, side: &str) -> Option<String> {
    Some(format!(
        "{side}: {}",
        cell?.record().error.as_ref()?.message
    ))
}

/// Within a workload, cells pair on the flags that vary inside either side. A flag with one value
/// in A and another in B is what is being compared, whatever it is.
pub fn pair_up<'a>(a: &[&'a Cell], b: &[&'a Cell]) -> Vec<Pair<'a>> {
    let workloads: BTreeSet<_> = a.iter().chain(b).map(|cell| cell.workload()).collect();
    let mut pairs = Vec::new();
    for workload in workloads {
        let [a, b] = [a, b].map(|side| {
            let cells = side.iter().copied();
            Vec::from_iter(cells.filter(|cell| cell.workload() == workload))
        });
        let varying = &naming::varying(a.clone()) | &naming::varying(b.clone());
        for (a, b) in partners(&a, b, &varying) {
            pairs.extend(measurements(a, b, &varying));
        }
    }
    pairs
}

fn partners<'a>(
    a: &[&'a Cell],
    mut unclaimed: Vec<&'a Cell>,
    varying: &BTreeSet<&str>,
) -> Vec<(Option<&'a Cell>, Option<&'a Cell>)> {
    let mut partners: Vec<_> = a.iter().map(|&cell| (cell, None)).collect();
    // The second pass allows for a kernel's variant, which follows from its implementation.
    for spared in [None, Some(flags::VARIANT)] {
        for (a, partner) in partners.iter_mut().filter(|pair| pair.1.is_none()) {
            let fits = |b: &&Cell| {
                let agrees = |flag: &&str| spared == Some(flag) || a.value(flag) == b.value(flag);
                varying.iter().all(agrees) && is_fair(a, b)
            };
            *partner = (unclaimed.iter().position(fits)).map(|place| unclaimed.remove(place));
        }
    }
    let claimed = partners.into_iter().map(|(a, b)| (Some(a), b));
    claimed
        .chain(unclaimed.into_iter().map(|b| (None, Some(b))))
        .collect()
}

/// A twin is held against Burn only on the same device.
fn is_fair(a: &Cell, b: &Cell) -> bool {
    a.is_twin() == b.is_twin() || !a.is_ok() || !b.is_ok() || a.shares_device_with(b)
}

fn measurements<'a>(
    a_cell: Option<&'a Cell>,
    b_cell: Option<&'a Cell>,
    varying: &BTreeSet<&str>,
) -> Vec<Pair<'a>> {
    let [a_series, mut b_series] = [a_cell, b_cell].map(|cell| cell.map_or(vec![], Cell::series));
    let one_each = a_series.len() == 1 && b_series.len() == 1;
    let mut pairs = Vec::new();
    for a in a_series {
        let fits = |b: &Series| b.unit() == a.unit() && (one_each || b.name() == a.name());
        let b = b_series.iter().position(fits).map(|at| b_series.remove(at));
        pairs.push(Pair {
            name: name(&a, b.as_ref(), varying),
            outcome: match b {
                Some(b) => {
                    let estimate = Estimate::new(&a.throughputs(), &b.throughputs());
                    Outcome::Compared(a, b, estimate)
                }
                None => Outcome::Lost(a, b_cell),
            },
        });
    }
    pairs.extend(b_series.into_iter().map(|b| Pair {
        name: name(&b, None, varying),
        outcome: Outcome::Gained(a_cell, b),
    }));
    pairs
}

/// Names what both sides have in common.
fn name(series: &Series, partner: Option<&Series>, varying: &BTreeSet<&str>) -> String {
    let cell = series.cell;
    let common = |name: &dyn Fn(&Cell) -> String| {
        let shared = partner.is_none_or(|partner| name(partner.cell) == name(cell));
        if shared { name(cell) } else { String::new() }
    };
    let parts = [
        naming::title(cell, Some(series.name())),
        naming::describe(cell, Role::Task, varying),
        common(&naming::data),
        naming::describe(cell, Role::Setting, varying),
        naming::joined(
            [
                common(&naming::backend),
                common(&|cell| naming::implementation_among(cell, varying)),
            ],
            " ",
        ),
    ];
    naming::joined(parts, ", ")
}
