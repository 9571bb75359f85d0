//! The value that picks each operator's arm and precision.

#[cfg(feature = "gpu")]
use crate::{
    arms::Tuner,
    gpu::{self, Keys, copies::Copies},
};
use crate::{
    dropout::times_mask,
    int8::{Observer, Quantized},
    packing::PackedWeights,
};
use burn::{
    backend::DispatchDevice,
    tensor::{DType, Device, Tensor},
};
use burnmark_core::{random::Seed, record::TunedOperator};
use burnmark_cpu::dropout::Mask;
use serde::Serialize;
use std::{
    cell::Cell,
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Implementation {
    Tuned,
    Stock,
}

/// The type that products run in. Weights, norms, softmax and the loss stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

impl Implementation {
    pub const ALL: [Self; 2] = [Self::Tuned, Self::Stock];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tuned => "tuned",
            Self::Stock => "stock",
        }
    }
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }
}

/// The operators of one run. Dropout is off until [`Ops::with_dropout`].
#[derive(Clone, Debug)]
pub struct Ops {
    device: Device,
    implementation: Implementation,
    precision: Precision,
    dropout: Option<Seed>,
    masks_drawn: Cell<u64>,
    /// Whether stock arms drop by the tuned arms' masks, in place of Burn's.
    pub(crate) borrows_masks: bool,
    /// Those of `dropout`, in a tuned run on a GPU.
    #[cfg(feature = "gpu")]
    keys: Option<Keys>,
    pub(crate) packed: Option<Arc<PackedWeights>>,
    /// Present while int8 is calibrated.
    pub(crate) observer: Option<Arc<Observer>>,
    pub(crate) quantized: Option<Arc<Quantized>>,
    /// The tuned operators that ran. Clones share it.
    swapped: Arc<Mutex<BTreeSet<&'static str>>>,
    #[cfg(feature = "gpu")]
    pub(crate) tuner: Arc<Tuner>,
    #[cfg(feature = "gpu")]
    pub(crate) copies: Arc<Copies>,
}

impl Ops {
    pub fn new(device: &Device, implementation: Implementation, precision: Precision) -> Self {
        Self {
            device: device.clone().without_autodiff(),
            implementation,
            precision,
            dropout: None,
            masks_drawn: Cell::new(0),
            borrows_masks: false,
            #[cfg(feature = "gpu")]
            keys: None,
            packed: None,
            observer: None,
            quantized: None,
            swapped: Arc::default(),
            #[cfg(feature = "gpu")]
            tuner: Arc::default(),
            #[cfg(feature = "gpu")]
            copies: Arc::default(),
        }
    }

    /// Operators on the arms that these have chosen, whose use stays out of the record.
    #[doc(hidden)]
    #[must_use]
    pub fn for_check(&self) -> Self {
        let ops = self.with_own_record();
        #[cfg(feature = "gpu")]
        let ops = ops.with_tuner(self.follower());
        ops
    }

    pub(crate) fn with_own_record(&self) -> Self {
        Self::new(&self.device, self.implementation, self.precision)
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn with_tuner(self, tuner: Tuner) -> Self {
        let tuner = Arc::new(tuner);
        Self { tuner, ..self }
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn with_copies(&self, copies: Arc<Copies>) -> Self {
        Self {
            copies,
            ..self.clone()
        }
    }

    /// `cpu`, `stock` and f32: what every other choice is checked against.
    pub fn reference() -> Self {
        Self::new(&Device::flex(), Implementation::Stock, Precision::F32)
    }

    pub fn is_reference(&self) -> bool {
        self.on_cpu()
            && (self.implementation, self.precision) == (Implementation::Stock, Precision::F32)
    }

    /// The operators for one training pass, whose masks are a function of `seed`.
    #[must_use]
    pub fn with_dropout(&self, seed: Seed) -> Self {
        // The stock arm draws from the backend's global generator, whose state cannot be saved.
        self.device.seed(seed.bits());
        Self {
            dropout: Some(seed),
            masks_drawn: Cell::new(0),
            #[cfg(feature = "gpu")]
            keys: (self.implementation == Implementation::Tuned && !self.on_cpu())
                .then(|| Keys::new(&self.device, seed)),
            ..self.clone()
        }
    }

    /// The same, where either implementation drops the same elements on `cpu`. It is for checks.
    #[doc(hidden)]
    #[must_use]
    pub fn with_tuned_masks(&self, seed: Seed) -> Self {
        Self {
            borrows_masks: true,
            ..self.with_dropout(seed)
        }
    }

    /// The same for a tuned pass on a GPU, whose masks follow whatever `keys` hold when it runs.
    #[cfg(feature = "gpu")]
    #[doc(hidden)]
    #[must_use]
    pub fn with_keys(&self, keys: &Keys) -> Self {
        let mut ops = self.with_dropout(keys.seed());
        ops.keys = ops.keys.map(|_| keys.clone());
        ops
    }

    /// The operators for a frozen model inside a training pass.
    #[must_use]
    pub fn without_dropout(&self) -> Self {
        Self {
            dropout: None,
            #[cfg(feature = "gpu")]
            keys: None,
            ..self.clone()
        }
    }

    /// The device, without autodiff.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn implementation(&self) -> Implementation {
        self.implementation
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn on_cpu(&self) -> bool {
        matches!(self.device.as_dispatch(), DispatchDevice::Flex(_))
    }

    pub fn tuned_operators(&self) -> Vec<TunedOperator> {
        let swapped = self.swapped.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = |name: &&str| TunedOperator {
            name: name.to_string(),
            ..TunedOperator::default()
        };
        let entries = swapped.iter().map(entry);
        #[cfg(feature = "gpu")]
        let entries = entries.chain(self.tuner.entries());
        entries.collect()
    }

    /// Casts to the precision that products run in.
    pub fn lowered<const D: usize>(&self, tensor: Tensor<D>) -> Tensor<D> {
        tensor.cast(self.precision.dtype())
    }

    pub(crate) fn is_tuned_on_gpu(&self) -> bool {
        !self.on_cpu() && self.implementation == Implementation::Tuned
    }

    /// Whether `operator` takes its arm for f32 activations on `cpu`.
    pub(crate) fn tuned_on_cpu(&self, operator: &'static str) -> bool {
        self.on_cpu() && self.precision == Precision::F32 && self.swap_in(operator)
    }

    /// Whether `operator` takes its arm for GPUs.
    #[cfg(feature = "gpu")]
    pub(crate) fn tuned_on_gpu(&self, operator: &'static str) -> bool {
        !self.on_cpu() && self.swap_in(operator)
    }

    /// Whether this is the tuned implementation; if so, notes that `operator` ran.
    pub(crate) fn swap_in(&self, operator: &'static str) -> bool {
        let tuned = self.implementation == Implementation::Tuned;
        if tuned {
            let mut swapped = self.swapped.lock().unwrap_or_else(PoisonError::into_inner);
            swapped.insert(operator);
            crate::faults::enter(operator);
        }
        tuned
    }

    /// A fresh mask for a tuned arm on `cpu`, or none where dropout is off.
    pub(crate) fn next_mask(&self, probability: f64) -> Option<Mask> {
        let seed = self.dropout.filter(|_| probability > 0.0)?;
        let index = self.masks_drawn.replace(self.masks_drawn.get() + 1);
        Some(Mask::new(probability, seed.at(index).bits()))
    }

    /// The same mask for a GPU's arms.
    #[cfg(feature = "gpu")]
    pub(crate) fn next_gpu_mask(&self, probability: f64) -> Option<gpu::Mask> {
        let keys = self.keys.as_ref().filter(|_| probability > 0.0)?;
        let index = self.masks_drawn.replace(self.masks_drawn.get() + 1);
        Some(keys.mask(index as usize, probability))
    }

    /// Dropout for stock arms. It is Burn's, except in a tuned run on a GPU: there the arms must
    /// agree on their masks, and a recorded step must draw new ones.
    pub(crate) fn stock_dropout<const D: usize>(
        &self,
        input: Tensor<D>,
        probability: f64,
    ) -> Tensor<D> {
        #[cfg(feature = "gpu")]
        if let Some(mask) = self.next_gpu_mask(probability) {
            self.swap_in("dropout");
            return gpu::dropout::dropout(input, mask);
        }
        match self.dropout {
            Some(_) if self.borrows_masks => times_mask(input, self.next_mask(probability)),
            Some(_) => burn::nn::DropoutConfig::new(probability)
                .init()
                .forward(input),
            None => input,
        }
    }
}
