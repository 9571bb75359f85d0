//! Weights that several models share the shape of, and their initial values.
//!
//! Those are drawn on the host, so that every backend starts alike.

use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData},
};
use burnmark_core::random::{Generator, Seed};
use burnmark_ops::{Lookup, LstmOptions, Ops};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

/// Fixed, so that the values do not depend on the number of threads.
const VALUES_PER_STREAM: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub enum Init {
    Constant(f32),
    /// Within ± this bound.
    Uniform(f32),
    /// With this standard deviation.
    Normal(f32),
    /// As `Normal`, drawn again beyond two deviations.
    TruncatedNormal(f32),
}

impl Init {
    pub fn parameter<const D: usize>(
        self,
        shape: [usize; D],
        seed: Seed,
        device: &Device,
    ) -> Param<Tensor<D>> {
        let mut values = vec![0.0; shape.iter().product()];
        let streams = values.par_chunks_mut(VALUES_PER_STREAM).enumerate();
        streams.for_each(|(index, values)| {
            let mut generator = seed.at(index as u64).generator();
            values.fill_with(|| self.draw(&mut generator));
        });
        Param::from_tensor(Tensor::from_data(
            TensorData::new(values, shape),
            (device, DType::F32),
        ))
    }

    fn draw(self, generator: &mut Generator) -> f32 {
        match self {
            Self::Constant(value) => value,
            Self::Uniform(bound) => bound * (2.0 * generator.random::<f32>() - 1.0),
            Self::Normal(deviation) => deviation * generator.sample::<f32, _>(StandardNormal),
            Self::TruncatedNormal(deviation) => loop {
                let value: f32 = generator.sample(StandardNormal);
                if value.abs() <= 2.0 {
                    break deviation * value;
                }
            },
        }
    }
}

#[derive(Module, Debug)]
pub struct Linear {
    /// [outputs, inputs].
    pub weight: Param<Tensor<2>>,
    pub bias: Param<Tensor<1>>,
}

impl Linear {
    /// `init` is for the weight, then the bias.
    pub fn new(
        [inputs, outputs]: [usize; 2],
        init: [Init; 2],
        seed: Seed,
        device: &Device,
    ) -> Self {
        Self {
            weight: init[0].parameter([outputs, inputs], seed.named("weight"), device),
            bias: init[1].parameter([outputs], seed.named("bias"), device),
        }
    }

    /// With PyTorch's initial values.
    pub fn usual(shape: [usize; 2], seed: Seed, device: &Device) -> Self {
        Self::new(
            shape,
            [Init::Uniform((shape[0] as f32).sqrt().recip()); 2],
            seed,
            device,
        )
    }

    pub fn forward<const D: usize>(&self, ops: &Ops, x: Tensor<D>) -> Tensor<D> {
        ops.linear(x, self.weight.val(), Some(self.bias.val()))
    }
}

#[derive(Module, Debug)]
pub struct Embedding {
    /// [rows, width].
    pub weight: Param<Tensor<2>>,
}

impl Embedding {
    pub fn new(shape: [usize; 2], init: Init, seed: Seed, device: &Device) -> Self {
        Self {
            weight: init.parameter(shape, seed, device),
        }
    }

    pub fn at(&self, ids: &Tensor<1, Int>) -> Lookup {
        Lookup {
            table: self.weight.val(),
            ids: ids.clone(),
        }
    }
}

#[derive(Module, Debug)]
pub struct LayerNorm {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
}

impl LayerNorm {
    pub fn new(width: usize, device: &Device) -> Self {
        let [weight, bias] =
            [1.0, 0.0].map(|it| Init::Constant(it).parameter([width], Seed::new(0), device));
        Self { weight, bias }
    }

    pub fn parameters(&self) -> [Tensor<1>; 2] {
        [self.weight.val(), self.bias.val()]
    }
}

/// One layer in one direction, with the names of PyTorch's `LSTM`.
#[derive(Module, Debug)]
pub struct Lstm {
    weight_ih_l0: Param<Tensor<2>>,
    weight_hh_l0: Param<Tensor<2>>,
    bias_ih_l0: Param<Tensor<1>>,
    bias_hh_l0: Param<Tensor<1>>,
}

impl Lstm {
    pub fn new([inputs, width]: [usize; 2], init: Init, seed: Seed, device: &Device) -> Self {
        Self {
            weight_ih_l0: init.parameter([4 * width, inputs], seed.at(0), device),
            weight_hh_l0: init.parameter([4 * width, width], seed.at(1), device),
            bias_ih_l0: init.parameter([4 * width], seed.at(2), device),
            bias_hh_l0: init.parameter([4 * width], seed.at(3), device),
        }
    }

    /// From [sequences, length, inputs] to each step's output and the last state.
    pub fn forward(&self, ops: &Ops, x: Tensor<3>, options: LstmOptions) -> (Tensor<3>, Tensor<2>) {
        let bias = self.bias_ih_l0.val() + self.bias_hh_l0.val();
        let gates = ops.linear(x, self.weight_ih_l0.val(), Some(bias));
        ops.lstm(gates, self.weight_hh_l0.val(), options)
    }
}
