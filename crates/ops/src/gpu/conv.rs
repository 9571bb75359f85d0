//! Convolutions of channels-last maps, in their type. The filters' gradient is in f32.
//!
//! - `Products` unfolds the windows into rows, and leaves all arithmetic to Burn's product.
//! - `Ours` does so for the gradient of the filters, and for that of strided maps. The rest goes to
//!   Burn's convolutions, which write no rows.
//! - `Cudnn` has all three passes, and `CublasLt` those that are plain products.

use super::{
    OnGpu,
    buffers::queue_buffers,
    cublas_lt,
    kernels::wide::conv as kernels,
    launch::{arg, cube, element, empty, floats, queue, queue_many, require_indexable, reshaped},
    layout::one_each,
    libraries::{self, Call, float},
    linear::slice_count,
    pool::Vectors,
};
use crate::{
    Ops,
    arms::Arm,
    runtime,
    tape::{Tape, input},
};
use burn::{
    backend::fusion::custom::TensorSpec,
    tensor::{DType, Device, Shape, Tensor, ops::ConvOptions},
};
use burn_cubecl::{
    kernel::{
        cast,
        conv::{conv_data_backward, conv_forward_nhwc},
        matmul::matmul,
    },
    ops::{permute, permute_nchw_to_nhwc, permute_nhwc_to_nchw},
    tensor::CubeTensor,
};
use burnmark_core::nvidia::libraries::{Convolution, Pass, Task};
use burnmark_cpu::conv::Windows;

/// Tensor cores load rows in runs of this many values, which the 147 of a first layer are not.
const ROW_RUN: usize = 8;

/// One convolution, and the arm that computes it.
#[derive(Clone, Copy)]
pub struct Conv {
    pub arm: Arm,
    pub windows: Windows,
    pub filters: usize,
}

/// The images in the run's precision. Burn's cast would pad each pixel's three values to 16 bytes.
pub fn lowered_images(ops: &Ops, images: Tensor<4>) -> Tensor<4> {
    fn flat_cast(device: &Device, tensor: OnGpu, dtype: DType) -> OnGpu {
        let shape = tensor.spec().shape;
        let spec = TensorSpec::new(shape.clone(), dtype);
        let make = move |read: Vec<CubeTensor>| {
            let flat = reshaped(&read[0], [shape.num_elements()]);
            vec![reshaped(&cast(flat, dtype), shape.clone())]
        };
        queue_buffers("cast", device, vec![tensor], vec![spec], make).remove(0)
    }
    let (from, to, device) = (
        images.dtype(),
        ops.precision().dtype(),
        ops.device().clone(),
    );
    if from == to {
        return images;
    }
    let tape = Tape::new([input(&images)]);
    let lowered = flat_cast(&device, OnGpu::of(images), to);
    tape.finish(lowered, move |gradient| {
        [Some(flat_cast(&device, gradient, from))]
    })
}

impl Conv {
    /// Why the arm cannot take this convolution.
    pub fn obstacle(self, ops: &Ops) -> Option<String> {
        let unfolded = self.windows.count() * self.pitch();
        let largest_buffer = runtime::client(ops.device())?
            .properties()
            .memory
            .max_page_size;
        let fits = unfolded <= u32::MAX as usize
            && (unfolded * ops.precision().dtype().size()) as u64 <= largest_buffer;
        let reason = match self.arm {
            Arm::CublasLt if !self.is_plain_product() => {
                "it takes only 1x1 filters without a stride"
            }
            Arm::Ours if self.is_plain_product() => "it would repeat `products`",
            Arm::Products | Arm::Ours if !fits => "the unfolded maps do not fit in one buffer",
            arm => return libraries::obstacle(ops, arm),
        };
        Some(reason.into())
    }

    /// The filters are f32, as [filters, channels, kernel, kernel].
    pub fn apply(self, ops: &Ops, maps: Tensor<4>, filters: Tensor<4>) -> Tensor<4> {
        let tape = Tape::new([input(&maps), input(&filters)]);
        let ([maps_wanted, _], device) = (tape.wanted(), ops.device().clone());
        let (maps, filters) = (OnGpu::of(maps), OnGpu::of(ops.lowered_weight(&filters)));
        if self.arm == Arm::CublasLt {
            let output = cublas_lt::dense(maps.clone(), filters.clone(), None);
            return tape.finish(output, move |gradient| {
                cublas_lt::dense_backward([gradient, maps, filters], maps_wanted)
            });
        }
        let filters = self.arranged(filters);
        let output = self.forward(&device, [maps.clone(), filters.clone()]);
        tape.finish(output, move |gradient| {
            let inputs = [maps, filters, gradient];
            match self.arm {
                Arm::Cudnn => self.backward_by_cudnn(inputs, maps_wanted),
                _ => [
                    maps_wanted.then(|| self.maps_gradient(&device, inputs.clone())),
                    Some(self.filters_gradient(inputs)),
                ],
            }
        })
    }

    fn is_plain_product(self) -> bool {
        (self.windows.kernel, self.windows.stride) == (1, 1)
    }

    fn taps(self) -> usize {
        self.windows.kernel.pow(2)
    }

    /// The length of a row of unfolded maps or arranged filters. Whole convolutions take no padded rows.
    fn pitch(self) -> usize {
        let length = self.taps() * self.windows.channels;
        match self.arm == Arm::Products && self.taps() > 1 {
            true => length.next_multiple_of(ROW_RUN),
            false => length,
        }
    }

    fn maps_shape(self) -> [usize; 4] {
        let it = self.windows;
        [it.images, it.height, it.width, it.channels]
    }

    fn output_shape(self) -> [usize; 4] {
        let it = self.windows;
        [it.images, it.down(), it.across(), self.filters]
    }

    fn options(self) -> ConvOptions<2> {
        let Windows { kernel, stride, .. } = self.windows;
        ConvOptions::new([stride; 2], [kernel / 2; 2], [1; 2], 1)
    }

    /// Arranged filters, for Burn's convolutions.
    fn channels_last(self, filters: &CubeTensor) -> CubeTensor {
        let Windows {
            kernel, channels, ..
        } = self.windows;
        reshaped(filters, [self.filters, kernel, kernel, channels])
    }

    /// The filters, with a row for each.
    fn arranged(self, filters: OnGpu) -> OnGpu {
        if self.taps() == 1 {
            return filters;
        }
        let rows = TensorSpec::new(
            Shape::new([self.filters, self.pitch()]),
            filters.spec().dtype,
        );
        let [rows] = queue(
            "arrange_filters",
            [filters],
            [rows],
            move |[filters], [rows]| {
                let (client, count) = (&rows.client, self.filters * self.pitch());
                kernels::arrange_filters::launch(
                    client,
                    one_each(client, count),
                    cube(),
                    arg(filters),
                    arg(rows),
                    self.windows.channels,
                    self.taps(),
                    self.pitch(),
                    count,
                    element(rows),
                );
            },
        );
        rows
    }

    /// Adds up slices of the gradient of the arranged filters, into the model's order.
    fn restore(self, slices: &CubeTensor, filters: &CubeTensor) {
        let (client, count) = (&slices.client, self.filters * self.pitch());
        kernels::restore_filters::launch(
            client,
            one_each(client, count),
            cube(),
            arg(slices),
            arg(filters),
            self.windows.channels,
            self.taps(),
            self.pitch(),
            count,
            slices.meta.shape().num_elements() / count,
            element(slices),
        );
    }

    fn filters_spec(self) -> TensorSpec {
        let Windows {
            kernel, channels, ..
        } = self.windows;
        floats([self.filters, channels, kernel, kernel])
    }

    /// A matrix with a row for each window.
    fn unfolded(self, maps: &CubeTensor) -> CubeTensor {
        let shape = [self.windows.count(), self.pitch()];
        if self.is_plain_product() {
            return reshaped(maps, shape);
        }
        require_indexable(shape.iter().product());
        let rows = empty(maps, shape.into(), maps.dtype);
        let vectors = Vectors::of(&rows, self.windows.channels);
        kernels::unfold::launch(
            &maps.client,
            vectors.cubes.clone(),
            cube(),
            vectors.size,
            arg(maps),
            arg(&rows),
            vectors.windows(self.windows),
            self.pitch() / vectors.size,
            vectors.count,
            element(maps),
        );
        rows
    }

    fn forward(self, device: &Device, inputs: [OnGpu; 2]) -> OnGpu {
        let output = TensorSpec::new(self.output_shape().into(), inputs[0].spec().dtype);
        require_indexable(output.shape.num_elements());
        let make = move |read: Vec<CubeTensor>| {
            let (maps, filters) = (&read[0], &read[1]);
            vec![match self.arm {
                Arm::Cudnn => {
                    let output = empty(maps, self.output_shape().into(), maps.dtype);
                    libraries::run(&[self.call(Pass::Output, [maps, filters, &output])]);
                    output
                }
                Arm::Ours => {
                    let filters = self.channels_last(filters);
                    conv_forward_nhwc(
                        maps.clone(),
                        filters,
                        None,
                        self.options(),
                        Default::default(),
                    )
                    .expect("Burn has a convolution for any shape")
                }
                _ => {
                    let filters = permute(reshaped(filters, [self.filters, self.pitch()]), &[1, 0]);
                    reshaped(&product(self.unfolded(maps), filters), self.output_shape())
                }
            }]
        };
        queue_buffers("conv", device, inputs.into(), vec![output], make).remove(0)
    }

    fn maps_gradient(self, device: &Device, [maps, filters, gradient]: [OnGpu; 3]) -> OnGpu {
        let make = move |read: Vec<CubeTensor>| {
            let (filters, gradient) = (&read[0], &read[1]);
            if self.arm == Arm::Ours && self.windows.stride == 1 {
                // Burn's gradients take and give channels first, but keep them last in memory.
                let [gradient, filters] =
                    [gradient.clone(), self.channels_last(filters)].map(permute_nhwc_to_nchw);
                let [images, height, width, channels] = self.maps_shape();
                let shape = Shape::new([images, channels, height, width]);
                let maps = conv_data_backward(
                    gradient,
                    filters,
                    shape,
                    self.options(),
                    Default::default(),
                );
                return vec![permute_nchw_to_nhwc(
                    maps.expect("Burn has a gradient for any shape"),
                )];
            }
            let rows = product(
                reshaped(gradient, [self.windows.count(), self.filters]),
                reshaped(filters, [self.filters, self.pitch()]),
            );
            vec![self.folded(&rows)]
        };
        let (inputs, outputs) = (vec![filters, gradient], vec![maps.spec()]);
        queue_buffers("conv_backward_maps", device, inputs, outputs, make).remove(0)
    }

    /// The gradient of [`Conv::unfolded`].
    fn folded(self, rows: &CubeTensor) -> CubeTensor {
        if self.is_plain_product() {
            return reshaped(rows, self.maps_shape());
        }
        let maps = empty(rows, self.maps_shape().into(), rows.dtype);
        let vectors = Vectors::of(&maps, self.windows.channels);
        kernels::fold::launch(
            &rows.client,
            vectors.cubes.clone(),
            cube(),
            vectors.size,
            arg(rows),
            arg(&maps),
            vectors.windows(self.windows),
            self.pitch() / vectors.size,
            vectors.count,
            element(rows),
        );
        maps
    }

    /// The maps are unfolded again, since keeping the rows would take half as much memory again.
    fn filters_gradient(self, [maps, _, gradient]: [OnGpu; 3]) -> OnGpu {
        let padded = Self {
            arm: Arm::Products,
            ..self
        };
        let (inputs, outputs) = ([maps, gradient], [self.filters_spec()]);
        let [to_filters] = queue(
            "conv_backward_filters",
            inputs,
            outputs,
            move |[maps, gradient], [to_filters]| {
                let (rows, pitch) = (padded.windows.count(), padded.pitch());
                let count = slice_count(rows, [padded.filters, pitch]);
                let gradient = reshaped(gradient, [count, rows / count, padded.filters]);
                let unfolded = reshaped(&padded.unfolded(maps), [count, rows / count, pitch]);
                padded.restore(
                    &product(permute(gradient, &[0, 2, 1]), unfolded),
                    to_filters,
                );
            },
        );
        to_filters
    }

    fn call(self, pass: Pass, tensors: [&CubeTensor; 3]) -> Call<'_> {
        let convolution = Convolution {
            maps: self.maps_shape(),
            filters: self.filters,
            kernel: self.windows.kernel,
            stride: self.windows.stride,
            float: float(tensors[0].dtype),
        };
        assert!(tensors.iter().all(|it| it.dtype == tensors[0].dtype));
        (Task::Convolution(convolution, pass), tensors.into())
    }

    fn backward_by_cudnn(self, inputs: [OnGpu; 3], maps_wanted: bool) -> [Option<OnGpu>; 2] {
        let specs = [self.filters_spec()]
            .into_iter()
            .chain(maps_wanted.then(|| inputs[0].spec()));
        let fill = move |read: &[CubeTensor], written: &[CubeTensor]| {
            let (maps, filters, gradient) = (&read[0], &read[1], &read[2]);
            let arranged = empty(filters, filters.meta.shape().clone(), filters.dtype);
            let mut calls = vec![self.call(Pass::FiltersGradient, [maps, &arranged, gradient])];
            calls.extend(
                (written.get(1))
                    .map(|to_maps| self.call(Pass::MapsGradient, [to_maps, filters, gradient])),
            );
            libraries::run(&calls);
            self.restore(&arranged, &written[0]);
        };
        let specs = specs.collect();
        let mut written =
            queue_many("cudnn_backward", inputs.into(), specs, Box::new(fill)).into_iter();
        let to_filters = written.next();
        [written.next(), to_filters]
    }
}

/// Burn's product, into rows that are not padded.
fn product(left: CubeTensor, right: CubeTensor) -> CubeTensor {
    let (mut shape, last) = (left.meta.shape().clone(), left.meta.num_dims() - 1);
    shape[last] = right.meta.shape()[last];
    let (output, dtype) = (empty(&left, shape, left.dtype), left.dtype);
    matmul(left, right, Some(output), Default::default(), dtype)
        .expect("Burn has a product for any shape")
}
