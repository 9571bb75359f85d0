//! Merges neighbouring cells, the cheapest pair first. It is in f64 on `cpu`, and in f32 on a GPU.

#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub mod kernel;

use crate::{Ops, faults, parameters::device_failure, profile::note_wait};
use burn::tensor::{DType, FloatDType, Int, Tensor, TensorData};
use burnmark_core::Result;
pub use burnmark_cpu::merging::{Cell, owner};

/// Cells and their neighbours, on the device.
pub struct Graph {
    /// Each one's x, y and weight.
    cells: Tensor<1>,
    /// The two ends of each edge.
    ends: Tensor<1, Int>,
}

impl Graph {
    /// There is an edge at least.
    pub fn upload(cells: &[Cell], edges: &[[u32; 2]], ops: &Ops) -> Self {
        let values = TensorData::new(
            cells
                .iter()
                .flat_map(|it| [it.x, it.y, it.weight])
                .collect(),
            [3 * cells.len()],
        );
        let ends = TensorData::new(
            edges.as_flattened().iter().map(|&it| it as i32).collect(),
            [2 * edges.len()],
        );
        Self {
            cells: Tensor::from_data(
                values,
                (
                    ops.device(),
                    if ops.on_cpu() { DType::F64 } else { DType::F32 },
                ),
            ),
            ends: Tensor::from_data(ends, (ops.device(), DType::I32)),
        }
    }
}

impl Ops {
    /// The pairs that merge, in order, while their costs add up to at most `budget`. The lower index
    /// comes first, and names the merged cell. It waits for the device.
    pub fn merges(&self, graph: Graph, budget: f64) -> Result<Vec<[u32; 2]>> {
        let _op = self.operator("merges");
        if self.tuned_on_cpu("merges") {
            let values: Vec<f64> = graph.cells.try_into_vec_as().map_err(device_failure)?;
            let ends: Vec<u32> = graph.ends.try_into_vec_as().map_err(device_failure)?;
            let cells = values
                .as_chunks()
                .0
                .iter()
                .map(|&[x, y, weight]| Cell { x, y, weight });
            let mut pairs =
                burnmark_cpu::merging::merges(cells.collect(), ends.as_chunks().0, budget);
            faults::in_order(&mut pairs);
            return Ok(pairs);
        }
        #[cfg(feature = "gpu")]
        if self.tuned_on_gpu("merges") {
            return gpu::merges(graph, budget);
        }
        stock(graph, budget)
    }
}

/// Each round prices every pair of neighbours, and the host reads the cheapest.
fn stock(Graph { cells, mut ends }: Graph, mut budget: f64) -> Result<Vec<[u32; 2]>> {
    let (count, edges, mut pairs) = (cells.dims()[0] / 3, ends.dims()[0] / 2, Vec::new());
    let (mut cells, float) = (
        cells.clone().reshape([count, 3]),
        FloatDType::from(cells.dtype()),
    );
    while pairs.len() + 1 < count {
        let sides = [0, 1].map(|side| ends.clone().reshape([edges, 2]).narrow(1, side, 1));
        let [one, other] = sides
            .clone()
            .map(|side| cells.clone().select(0, side.squeeze_dim(1)));
        let [own, theirs] = [&one, &other].map(|it| it.clone().narrow(1, 2, 1));
        let (apart, weight) = (
            (other - one.clone()).narrow(1, 0, 2),
            own.clone() + theirs.clone(),
        );
        let costs = own * theirs.clone() / weight.clone() * apart.clone().square().sum_dim(1);
        let (cost, best) = costs
            .mask_fill(sides[0].clone().equal(sides[1].clone()), f32::MAX)
            .min_dim_with_indices(0);
        let best = best.reshape([1]);
        let [first, second] = sides.map(|side| side.select(0, best.clone()).cast(float));
        note_wait();
        let found: Vec<f64> = Tensor::cat(vec![cost, first, second], 0)
            .try_into_vec_as()
            .map_err(device_failure)?;
        budget -= found[0];
        let [kept, gone] = [found[1].min(found[2]), found[1].max(found[2])].map(|it| it as usize);
        if budget < 0.0 || kept == gone || gone >= count {
            break;
        }
        let [one, apart, theirs, weight] =
            [one, apart, theirs, weight].map(|it| it.select(0, best.clone()));
        let centroid = one.narrow(1, 0, 2) + apart * (theirs / weight.clone());
        cells = cells.slice_assign(
            [kept..kept + 1, 0..3],
            Tensor::cat(vec![centroid, weight], 1),
        );
        ends = ends
            .clone()
            .mask_fill(ends.equal_scalar(gone as i32), kept as i32);
        pairs.push([kept as u32, gone as u32]);
    }
    Ok(pairs)
}
