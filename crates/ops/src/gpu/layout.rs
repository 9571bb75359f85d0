//! Cuts a tensor up for the wide kernels: into vectors, lanes, bands and parts.

use super::{
    kernels::wide::{GridLaunch, UNITS, totals},
    launch::{MOST_CUBES, arg, cube, cubes, empty},
};
use burn::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::{CubeCount, client::Client, ir::features::Plane};
use std::sync::LazyLock;

const BYTES_PER_LOAD: usize = 16;
/// NVIDIA's plane, whose loads of one row then fill whole cache lines.
const WARP: usize = 32;
/// Few, so that the few columns of a last stage still spread over many cubes.
const LANES_OF_TOTALS: usize = 8;
/// The rows of a column that a unit should have to itself.
const ROWS_PER_UNIT: usize = 4;
/// The values of a row that a lane should take at most, since some kernels keep them in registers.
const VALUES_PER_LANE: usize = 32;
/// For kernels whose cubes go through the rows: two for each multiprocessor of the largest cards.
const MOST_ROW_PARTS: usize = 264;

/// The longest vector of `tensor`'s type that one load takes and that divides `run`.
pub(super) fn vector_size(tensor: &CubeTensor, run: usize) -> usize {
    longest_vector(&tensor.client, tensor.dtype, run)
}

pub(super) fn longest_vector(client: &Client, dtype: DType, run: usize) -> usize {
    let most = (BYTES_PER_LOAD / dtype.size()).min(client.properties().hardware.max_vector_size);
    1 << most.ilog2().min(run.trailing_zeros())
}

/// How many neighbouring units can exchange values directly. `BURNMARK_SUBGROUPS` overrules CubeCL,
/// which denies a software adapter its plane operations.
pub(crate) fn plane(client: &Client) -> usize {
    static WISH: LazyLock<Option<bool>> =
        LazyLock::new(|| std::env::var_os("BURNMARK_SUBGROUPS").map(|wish| wish != "0"));
    match WISH.unwrap_or_else(|| client.features().plane.contains(Plane::Ops)) {
        true => client.properties().hardware.plane_size_min as usize,
        false => 1,
    }
}

/// For kernels that give each unit one of `vectors`.
pub(super) fn one_each(client: &Client, vectors: usize) -> CubeCount {
    cubes(client, vectors.div_ceil(UNITS))
}

/// A matrix, and the cubes that work on it.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a> {
    beside: &'a CubeTensor,
    pub rows: usize,
    /// In vectors.
    pub columns: usize,
    /// The values in a vector.
    pub vector: usize,
    lanes: usize,
    pub parts: usize,
    pub cubes: usize,
}

/// A tensor's last axis is its columns.
fn as_matrix(tensor: &CubeTensor) -> [usize; 2] {
    let shape = tensor.meta.shape();
    let width = shape[shape.num_dims() - 1];
    [shape.num_elements() / width, width]
}

impl<'a> Layout<'a> {
    /// Each unit takes a part of a column.
    pub fn by_columns(tensor: &'a CubeTensor) -> Self {
        let shape = as_matrix(tensor);
        Self::of_columns(tensor, shape, vector_size(tensor, shape[1]))
    }

    pub fn of_columns(beside: &'a CubeTensor, [rows, width]: [usize; 2], vector: usize) -> Self {
        let columns = width / vector;
        let lanes = columns.next_power_of_two().min(WARP);
        let across = columns.div_ceil(lanes);
        let parts = (rows.div_ceil(UNITS / lanes * ROWS_PER_UNIT)).min(MOST_CUBES.div_ceil(across));
        Self {
            beside,
            rows,
            columns,
            vector,
            lanes,
            parts,
            cubes: parts * across,
        }
    }

    /// Each band takes a row.
    pub fn by_rows(tensor: &'a CubeTensor) -> Self {
        let shape = as_matrix(tensor);
        Self::of_rows(tensor, shape, vector_size(tensor, shape[1]))
    }

    pub fn of_rows(beside: &'a CubeTensor, [rows, width]: [usize; 2], vector: usize) -> Self {
        let columns = width / vector;
        let lanes = (width.div_ceil(VALUES_PER_LANE).max(columns.min(WARP)))
            .next_power_of_two()
            .min(UNITS);
        let cubes = rows.div_ceil(UNITS / lanes);
        Self {
            beside,
            rows,
            columns,
            vector,
            lanes,
            parts: cubes.min(MOST_ROW_PARTS),
            cubes,
        }
    }

    /// The same columns, shared by another number of cubes.
    pub fn in_parts(self, parts: usize) -> Self {
        Self {
            parts,
            cubes: parts * self.columns.div_ceil(self.lanes),
            ..self
        }
    }

    /// For kernels that add up this layout's parts.
    pub fn totals(&self) -> Self {
        let width = self.columns * self.vector;
        let vector = longest_vector(self.client(), DType::F32, width);
        let columns = width / vector;
        let lanes = columns.next_power_of_two().min(LANES_OF_TOTALS);
        Self {
            columns,
            vector,
            lanes,
            cubes: columns.div_ceil(lanes),
            ..*self
        }
    }

    pub fn client(&self) -> &'a Client {
        &self.beside.client
    }

    pub fn count(&self) -> CubeCount {
        cubes(self.client(), self.cubes)
    }

    pub fn grid(&self) -> GridLaunch {
        let plane = plane(self.client());
        GridLaunch::new(self.rows, self.columns, self.parts, self.lanes, plane)
    }

    /// The vectors that a lane takes of a row.
    pub fn steps(&self) -> usize {
        self.columns.div_ceil(self.lanes)
    }

    /// Room for `count` sums over each part.
    pub fn partial_sums(&self, count: usize) -> CubeTensor {
        let values = count * self.parts * self.columns * self.vector;
        empty(self.beside, Shape::new([values]), DType::F32)
    }

    pub fn add_parts(&self, partial: &CubeTensor, total: &CubeTensor) {
        let last = self.totals();
        let (client, count, grid) = (last.client(), last.count(), last.grid());
        let [partial, total] = [partial, total].map(arg);
        totals::total_parts::launch(client, count, cube(), last.vector, partial, total, grid);
    }

    pub fn add_parts_of_two(&self, partial: &CubeTensor, [first, second]: [&CubeTensor; 2]) {
        let last = self.totals();
        totals::total_parts_of_two::launch(
            last.client(),
            last.count(),
            cube(),
            last.vector,
            arg(partial),
            arg(first),
            arg(second),
            last.grid(),
        );
    }
}
