//! Embedding look-ups, and their tables' gradients.

use super::*;

/// Sorts after every id.
const NO_ID: u32 = u32::MAX;
/// The rows that a unit loads before it adds any.
const AHEAD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Joining {
    /// The right look-up is unused.
    None,
    Concatenation,
    Product,
}

/// A unit for each vector of the result, whose rows have `columns` of them.
#[cube(launch)]
pub fn look_up<F: Float, N: Size>(
    left: &[Floats<N>],
    left_ids: &[i32],
    right: &[Floats<N>],
    right_ids: &[i32],
    output: &mut [Vector<F, N>],
    count: usize,
    columns: usize,
    left_columns: usize,
    #[comptime] joining: Joining,
    #[define(F)] _element: ElemType,
) {
    let (row, column) = (ABSOLUTE_POS / columns, ABSOLUTE_POS % columns);
    if row < count {
        if column < left_columns {
            let mut values = left[left_ids[row] as usize * left_columns + column];
            if comptime!(joining == Joining::Product) {
                values *= right[right_ids[row] as usize * columns + column];
            }
            output[ABSOLUTE_POS] = Vector::cast_from(values);
        } else if comptime!(joining == Joining::Concatenation) {
            let start = right_ids[row] as usize * (columns - left_columns);
            output[ABSOLUTE_POS] = Vector::cast_from(right[start + column - left_columns]);
        }
    }
}

#[cube(launch)]
pub fn clear<N: Size>(values: &mut [Floats<N>], vectors: usize) {
    if ABSOLUTE_POS < vectors {
        values[ABSOLUTE_POS] = Floats::<N>::new(0.0f32);
    }
}

/// Adds to vector number `at` of a table, `M` values at a time. Without `has_float_atomics`, `A` is u32.
#[cube]
fn add_atomically<N: Size, A: Numeric, M: Size>(
    table: &mut [Atomic<Vector<A, M>>],
    at: usize,
    values: Floats<N>,
    #[comptime] has_float_atomics: bool,
) {
    let (size, width) = (N::value().comptime(), M::value().comptime());
    #[unroll]
    for part in 0..comptime!(size / width) {
        let place = &table[at * comptime!(size / width) + part];
        if comptime!(has_float_atomics) {
            let mut term = Vector::<A, M>::empty();
            #[unroll]
            for index in 0..width {
                term.insert(index, A::cast_from(values.extract(part * width + index)));
            }
            place.fetch_add(term);
        } else {
            // Takes the sum out and puts a larger one back. What others put there meanwhile is the next term.
            let mut term = u32::reinterpret(values.extract(part));
            while term != 0 {
                let taken = u32::cast_from(place.exchange(Vector::cast_from(0u32)));
                let sum = f32::reinterpret(taken) + f32::reinterpret(term);
                term = u32::cast_from(place.exchange(Vector::cast_from(u32::reinterpret(sum))));
            }
        }
    }
}

/// Sorts this part's ids, and notes where each came from.
#[cube]
fn sort_part(ids: &[i32], sorted: &mut Shared<[u32]>, origins: &mut Shared<[u32]>, grid: &Grid) {
    let unit = UNIT_POS as usize;
    let origin = (grid.part() * UNITS + unit).min(grid.rows - 1);
    let id = select(
        grid.part() * UNITS + unit < grid.rows,
        ids[origin] as u32,
        NO_ID,
    );
    let mut unsorted = Shared::<[u32]>::new_slice(UNITS);
    unsorted[unit] = id;
    sync_cube();
    let mut rank = 0usize;
    for other in 0..UNITS {
        let theirs = unsorted[other];
        rank += usize::cast_from(theirs < id || (theirs == id && other < unit));
    }
    sorted[rank] = id;
    origins[rank] = origin as u32;
    sync_cube();
}

/// Adds the rows of `incoming`, from `first_column` on, to the rows `ids` of a table's gradient. With
/// `is_product`, each is first multiplied by its row of the `other` table.
///
/// A part is [`UNITS`] ids. Its cubes sort them, and each band sums an equal share of that order. So
/// however often an id occurs in the part, at most two sums are added to its row.
#[cube(launch)]
pub fn scatter<F: Float, N: Size, A: Numeric, M: Size>(
    incoming: &[Vector<F, N>],
    ids: &[i32],
    other: &[Floats<N>],
    other_ids: &[i32],
    table: &mut [Atomic<Vector<A, M>>],
    grid: &Grid,
    pitch: usize,
    first_column: usize,
    #[comptime] is_product: bool,
    #[comptime] has_float_atomics: bool,
    #[define(F)] _element: ElemType,
    #[define(A)] _atomic: ElemType,
) {
    let mut sorted = Shared::<[u32]>::new_slice(UNITS);
    let mut origins = Shared::<[u32]>::new_slice(UNITS);
    sort_part(ids, &mut sorted, &mut origins, grid);

    let share = comptime!(grid.lanes);
    let ahead = comptime!(share.min(AHEAD));
    let (first, column) = (grid.band() * share, grid.column().min(grid.columns - 1));
    let mut id = sorted[first];
    let mut sum = Floats::<N>::new(0.0f32);
    let mut rows = Array::<Floats<N>>::new(ahead);
    for start in range_stepped(first, first + share, ahead) {
        #[unroll]
        for index in 0..ahead {
            let origin = origins[start + index] as usize;
            let mut row = Floats::<N>::cast_from(incoming[origin * pitch + first_column + column]);
            if comptime!(is_product) {
                row *= other[other_ids[origin] as usize * grid.columns + column];
            }
            rows[index] = row;
        }
        #[unroll]
        for index in 0..ahead {
            if sorted[start + index] != id {
                if grid.is_inside() {
                    let at = id as usize * grid.columns + column;
                    add_atomically::<N, A, M>(table, at, sum, has_float_atomics);
                }
                id = sorted[start + index];
                sum = Floats::<N>::new(0.0f32);
            }
            sum += rows[index];
        }
    }

    // Of the bands that end on the same id, the last adds for all.
    let mut ends = scratch::<N>();
    ends[UNIT_POS as usize] = sum;
    sync_cube();
    let next_end = first + 2 * share - 1;
    let is_last = next_end >= UNITS || sorted[next_end.min(UNITS - 1)] != id;
    if is_last && id != NO_ID && grid.is_inside() {
        for band in 0..grid.band() {
            if sorted[band * share + share - 1] == id {
                sum += ends[band * share + grid.lane()];
            }
        }
        add_atomically::<N, A, M>(
            table,
            id as usize * grid.columns + column,
            sum,
            has_float_atomics,
        );
    }
}
