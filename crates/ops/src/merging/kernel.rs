//! Rounds of merging on a GPU. Each depends on the one before, so one cube does them all, and the
//! host is never asked in between.

use crate::gpu::kernels::wide::{LOWEST, UNITS, across};
use cubecl::prelude::*;

/// `log` begins with the merges so far, the cost that they add up to, and whether no more will come.
pub const HEADER: usize = 3;

/// `cells` holds x, y and weight, and `ends` each edge's two cells. Both are changed. The pairs go
/// into `log`, as floats, which hold every index exactly.
#[cube(launch)]
pub fn merge_rounds(
    cells: &mut [f32],
    ends: &mut [i32],
    log: &mut [f32],
    edges: usize,
    rounds: usize,
    budget: f32,
    #[comptime] plane: usize,
) {
    for _ in 0..rounds {
        let (count, is_open) = (usize::cast_from(log[0]), log[2] == 0.0);
        // Before the first merge, cell 0 stands in for itself.
        let mut kept = 0i32;
        let mut gone = 0i32;
        if count > 0 {
            kept = i32::cast_from(log[HEADER + 2 * count - 2]);
            gone = i32::cast_from(log[HEADER + 2 * count - 1]);
        }
        // Negated, since the reduction finds a maximum.
        let mut best = f32::new(LOWEST);
        let mut low = 0i32;
        let mut high = 0i32;
        for edge in range_stepped(UNIT_POS as usize, select(is_open, edges, 0usize), UNITS) {
            let first = select(ends[2 * edge] == gone, kept, ends[2 * edge]);
            let second = select(ends[2 * edge + 1] == gone, kept, ends[2 * edge + 1]);
            ends[2 * edge] = first;
            ends[2 * edge + 1] = second;
            if first != second {
                let (one, other) = (3 * first as usize, 3 * second as usize);
                let (x, y) = (cells[one] - cells[other], cells[one + 1] - cells[other + 1]);
                let gain = -cells[one + 2] / (cells[one + 2] + cells[other + 2])
                    * cells[other + 2]
                    * (x * x + y * y);
                if gain > best {
                    best = gain;
                    low = select(first < second, first, second);
                    high = first + second - low;
                }
            }
        }
        let highest = across(best, UNITS, plane, true);
        let own = f32::cast_from(UNIT_POS);
        let winner = across(select(best == highest, own, -1.0f32), UNITS, plane, true);
        sync_storage();
        if own == winner && is_open {
            if low == high || log[1] - best > budget {
                log[2] = 1.0;
            } else {
                let (one, other) = (3 * low as usize, 3 * high as usize);
                let weight = cells[one + 2] + cells[other + 2];
                let share = cells[other + 2] / weight;
                let (x, y) = (cells[one], cells[one + 1]);
                cells[one] = x + (cells[other] - x) * share;
                cells[one + 1] = y + (cells[other + 1] - y) * share;
                cells[one + 2] = weight;
                log[HEADER + 2 * count] = f32::cast_from(low);
                log[HEADER + 2 * count + 1] = f32::cast_from(high);
                log[0] = f32::cast_from(count + 1);
                log[1] -= best;
            }
        }
        sync_storage();
    }
}
