//! The cells before any merge, and what a list of merges makes of them, in f64.

use burnmark_core::check::Verdict;
use burnmark_data::sky::Voronoi;
use burnmark_ops::merging::{Cell, owner};

/// Past this many visits to edges, evenly spaced rounds stand for the rest.
const MOST_VISITS: usize = 1 << 28;

pub struct Facets {
    /// Around the sources' own middle, where f32 is finest.
    pub cells: Vec<Cell>,
    pub edges: Vec<[u32; 2]>,
    /// Each source's intensity times its squared distance from its cell's centroid, summed.
    pub error: f64,
}

impl Facets {
    pub fn new(sources: &[[f64; 3]], voronoi: Voronoi) -> Self {
        let middle = [0, 1]
            .map(|axis| sources.iter().map(|it| it[axis]).sum::<f64>() / sources.len() as f64);
        let (mut cells, mut error) = (
            vec![
                Cell {
                    x: 0.0,
                    y: 0.0,
                    weight: 0.0
                };
                voronoi.sites
            ],
            0.0,
        );
        for (&[x, y, weight], &home) in sources
            .iter()
            .zip(&voronoi.homes)
            .filter(|(it, _)| it[2] > 0.0)
        {
            let (cell, source) = (
                &mut cells[home as usize],
                Cell {
                    x: x - middle[0],
                    y: y - middle[1],
                    weight,
                },
            );
            error += cell.cost(source);
            *cell = cell.merged(source);
        }
        Self {
            cells,
            edges: voronoi.edges,
            error,
        }
    }

    /// The error before the first merge and after each.
    pub fn history(&self, pairs: &[[u32; 2]]) -> Vec<f64> {
        let (mut replay, mut history) = (Replay::of(self), vec![self.error]);
        for cost in pairs.iter().map_while(|&pair| replay.merge(pair)) {
            history.push(history[history.len() - 1] + cost);
        }
        history
    }

    /// Rounding may swap two pairs whose distances differ by `tolerance` of the field's extent.
    pub fn verdict(&self, pairs: &[[u32; 2]], allowance: f64, tolerance: f64) -> Verdict {
        let extent = self
            .cells
            .iter()
            .map(|it| it.x.hypot(it.y))
            .fold(0.0, f64::max);
        let spacing = (pairs.len() * self.edges.len())
            .div_ceil(MOST_VISITS)
            .max(1);
        let (mut verdict, mut replay, mut spent) = (Verdict::default(), Replay::of(self), 0.0);
        for (round, &pair) in pairs.iter().enumerate() {
            let mut excess = 0.0;
            if round % spacing == 0 {
                let offers = replay.offers(&self.edges);
                excess = match (offers.iter().find(|it| it.pair == pair), cheapest(&offers)) {
                    (Some(own), Some(best)) => {
                        (own.cost.sqrt() - best.cost.sqrt())
                            / (own.weight.max(best.weight).sqrt() * extent)
                    }
                    _ => f64::INFINITY,
                };
            }
            let cost = replay.merge(pair);
            spent += cost.unwrap_or_default();
            verdict.compare(
                format!("merge {}", round + 1),
                cost.map_or(f64::INFINITY, |_| excess),
                tolerance,
            );
        }
        let next = cheapest(&replay.offers(&self.edges)).map_or(f64::INFINITY, |it| it.cost);
        let amiss = (spent - allowance.max(0.0))
            .max(allowance - spent - next)
            .max(0.0);
        verdict.compare(
            "where the budget ends",
            amiss / (self.error + spent).max(f64::MIN_POSITIVE),
            10.0 * tolerance,
        );
        verdict
    }
}

struct Offer {
    pair: [u32; 2],
    cost: f64,
    /// What the squared distance is multiplied by, to within a factor of two.
    weight: f64,
}

fn cheapest(offers: &[Offer]) -> Option<&Offer> {
    offers
        .iter()
        .min_by(|one, other| one.cost.total_cmp(&other.cost))
}

struct Replay {
    cells: Vec<Cell>,
    owners: Vec<u32>,
}

impl Replay {
    fn of(facets: &Facets) -> Self {
        Self {
            cells: facets.cells.clone(),
            owners: (0..facets.cells.len() as u32).collect(),
        }
    }

    /// Its cost; `None` unless these are two cells that are left.
    fn merge(&mut self, pair: [u32; 2]) -> Option<f64> {
        let are_left = pair
            .iter()
            .all(|it| self.owners.get(*it as usize) == Some(it));
        let [kept, gone] = (are_left && pair[0] < pair[1]).then(|| pair.map(|it| it as usize))?;
        let (one, other) = (self.cells[kept], self.cells[gone]);
        (self.cells[kept], self.owners[gone]) = (one.merged(other), pair[0]);
        Some(one.cost(other))
    }

    fn offers(&mut self, edges: &[[u32; 2]]) -> Vec<Offer> {
        let offer = |edge: &[u32; 2]| {
            let [first, second] = edge.map(|it| owner(&mut self.owners, it));
            let [one, other] = [first, second].map(|it| self.cells[it as usize]);
            (first != second).then(|| Offer {
                pair: [first.min(second), first.max(second)],
                cost: one.cost(other),
                weight: one.weight.min(other.weight),
            })
        };
        edges.iter().filter_map(offer).collect()
    }
}
