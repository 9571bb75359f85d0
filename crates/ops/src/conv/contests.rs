//! The arms of a convolutional network's operators on a GPU.

use super::{BatchNorm, Maps};
use crate::{
    arms::{Arm, Case, Contest, Inputs},
    gpu::{conv::Conv, pool::LARGEST_WINDOW},
};
use burn::{
    module::{Param, ParamId, RunningState},
    tensor::{DType, Distribution, Tensor},
};
use burnmark_cpu::conv::Windows;

pub(crate) static CONV: Contest = Contest {
    operator: "conv",
    arms: &[Arm::Products, Arm::Ours, Arm::Cudnn, Arm::CublasLt],
    obstacle: |ops, arm, case| {
        let [filters, kernel, stride, _] = own_sizes(case);
        let windows = Windows::new(maps_shape(case), kernel, stride);
        Conv {
            arm,
            windows,
            filters,
        }
        .obstacle(ops)
    },
    call: |ops, case, inputs| {
        let (shape, [filters, kernel, stride, maps_wanted]) = (maps_shape(case), own_sizes(case));
        // The images need no gradient, whose time would mislead the choice for the first layer.
        let maps = match maps_wanted {
            0 => inputs.constant(|ops| {
                let values =
                    Tensor::random(shape, Distribution::Default, (ops.device(), DType::F32));
                ops.maps(values).into_tensor()
            }),
            _ => inputs.lowered(shape),
        };
        let filters = inputs.weights([filters, shape[3], kernel, kernel]);
        ops.conv(maps, filters, stride).into_dispatch()
    },
};

pub(crate) static NORM_RELU: Contest = Contest {
    operator: "norm_relu",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let (shape, [has_shortcut, has_relu]) = (maps_shape(case), own_sizes(case));
        let maps = inputs.lowered(shape);
        let shortcut = (has_shortcut == 1).then(|| inputs.lowered(shape));
        let output = ops.norm_relu(maps, &norm(shape[3], inputs), shortcut, has_relu == 1);
        output.into_dispatch()
    },
};

pub(crate) static MAX_POOL: Contest = Contest {
    operator: "max_pool",
    arms: &[Arm::Ours],
    obstacle: |_, _, case| {
        let [kernel, _] = own_sizes(case);
        (kernel > LARGEST_WINDOW).then(|| format!("its windows are at most {LARGEST_WINDOW} wide"))
    },
    call: |ops, case, inputs| {
        let (maps, [kernel, stride]) = (inputs.lowered(maps_shape(case)), own_sizes(case));
        ops.max_pool(Maps::of(maps), kernel, stride)
            .into_tensor()
            .into_dispatch()
    },
};

pub(crate) static MEAN_POOL: Contest = Contest {
    operator: "mean_pool",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let maps = Maps::of(inputs.lowered(maps_shape(case)));
        ops.global_average(maps).into_dispatch()
    },
};

/// A case's sizes are those of its maps. What is exact is their channels, and then [`own_sizes`].
fn maps_shape(case: &Case) -> [usize; 4] {
    let [images, height, width] = case.sizes();
    [images, height, width, case.exact[0]]
}

fn own_sizes<const N: usize>(case: &Case) -> [usize; N] {
    case.exact[1..]
        .try_into()
        .expect("the operator's own sizes")
}

fn norm(channels: usize, inputs: &mut Inputs) -> BatchNorm {
    let [weight, bias] =
        [0; 2].map(|_| Param::initialized(ParamId::new(), inputs.floats([channels])));
    let [running_mean, running_var] = [0.25, 0.5].map(|value| {
        RunningState::new(
            inputs.constant(|ops| Tensor::full([channels], value, (ops.device(), DType::F32))),
        )
    });
    BatchNorm {
        weight,
        bias,
        running_mean,
        running_var,
    }
}
