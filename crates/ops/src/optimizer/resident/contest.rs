//! Whether a model's update is ours or Burn's.

use super::{Resident, all_tensors, gradient_bindings};
use crate::{
    Implementation, Ops,
    arms::{Arm, Case, Standing},
    optimizer::{Optimizer, OptimizerConfig, Rule},
    parameters::Gradients,
};
use burn::{
    backend::DispatchTensor,
    module::{Module, Param},
    tensor::{DType, Distribution, Tensor},
};
use std::collections::BTreeMap;

const NAME: &str = "update";
/// A trial is on a sample of the model: this many tensors at most, of this many values.
const SAMPLE: [usize; 2] = [16, 1 << 20];
/// Large enough for an update to stand clear of the weights' rounding.
const RATE: f64 = 0.05;

impl Resident {
    /// Whether it is the arm for updating this model.
    pub fn suits(model: &impl Module, optimizer: &Optimizer, ops: &Ops) -> bool {
        if !ops.is_tuned_on_gpu() {
            return false;
        }
        let (tensors, config) = (all_tensors(model), optimizer.config);
        let values: usize = (tensors.iter().map(|it| it.1.spec().shape.num_elements())).sum();
        let rule = match config.rule {
            Rule::Sgd { .. } => 0,
            Rule::Adam { .. } => 1,
            Rule::Lamb { .. } => 2,
        };
        let case = Case {
            sizes: vec![tensors.len(), values],
            exact: vec![rule, config.clip_norm.is_some().into()],
            training: true,
        };
        let decide = || {
            if gradient_bindings(ops) == 0 {
                let reason = "a kernel on this device binds too few buffers".into();
                return Standing::untimed([Arm::Stock]).dropping([(Arm::Ours, reason)]);
            }
            let size = (values / tensors.len().max(1)).clamp(1, SAMPLE[1]);
            let shape = [2, size.next_power_of_two()];
            let (mut sample, mut rivals) = (None, BTreeMap::new());
            let mut run = |arm| {
                let sample = sample.get_or_insert_with(|| Sample::new(tensors.len(), shape, ops));
                let rival =
                    (rivals.entry(arm)).or_insert_with(|| Rival::new(arm, sample, config, ops));
                rival.update(sample)
            };
            ops.tried(NAME, &case, &[Arm::Ours], &mut run)
        };
        ops.chosen(NAME, &case, decide) == Arm::Ours
    }
}

struct Sample {
    weights: Vec<Tensor<2>>,
    gradients: Vec<Tensor<2>>,
    loss: Tensor<1>,
}

impl Sample {
    fn new(tensors: usize, shape: [usize; 2], ops: &Ops) -> Self {
        let device = (ops.device(), DType::F32);
        let random = |_| Tensor::random(shape, Distribution::Uniform(-1.0, 1.0), device);
        let [weights, gradients] =
            [0; 2].map(|_| (0..tensors.min(SAMPLE[0])).map(random).collect());
        Self {
            weights,
            gradients,
            loss: Tensor::zeros([1], device),
        }
    }
}

struct Rival {
    model: Vec<Param<Tensor<2>>>,
    optimizer: Optimizer,
    resident: Option<Resident>,
    stock: Ops,
    is_fresh: bool,
}

impl Rival {
    fn new(arm: Arm, sample: &Sample, config: OptimizerConfig, ops: &Ops) -> Self {
        let weights = sample.weights.iter().cloned();
        let mut model =
            Vec::from_iter(weights.map(|it| Param::initialized(Default::default(), it)));
        let (mut optimizer, mut resident) = (Optimizer::new(config), None);
        if arm == Arm::Ours {
            let moved = Resident::new(model, &mut optimizer, None, ops);
            (resident, model) = (Some(moved.0), moved.1);
        }
        Self {
            model,
            optimizer,
            resident,
            stock: Ops::new(ops.device(), Implementation::Stock, ops.precision()),
            is_fresh: true,
        }
    }

    /// The first update gives what it added to the weights. Later ones are only timed.
    fn update(&mut self, sample: &Sample) -> Vec<DispatchTensor> {
        let names = all_tensors(&self.model).into_iter().map(|it| it.0);
        let gradients = sample.gradients.iter().map(|it| it.clone().into_dispatch());
        let (gradients, optimizer) = (
            Gradients(names.zip(gradients).collect()),
            &mut self.optimizer,
        );
        match &mut self.resident {
            Some(resident) => resident.update(optimizer, gradients, sample.loss.clone(), RATE),
            None => {
                let model = std::mem::take(&mut self.model);
                self.model = optimizer.step(model, gradients, RATE, &self.stock);
            }
        }
        if !std::mem::take(&mut self.is_fresh) {
            return Vec::new();
        }
        let changes = self.model.iter().zip(&sample.weights);
        let changes = changes.map(|(after, before)| after.val() - before.clone());
        vec![Tensor::cat(changes.collect(), 0).into_dispatch()]
    }
}
