//! Merges neighbouring cells, the cheapest pair first: Ward's clustering, with weights, on a graph.
//!
//! A heap holds every pair's cost, so a round looks only at the merged cell's neighbours.

use std::{cmp::Reverse, collections::BinaryHeap};

/// A cell's centroid and its total weight, which is above 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub x: f64,
    pub y: f64,
    pub weight: f64,
}

impl Cell {
    /// What merging adds to the sum of weight times squared distance from the centroid.
    pub fn cost(self, other: Self) -> f64 {
        let squared = (self.x - other.x).powi(2) + (self.y - other.y).powi(2);
        self.weight * other.weight / (self.weight + other.weight) * squared
    }

    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        let (weight, share) = (
            self.weight + other.weight,
            other.weight / (self.weight + other.weight),
        );
        Self {
            x: self.x + (other.x - self.x) * share,
            y: self.y + (other.y - self.y) * share,
            weight,
        }
    }
}

/// The pairs that merge, in order, while their costs add up to at most `budget`. The lower index
/// comes first, and names the merged cell.
pub fn merges(mut cells: Vec<Cell>, edges: &[[u32; 2]], mut budget: f64) -> Vec<[u32; 2]> {
    // Costs are never negative, so their bits are in order. An offer stands unless one of its cells
    // has changed since the round in which it was made.
    let offer = |cells: &[Cell], [one, other]: [u32; 2], round: u32| {
        Reverse((
            cells[one as usize].cost(cells[other as usize]).to_bits(),
            one.min(other),
            one.max(other),
            round,
        ))
    };
    let mut offers = BinaryHeap::from_iter(edges.iter().map(|&edge| offer(&cells, edge, 0)));
    let mut neighbours = vec![Vec::new(); cells.len()];
    for &[one, other] in edges {
        neighbours[one as usize].push(other);
        neighbours[other as usize].push(one);
    }
    let (mut owners, mut changed) = (Vec::from_iter(0..cells.len() as u32), vec![0; cells.len()]);
    let mut pairs = Vec::new();
    while let Some(Reverse((cost, kept, gone, made))) = offers.pop() {
        let [into, from] = [kept, gone].map(|it| it as usize);
        if changed[into].max(changed[from]) > made {
            continue;
        }
        budget -= f64::from_bits(cost);
        if budget < 0.0 {
            break;
        }
        pairs.push([kept, gone]);
        let round = pairs.len() as u32;
        (cells[into], owners[from]) = (cells[into].merged(cells[from]), kept);
        (changed[into], changed[from]) = (round, round);
        let mut around = std::mem::take(&mut neighbours[into]);
        around.append(&mut neighbours[from]);
        around
            .iter_mut()
            .for_each(|cell| *cell = owner(&mut owners, *cell));
        around.sort_unstable();
        around.dedup();
        around.retain(|&cell| cell != kept);
        offers.extend(
            around
                .iter()
                .map(|&cell| offer(&cells, [kept, cell], round)),
        );
        neighbours[into] = around;
    }
    pairs
}

/// The cell that `cell` has become part of. It shortens the way there for the next search.
pub fn owner(owners: &mut [u32], mut cell: u32) -> u32 {
    while owners[cell as usize] != cell {
        owners[cell as usize] = owners[owners[cell as usize] as usize];
        cell = owners[cell as usize];
    }
    cell
}
