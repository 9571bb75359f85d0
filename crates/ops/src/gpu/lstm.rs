//! An LSTM's recurrence: for each step, one of Burn's products and one kernel.

use super::{
    OnGpu,
    kernels::lstm::{self as kernels, KEPT, StepLaunch},
    launch::{arg, cube, empty, floats, queue, reshaped},
    layout::one_each,
    linear::weight_gradient,
};
use crate::tape::{Tape, input};
use burn::{
    backend::ops::FloatTensorOps,
    tensor::{DType, Tensor},
};
use burn_cubecl::{CubeBackend, kernel::into_contiguous, tensor::CubeTensor};

#[derive(Clone, Copy)]
struct Sizes {
    sequences: usize,
    length: usize,
    width: usize,
}

impl Sizes {
    fn step(self, done: usize, is_backwards: bool) -> StepLaunch {
        let step = if is_backwards {
            self.length - 1 - done
        } else {
            done
        };
        StepLaunch::new(self.sequences, self.length, self.width, step, done)
    }
}

fn product(left: &CubeTensor, right: &CubeTensor) -> CubeTensor {
    into_contiguous(CubeBackend::float_matmul(left.clone(), right.clone()))
}

/// The outputs, with the last state below them. All is f32.
pub fn lstm(
    gates: Tensor<3>,
    weight: Tensor<2>,
    state: Tensor<2>,
    mask: Option<Tensor<2>>,
    is_reversed: bool,
) -> Tensor<2> {
    let tape = Tape::new([input(&gates), input(&weight), input(&state)]);
    let ([sequences, length, _], [_, width]) = (gates.dims(), weight.dims());
    let (sizes, wanted) = (
        Sizes {
            sequences,
            length,
            width,
        },
        tape.wanted(),
    );
    let all_real = || Tensor::ones([sequences, length], (&gates.device(), DType::F32));
    let mask = OnGpu::of(mask.unwrap_or_else(all_real));
    let [weight, state] = [weight, state].map(OnGpu::of);
    let (gates, is_training) = (OnGpu::of(gates), wanted.contains(&true));
    let (gradients, rows) = (
        [gates.spec(), state.spec()],
        if is_training { sequences * length } else { 1 },
    );
    let outputs = [
        [sequences * (length + 2), width],
        [rows, KEPT * width],
        [rows, width],
    ];
    let [output, kept, earlier_hidden] = queue(
        "lstm",
        [gates, weight.clone(), state, mask.clone()],
        outputs.map(floats),
        move |[gates, weight, state, mask], [output, kept, earlier_hidden]| {
            // Copied flat, since a copy of a matrix may have padded rows.
            let (client, state) = (
                &gates.client,
                reshaped(state, [2 * sequences * width]).copy(),
            );
            let (device, shape) = (state.device.clone(), [sequences, width].into());
            let hidden = CubeTensor::new_contiguous(
                client.clone(),
                device,
                shape,
                state.handle.clone(),
                DType::F32,
            );
            let factor = CubeBackend::float_swap_dims(weight.clone(), 0, 1);
            for done in 0..length {
                kernels::lstm_cell::launch(
                    client,
                    one_each(client, sequences * width),
                    cube(),
                    arg(gates),
                    arg(&product(&hidden, &factor)),
                    arg(mask),
                    arg(&state),
                    arg(output),
                    arg(kept),
                    arg(earlier_hidden),
                    sizes.step(done, is_reversed),
                    is_training,
                );
            }
        },
    );
    tape.finish(output, move |incoming| {
        let (inputs, [to_gates, to_state]) = ([kept, incoming, weight.clone(), mask], gradients);
        let outputs = [to_gates, to_state, floats([sequences, 4 * width])];
        let fill = move |inputs: &_, outputs: &_| backward(inputs, outputs, sizes, is_reversed);
        let [to_gates, bypass, slopes] = queue("lstm_backward", inputs, outputs, fill);
        let to_state = wanted[2].then(|| {
            let through = slopes.into_tensor::<2>().matmul(weight.into_tensor());
            let padded = Tensor::cat(vec![through.clone(), through.zeros_like()], 0);
            OnGpu::of(bypass.into_tensor() + padded)
        });
        let by_step = to_gates.clone().into_tensor::<3>().flatten(0, 1);
        [
            Some(to_gates),
            Some(weight_gradient(by_step, earlier_hidden.into_tensor())),
            to_state,
        ]
    })
}

fn backward(
    [kept, incoming, weight, mask]: &[CubeTensor; 4],
    [to_gates, to_state, slopes]: &[CubeTensor; 3],
    sizes: Sizes,
    is_reversed: bool,
) {
    let client = &kept.client;
    for done in 0..sizes.length {
        let recurrent = match done {
            0 => empty(kept, [1].into(), DType::F32),
            _ => product(slopes, weight),
        };
        kernels::lstm_cell_backward::launch(
            client,
            one_each(client, sizes.sequences * sizes.width),
            cube(),
            arg(kept),
            arg(incoming),
            arg(&recurrent),
            arg(mask),
            arg(to_state),
            arg(to_gates),
            arg(slopes),
            sizes.step(done, !is_reversed),
        );
    }
}
