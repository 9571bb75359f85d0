//! A sweep of radiation through a cube of cells, in every direction and group.

#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub mod kernel;
mod stock;

use crate::{Ops, faults, host::Values};
use burn::tensor::{DType, Tensor, TensorData};
pub use burnmark_cpu::transport::{DIRECTIONS, GROUPS, LIT_DIRECTION, Medium, Stencil};

/// Octants are numbered by the axes along which they run backwards: 1 for x, 2 for y and 4 for z.
const OCTANTS: usize = 8;
const PER_OCTANT: usize = DIRECTIONS / OCTANTS;

/// A medium, with what its sweeps need on the device.
pub struct Transport {
    medium: Medium,
    /// [octants, directions, 4]: the shares of x, y, z and the source.
    shares: Tensor<3>,
    /// Where the pulse comes in: its direction's place among those, and its y and z in the order of its sweep.
    lit: [usize; 3],
}

impl Transport {
    pub fn new(medium: Medium, ops: &Ops) -> Self {
        let mut order = Vec::from_iter(0..DIRECTIONS);
        order.sort_by_key(|&it| {
            medium
                .stencil(it)
                .is_backwards
                .iter()
                .rev()
                .fold(0, |bits, &bit| 2 * bits + usize::from(bit))
        });
        let stencils = order.iter().map(|&it| medium.stencil(it));
        let shares = stencils.flat_map(|it| {
            it.shares
                .into_iter()
                .chain([it.share])
                .map(|share| share as f32)
        });
        let shares = TensorData::new(shares.collect(), [OCTANTS, PER_OCTANT, 4]);
        let [_, y, z] = (medium.stencil(LIT_DIRECTION).is_backwards).map(|it| {
            if it {
                (medium.size - 1) / 2
            } else {
                medium.size / 2
            }
        });
        let place = order
            .iter()
            .position(|&it| it == LIT_DIRECTION)
            .expect("one of them");
        Self {
            medium,
            shares: Tensor::from_data(shares, (ops.device(), DType::F32)),
            lit: [place, y, z],
        }
    }
}

impl Ops {
    /// From each cell's source, [x, y, z], to its intensity summed over directions and groups, and
    /// all that leaves the cube.
    pub fn sweep(&self, transport: &Transport, source: Tensor<3>) -> (Tensor<3>, Tensor<1>) {
        let _op = self.operator("sweep");
        if self.tuned_on_cpu("sweep") {
            let (shape, (flux, leakage)) =
                (source.dims(), transport.medium.sweep(&Values::of(source)));
            let flux = faults::in_output(Values::new(flux, shape));
            return (
                flux.into_tensor(),
                Values::new(vec![leakage as f32], [1]).into_tensor(),
            );
        }
        #[cfg(feature = "gpu")]
        if self.tuned_on_gpu("sweep") {
            return gpu::sweep(transport, source);
        }
        stock::sweep(transport, source)
    }
}
