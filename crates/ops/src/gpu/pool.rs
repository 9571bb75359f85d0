//! Pooling of channels-last maps, in their type.

use super::{
    OnGpu,
    kernels::wide::{pool as kernels, windows::WindowsLaunch},
    launch::{arg, cube, element, queue},
    layout::{one_each, vector_size},
};
use crate::tape::{Tape, input};
use burn::{
    backend::fusion::custom::TensorSpec,
    tensor::{Shape, Tensor},
};
use burn_cubecl::tensor::CubeTensor;
use burnmark_cpu::conv::Windows;
use cubecl::CubeCount;

/// A winner's tap is kept in the type of the maps, and bf16 is exact up to 256.
pub const LARGEST_WINDOW: usize = 15;

/// A launch in which each unit writes one vector of a tensor.
pub(super) struct Vectors {
    pub size: usize,
    pub count: usize,
    pub cubes: CubeCount,
}

impl Vectors {
    /// No vector holds channels of two pixels.
    pub fn of(written: &CubeTensor, channels: usize) -> Self {
        let size = vector_size(written, channels);
        let count = written.meta.shape().num_elements() / size;
        Self {
            size,
            count,
            cubes: one_each(&written.client, count),
        }
    }

    pub fn windows(&self, it: Windows) -> WindowsLaunch {
        WindowsLaunch::new(
            it.height,
            it.width,
            it.channels / self.size,
            it.kernel,
            it.stride,
        )
    }
}

pub fn max_pool(maps: Tensor<4>, kernel: usize, stride: usize) -> Tensor<4> {
    let tape = Tape::new([input(&maps)]);
    let ([is_wanted], dtype) = (tape.wanted(), maps.dtype());
    let shape @ [images, _, _, channels] = maps.dims();
    let windows = Windows::new(shape, kernel, stride);
    let pooled = [images, windows.down(), windows.across(), channels];
    let winners = if is_wanted {
        pooled
    } else {
        [1, 1, 1, channels]
    };
    let spec = move |shape| TensorSpec::new(Shape::new(shape), dtype);
    let outputs = [pooled, winners].map(spec);
    let [output, winners] = queue(
        "max_pool",
        [OnGpu::of(maps)],
        outputs,
        move |[maps], [output, winners]| {
            let vectors = Vectors::of(output, channels);
            kernels::max_pool::launch(
                &maps.client,
                vectors.cubes.clone(),
                cube(),
                vectors.size,
                arg(maps),
                arg(output),
                arg(winners),
                vectors.windows(windows),
                vectors.count,
                is_wanted,
                element(maps),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let (inputs, outputs) = ([incoming, winners], [spec(shape)]);
        let outgoing = queue(
            "max_pool_backward",
            inputs,
            outputs,
            move |[incoming, winners], [outgoing]| {
                let vectors = Vectors::of(outgoing, channels);
                kernels::max_pool_backward::launch(
                    &outgoing.client,
                    vectors.cubes.clone(),
                    cube(),
                    vectors.size,
                    arg(incoming),
                    arg(winners),
                    arg(outgoing),
                    vectors.windows(windows),
                    vectors.count,
                    element(outgoing),
                );
            },
        );
        outgoing.map(Some)
    })
}

pub fn global_average(maps: Tensor<4>) -> Tensor<2> {
    let tape = Tape::new([input(&maps)]);
    let ([images, height, width, channels], dtype) = (maps.dims(), maps.dtype());
    let (maps, means) = (
        OnGpu::of(maps),
        TensorSpec::new(Shape::new([images, channels]), dtype),
    );
    let whole = maps.spec();
    let [output] = queue("mean_pool", [maps], [means], move |[maps], [output]| {
        let Vectors { size, count, cubes } = Vectors::of(output, channels);
        kernels::mean_pool::launch(
            &maps.client,
            cubes,
            cube(),
            size,
            arg(maps),
            arg(output),
            height * width,
            channels / size,
            count,
            element(maps),
        );
    });
    tape.finish(output, move |incoming| {
        let outgoing = queue(
            "mean_pool_backward",
            [incoming],
            [whole],
            move |[incoming], [outgoing]| {
                let Vectors { size, count, cubes } = Vectors::of(outgoing, channels);
                kernels::mean_pool_backward::launch(
                    &outgoing.client,
                    cubes,
                    cube(),
                    size,
                    arg(incoming),
                    arg(outgoing),
                    height * width,
                    channels / size,
                    count,
                    element(outgoing),
                );
            },
        );
        outgoing.map(Some)
    })
}
