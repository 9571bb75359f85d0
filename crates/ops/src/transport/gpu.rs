//! Launches the kernel once for each wavefront.

use super::{GROUPS, OCTANTS, PER_OCTANT, Transport, kernel};
use crate::gpu::{
    OnGpu,
    launch::{arg, cube, cubes, floats, queue},
    layout::plane,
};
use burn::tensor::Tensor;

pub(super) fn sweep(transport: &Transport, source: Tensor<3>) -> (Tensor<3>, Tensor<1>) {
    let (medium, [direction, y, z]) = (transport.medium, transport.lit);
    let (size, rays) = (medium.size, PER_OCTANT * GROUPS);
    let lit =
        ((direction / PER_OCTANT * size + y) * size + z) * rays + direction % PER_OCTANT * GROUPS;
    let intensities = floats([OCTANTS * size * size * rays]);
    let [totals, ..] = queue(
        "sweep",
        [source, transport.shares.clone()].map(OnGpu::of),
        [
            floats([2, OCTANTS, size.pow(3)]),
            intensities.clone(),
            intensities,
        ],
        move |[source, shares], [totals, planes @ ..]| {
            let client = &source.client;
            for number in 0..3 * size - 2 {
                kernel::wavefront::launch(
                    client,
                    cubes(client, OCTANTS * size * size),
                    cube(),
                    arg(source),
                    arg(shares),
                    arg(&planes[number % 2]),
                    arg(&planes[1 - number % 2]),
                    arg(totals),
                    kernel::FrontLaunch::new(size, number, medium.ambient, medium.pulse, lit),
                    plane(client),
                );
            }
        },
    );
    let totals = totals.into_tensor::<3>().sum_dim(1);
    (
        totals.clone().narrow(0, 0, 1).reshape([size; 3]),
        totals.narrow(0, 1, 1).sum(),
    )
}
