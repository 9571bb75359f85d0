//! Launches the kernel until every merge can have been made.

use super::{
    Graph,
    kernel::{self, HEADER},
};
use crate::{
    gpu::{
        OnGpu,
        buffers::queue_buffers,
        kernels::wide::UNITS,
        launch::{arg, cube},
        layout::plane,
    },
    parameters,
};
use burn::tensor::{DType, Tensor};
use burnmark_core::Result;
use cubecl::CubeCount;

/// The loop iterations of one launch. A display's watchdog ends long kernels, and Mesa 22 long loops.
const ITERATIONS: usize = 40_000;

pub(super) fn merges(Graph { cells, ends }: Graph, budget: f64) -> Result<Vec<[u32; 2]>> {
    let (device, count, edges) = (cells.device(), cells.dims()[0] / 3, ends.dims()[0] / 2);
    let log = OnGpu::of(Tensor::<1>::zeros(
        [HEADER + 2 * count],
        (&device, DType::F32),
    ));
    let (outputs, budget) = (vec![log.spec()], budget.min(f32::MAX.into()) as f32);
    let inputs = vec![OnGpu::of(cells), OnGpu::of_ints(ends), log];
    // Nothing else holds these three, so the kernel may change them.
    let mut log = queue_buffers("merges", &device, inputs, outputs, move |mut buffers| {
        let client = &buffers[0].client;
        let rounds = (ITERATIONS / (edges / UNITS + 2 * UNITS / plane(client) + 2)).max(1);
        for done in (0..count - 1).step_by(rounds) {
            let [cells, ends, log] = [0, 1, 2].map(|it| arg(&buffers[it]));
            let rounds = rounds.min(count - 1 - done);
            kernel::merge_rounds::launch(
                client,
                CubeCount::new_single(),
                cube(),
                cells,
                ends,
                log,
                edges,
                rounds,
                budget,
                plane(client),
            );
        }
        buffers.split_off(2)
    });
    let log = parameters::read(log.swap_remove(0).into_tensor::<1>())?;
    let pairs = log[HEADER..].as_chunks().0.iter().take(log[0] as usize);
    Ok(pairs.map(|pair| pair.map(|it| it as u32)).collect())
}
