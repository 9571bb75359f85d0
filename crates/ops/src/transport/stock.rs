//! The sweep in Burn's operations: one wavefront of all directions and groups at a time.
//!
//! Each octant sees the cube turned so that it runs forwards. The state has a cell for each y and z,
//! which in the wavefront `d` is that at x = d − y − z.

use super::{GROUPS, OCTANTS, PER_OCTANT, Transport};
use burn::tensor::{DType, Int, Tensor};

fn turned(cube: Tensor<3>, octant: usize) -> Tensor<3> {
    (0..3)
        .filter(|axis| octant >> axis & 1 == 1)
        .fold(cube, |cube, axis| cube.flip([axis]))
}

pub(super) fn sweep(transport: &Transport, source: Tensor<3>) -> (Tensor<3>, Tensor<1>) {
    let (
        Transport {
            medium,
            shares,
            lit,
        },
        device,
    ) = (transport, source.device());
    let (size, rays) = (medium.size, PER_OCTANT * GROUPS);
    let [from_x, from_y, from_z, own] = [0, 1, 2, 3].map(|column| {
        let shares = shares.clone().narrow(2, column, 1).repeat_dim(2, GROUPS);
        shares.reshape([OCTANTS, 1, 1, rays])
    });
    let sources = Tensor::stack::<4>(
        (0..OCTANTS).map(|it| turned(source.clone(), it)).collect(),
        0,
    );
    let steps = Tensor::<1, Int>::arange(0..size as i64, &device);
    let [x, y, z] = [[1, size, 1, 1], [1, 1, size, 1], [1, 1, 1, size]]
        .map(|shape| steps.clone().reshape(shape));
    let (lags, shape) = (y + z, [OCTANTS, size, size, rays]);

    let outside = |shape| Tensor::<4>::full(shape, medium.ambient, (&device, DType::F32));
    let lit = [
        lit[0] / PER_OCTANT,
        lit[1],
        lit[2],
        lit[0] % PER_OCTANT * GROUPS,
    ]
    .map(|it| it..it + 1);
    let mut state = outside(shape).slice_fill(lit, medium.ambient + medium.pulse);
    let upwind = |state: &Tensor<4>, axis: usize| {
        let mut face = shape;
        face[axis] = 1;
        Tensor::cat(vec![outside(face), state.clone()], axis).narrow(axis, 0, size)
    };
    let (mut fronts, mut leakage) = (Vec::new(), Tensor::<1>::zeros([1], (&device, DType::F32)));
    for front in 0..3 * size as i64 - 2 {
        let at = lags.clone().neg() + front;
        let within = at.clone().clamp(0, size as i64 - 1);
        let is_idle = within.clone().not_equal(at).reshape([1, size, size, 1]);
        let emitted = sources
            .clone()
            .gather(1, within.expand([OCTANTS, 1, size, size]))
            .reshape([OCTANTS, size, size, 1]);
        let new = emitted * own.clone()
            + state.clone() * from_x.clone()
            + upwind(&state, 1) * from_y.clone()
            + upwind(&state, 2) * from_z.clone();
        state = new.mask_where(is_idle.clone().expand(shape), state);
        for (axis, share) in [(1, &from_y), (2, &from_z)] {
            let last = state.clone().narrow(axis, size - 1, 1);
            let is_idle = is_idle
                .clone()
                .narrow(axis, size - 1, 1)
                .expand(last.dims());
            leakage =
                leakage + (last.mask_fill(is_idle, 0.0) * (share.clone() / own.clone())).sum();
        }
        fronts.push(state.clone().sum_dim(3).reshape([OCTANTS, 1, size, size]));
    }
    // An idle cell keeps its value, so the state is now the last plane.
    let leakage = leakage + (state * (from_x / own)).sum_dim(3).sum();
    let fluxes = Tensor::cat(fronts, 1).gather(1, (x + lags).expand([OCTANTS, size, size, size]));
    let each = (0..OCTANTS).map(|it| turned(fluxes.clone().narrow(0, it, 1).squeeze_dim(0), it));
    (
        each.reduce(Tensor::add).expect("there are octants"),
        leakage,
    )
}
