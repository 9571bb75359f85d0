//! Tiles in shared memory, and the two products that flash attention takes of them.
//!
//! A band of 32 units owns 16 rows, and holds a result as the tensor cores' `mma.m16n8k16` does: pair
//! number `2 * block + half` of a unit is in row [`own_row`]`(half)` and in the columns of pair
//! [`own_pair`]`(block)`. The portable products keep to that, so all other code serves both forms.

use super::*;
use cubecl::cmma::{MatrixIdent, MmaDefinition};

pub const LANES: usize = 32;
pub const ROWS_PER_BAND: usize = 16;
/// The neighbouring units that share a row.
pub const SHARERS: usize = 4;

pub type Two = Const<2>;
pub type Pair<F> = Vector<F, Two>;
pub type Tile<F> = Shared<[Pair<F>]>;
/// A unit's share of its band's 16 rows.
pub type Fragment = Array<Pair<f32>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    /// An even number.
    pub head_width: usize,
    /// The rows that a cube owns, and those of the others that it takes at a time: multiples of 16.
    pub own: usize,
    pub others: usize,
    /// As [`Grid::plane`].
    pub plane: usize,
    pub has_tensor_cores: bool,
}

impl Form {
    pub fn units(self) -> usize {
        self.own / ROWS_PER_BAND * LANES
    }

    /// The head's width, with zeros up to what one product takes.
    pub fn depth(self) -> usize {
        self.head_width.next_multiple_of(16)
    }

    /// The pairs from one row of a tile to the next. The gap keeps rows in different banks.
    pub fn pitch(self) -> usize {
        self.depth() / 2 + if self.has_tensor_cores { 4 } else { 1 }
    }
}

#[cube]
fn lane() -> usize {
    UNIT_POS as usize % LANES
}

#[cube]
fn first_row_of_band() -> usize {
    UNIT_POS as usize / LANES * ROWS_PER_BAND
}

/// Among the cube's own rows.
#[cube]
pub fn own_row(half: usize) -> usize {
    first_row_of_band() + lane() / SHARERS + 8 * half
}

#[cube]
pub fn own_pair(block: usize) -> usize {
    SHARERS * block + lane() % SHARERS
}

#[cube]
pub fn new_tile<F: Float>(#[comptime] rows: usize, #[comptime] form: Form) -> Tile<F> {
    Tile::<F>::new_aligned_slice(comptime!(rows * form.pitch()), 16usize)
}

#[cube]
pub fn zeros(#[comptime] columns: usize) -> Fragment {
    let mut fragment = Fragment::new(comptime!(columns / 4));
    #[unroll]
    for index in 0..comptime!(columns / 4) {
        fragment[index] = Pair::<f32>::new(0.0f32);
    }
    fragment
}

/// Rows of one head in a buffer, in vectors.
#[derive(CubeType, Clone, Copy)]
pub struct Rows {
    pub start: usize,
    pub pitch: usize,
    /// From `start` to the sequence's end: at least 1.
    pub count: usize,
}

/// Fills a tile of `height` rows, with zeros past the sequence's end and the head's width.
#[cube]
pub fn load<F: Float, N: Size>(
    source: &[Vector<F, N>],
    rows: Rows,
    tile: &mut Tile<F>,
    #[comptime] height: usize,
    #[comptime] form: Form,
) {
    let size = N::value().comptime();
    let (across, width) = comptime!((form.depth() / size, form.head_width / size));
    #[unroll(form.has_tensor_cores)]
    for round in 0..comptime!((height * across).div_ceil(form.units())) {
        let slot = round * comptime!(form.units()) + UNIT_POS as usize;
        let (row, column) = (slot / across, slot % across);
        let at = rows.start + row.min(rows.count - 1) * rows.pitch + column.min(width - 1);
        let is_inside = row < rows.count && column < width;
        let values = select(is_inside, source[at], Vector::<F, N>::new(F::new(0.0f32)));
        if row < height {
            #[unroll]
            for index in 0..comptime!(size / 2) {
                let mut pair = Pair::<F>::empty();
                pair.insert(0usize, values.extract(2 * index));
                pair.insert(1usize, values.extract(2 * index + 1));
                tile[row * comptime!(form.pitch()) + column * comptime!(size / 2) + index] = pair;
            }
        }
    }
}

/// Writes the cube's own rows. They pass through `tile`, which no unit may still be reading, so that
/// each store is a whole vector.
#[cube]
pub fn store<F: Float, N: Size>(
    fragment: &Fragment,
    tile: &mut Tile<F>,
    target: &mut [Vector<F, N>],
    rows: Rows,
    #[comptime] form: Form,
) {
    let size = N::value().comptime();
    let (pitch, width) = comptime!((form.pitch(), form.head_width / size));
    #[unroll]
    for index in 0..comptime!(form.depth() / 4) {
        tile[own_row(index % 2) * pitch + own_pair(index / 2)] = Vector::cast_from(fragment[index]);
    }
    sync_cube();
    #[unroll(form.has_tensor_cores)]
    for round in 0..comptime!((form.own * width).div_ceil(form.units())) {
        let slot = round * comptime!(form.units()) + UNIT_POS as usize;
        let (row, column) = (slot / width, slot % width);
        if row < rows.count.min(comptime!(form.own)) {
            let mut values = Vector::<F, N>::empty();
            #[unroll]
            for index in 0..comptime!(size / 2) {
                let pair = tile[row * pitch + column * comptime!(size / 2) + index];
                values.insert(2 * index, pair.extract(0usize));
                values.insert(2 * index + 1, pair.extract(1usize));
            }
            target[rows.start + row * rows.pitch + column] = values;
        }
    }
}

/// Four 8 x 8 matrices. Each unit names the start of one of their rows.
#[cube]
fn matrices<F: Float>(
    tile: &Tile<F>,
    at: usize,
    #[comptime] is_transposed: bool,
) -> Array<Pair<F>> {
    let product = MmaDefinition::<F, F, f32>::new(16usize, 8usize, 16usize);
    product.load_matrix::<_, Two>(&tile[at..at + 4], MatrixIdent::B, 4usize, is_transposed)
}

/// Adds a product of two 16 x 16 matrices to the 16 columns number `group` of `sums`.
#[cube]
fn multiply<F: Float>(
    left: &Array<Pair<F>>,
    right: &Array<Pair<F>>,
    sums: &mut Fragment,
    #[comptime] group: usize,
) {
    let product = MmaDefinition::<F, F, f32>::new(16usize, 8usize, 16usize);
    #[unroll]
    for block in 0..2usize {
        let first = 4 * group + 2 * block;
        let mut factor = Array::<Pair<F>>::new(2usize);
        let mut sum = Fragment::new(2usize);
        #[unroll]
        for index in 0..2usize {
            factor[index] = right[2 * block + index];
            sum[index] = sums[first + index];
        }
        let result = product.execute::<Two, Two, Two>(left, &factor, &sum);
        sums[first] = result[0];
        sums[first + 1] = result[1];
    }
}

/// `own · othersᵀ`: each of the band's rows with each of the others.
#[cube]
pub fn dots<F: Float>(own: &Tile<F>, others: &Tile<F>, #[comptime] form: Form) -> Fragment {
    let pitch = comptime!(form.pitch());
    let mut sums = zeros(comptime!(form.others));
    if comptime!(form.has_tensor_cores) {
        let own_start = (first_row_of_band() + lane() % 16) * pitch + lane() / 16 * 4;
        let others_start = (lane() % 8 + lane() / 16 * 8) * pitch + lane() / 8 % 2 * 4;
        #[unroll]
        for step in 0..comptime!(form.depth() / 16) {
            let left = matrices::<F>(own, own_start + 8 * step, false);
            #[unroll]
            for group in 0..comptime!(form.others / 16) {
                let right =
                    matrices::<F>(others, others_start + 16 * group * pitch + 8 * step, false);
                multiply::<F>(&left, &right, &mut sums, group);
            }
        }
    } else {
        for step in 0..comptime!(form.head_width / 2) {
            #[unroll]
            for block in 0..comptime!(form.others / 8) {
                let at = 2 * own_pair(block) * pitch + step;
                let even = Pair::<f32>::cast_from(others[at]);
                let odd = Pair::<f32>::cast_from(others[at + pitch]);
                #[unroll]
                for half in 0..2usize {
                    let left = Pair::<f32>::cast_from(own[own_row(half) * pitch + step]);
                    let mut terms = Pair::<f32>::new((left * even).vector_sum());
                    terms.insert(1usize, (left * odd).vector_sum());
                    sums[2 * block + half] += terms;
                }
            }
        }
    }
    sums
}

/// Adds `weights · others` to `sums`, which are as wide as a head.
#[cube]
pub fn add_weighted<F: Float>(
    weights: &Fragment,
    others: &Tile<F>,
    sums: &mut Fragment,
    #[comptime] form: Form,
) {
    let pitch = comptime!(form.pitch());
    if comptime!(form.has_tensor_cores) {
        let start = lane() % 16 * pitch + lane() / 16 * 4;
        #[unroll]
        for step in 0..comptime!(form.others / 16) {
            // A result is laid out just as a left factor is, so the weights stay in registers.
            let mut left = Array::<Pair<F>>::new(4usize);
            #[unroll]
            for index in 0..4usize {
                left[index] = Vector::cast_from(weights[4 * step + index]);
            }
            #[unroll]
            for group in 0..comptime!(form.depth() / 16) {
                let right = matrices::<F>(others, start + 16 * step * pitch + 8 * group, true);
                multiply::<F>(&left, &right, sums, group);
            }
        }
    } else {
        let across = comptime!(form.others / 2 + 1);
        let mut shared = Tile::<f32>::new_slice(comptime!(form.own * across));
        #[unroll]
        for index in 0..comptime!(form.others / 4) {
            shared[own_row(index % 2) * across + own_pair(index / 2)] = weights[index];
        }
        sync_cube();
        for step in 0..comptime!(form.others / 2) {
            #[unroll]
            for block in 0..comptime!(form.depth() / 8) {
                let at = 2 * step * pitch + own_pair(block);
                let even = Pair::<f32>::cast_from(others[at]);
                let odd = Pair::<f32>::cast_from(others[at + pitch]);
                #[unroll]
                for half in 0..2usize {
                    let left = shared[own_row(half) * across + step];
                    sums[2 * block + half] += Pair::<f32>::new(left.extract(0usize)) * even
                        + Pair::<f32>::new(left.extract(1usize)) * odd;
                }
            }
        }
    }
}
