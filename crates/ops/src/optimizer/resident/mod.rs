//! Training state that stays in a few fixed buffers on a GPU, and is updated there in place.

mod contest;
mod launches;
mod layout;

use super::Optimizer;
use crate::{
    Ops, Precision,
    gpu::{
        OnGpu,
        buffers::{drain, part, queue_buffers, view, zeros},
        copies::{Arena, Copies, Source, id_of},
        kernels::wide::update::{APPLIED, LOSSES, NUMBER, SCALE, SINCE_OVERFLOW, STATE},
        require_indexable,
    },
    parameters::{self, Gradients, Replace, Visit},
    runtime,
    tape::Carrier,
};
use burn::{
    backend::DispatchTensor,
    module::Module,
    tensor::{Bytes, DType, Shape, Tensor},
};
use burn_cubecl::tensor::CubeTensor;
use burnmark_core::Result;
use launches::{Given, Launches, Store};
use layout::Place;
use std::{collections::BTreeMap, sync::Arc};

/// What a kernel binds besides its gradients.
const OTHER_BINDINGS: usize = 8;
/// CUDA passes a launch's pointers and lengths in 4 KiB.
const MOST_GRADIENTS: usize = 128;

/// The loss scale of f16.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub factor: f32,
    pub updates_since_overflow: u32,
}

/// Tensors that a forward pass has replaced, such as running statistics, by name.
pub type Replaced = BTreeMap<String, DispatchTensor>;

/// Every clone of its model changes with each update.
pub struct Resident {
    ops: Ops,
    stores: Arc<[Store]>,
    /// With the tensor that the model holds.
    places: BTreeMap<String, (Place, OnGpu)>,
    launches: BTreeMap<Vec<String>, Arc<Launches>>,
    /// The weights of the last update.
    shown: Vec<String>,
    bindings: usize,
    state: CubeTensor,
    /// The state's first value, where the loss is scaled.
    scale: Option<OnGpu>,
    is_carried: bool,
    decay_vectors: bool,
}

impl Resident {
    /// Moves a model's tensors and its optimizer's state in. With a `scale`, gradients are taken to
    /// be multiplied by [`Self::scale`], and an update whose gradients overflow is skipped.
    pub fn new<M: Module>(
        model: M,
        optimizer: &mut Optimizer,
        scale: Option<Scale>,
        ops: &Ops,
    ) -> (Self, M) {
        let (device, tensors) = (ops.device(), all_tensors(&model));
        let client = runtime::client(device).expect("a GPU");
        let limit = (client.properties().memory.max_page_size / 4).min(u32::MAX.into());
        let shapes = (tensors.iter()).map(|(name, tensor)| (name.clone(), tensor.spec().shape));
        let (places, lengths) = layout::places(shapes.collect(), limit as usize);
        let (precision, slots) = (ops.precision(), optimizer.config.rule.slots());
        let store = |length: usize| {
            require_indexable(length);
            let weights = zeros(device, length, DType::F32);
            let halves =
                (precision != Precision::F32).then(|| zeros(device, length, precision.dtype()));
            Store {
                arena: Arc::new(Arena { weights, halves }),
                slots: (slots.iter().map(|_| zeros(device, length, DType::F32))).collect(),
            }
        };
        let stores: Arc<[Store]> = lengths.into_iter().map(store).collect();
        let with_view = |(name, place): (String, Place)| {
            let weight = part(
                &stores[place.arena].arena.weights,
                place.first,
                place.shape.clone(),
            );
            (name, (place, view(device, weight)))
        };
        let places = BTreeMap::from_iter(places.into_iter().map(with_view));
        let source = |(place, weight): &(Place, OnGpu)| {
            let source = Source::Placed(stores[place.arena].arena.clone(), place.first);
            (weight.clone().into_primitive().id, source)
        };

        let mut values = vec![0.0; STATE];
        values[SCALE] = scale.map_or(1.0, |it| it.factor);
        values[SINCE_OVERFLOW] = scale.map_or(0.0, |it| it.updates_since_overflow as f32);
        values[NUMBER] = optimizer.updates as f32;
        let state = zeros(device, STATE, DType::F32);
        client.write(&state.handle, Bytes::from_elems(values));
        let mut resident = Self {
            ops: ops.with_copies(Copies::of(places.values().map(source))),
            scale: scale.map(|_| view(device, part(&state, SCALE, Shape::new([1])))),
            bindings: gradient_bindings(ops).min(MOST_GRADIENTS),
            decay_vectors: optimizer.config.decay_vectors,
            launches: BTreeMap::new(),
            shown: Vec::new(),
            is_carried: false,
            stores,
            places,
            state,
        };
        let mut saved = std::mem::take(&mut optimizer.state);
        for (index, slot) in slots.iter().enumerate() {
            let saved = Vec::from_iter(tensors.iter().filter_map(|(name, _)| {
                let saved = saved.remove(&format!("{name}/{slot}"))?;
                Some((name.clone(), OnGpu::of_any(saved)))
            }));
            resident.show_state(saved.iter().map(|it| &it.0), optimizer);
            resident.place(saved, Some(index));
        }
        resident.place(tensors, None);
        let (model, _) = resident.restored(model);
        (resident, model)
    }

    /// The operators for the model's passes, which find the weights' copies.
    pub fn ops(&self) -> &Ops {
        &self.ops
    }

    /// What the loss is to be multiplied by.
    pub fn scale(&self) -> Option<Tensor<1>> {
        self.scale.clone().map(OnGpu::into_tensor)
    }

    /// Gives the model its own tensors back, and takes out what a pass had put in their places.
    pub fn restored<M: Module>(&self, model: M) -> (M, Replaced) {
        struct Restore<'a>(&'a Resident, Replaced);
        impl Restore<'_> {
            fn own<const D: usize>(&self, name: &str) -> Tensor<D> {
                self.0.places[name].1.clone().into_tensor()
            }
        }
        impl Visit for Restore<'_> {
            fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
                if id_of(tensor) != id_of(&self.own::<D>(&name)) {
                    self.1.insert(name, tensor.clone().inner().into_dispatch());
                }
            }
        }
        impl Replace for Restore<'_> {
            fn replace<const D: usize>(&mut self, name: String, _: Tensor<D>) -> Tensor<D> {
                self.own(&name)
            }
        }
        let mut restore = Restore(self, Replaced::new());
        parameters::visit(&model, &mut restore);
        match restore.1.is_empty() {
            true => (model, restore.1),
            false => (parameters::replace(model, &mut restore), restore.1),
        }
    }

    /// Keeps what [`Self::restored`] took out.
    pub fn keep(&mut self, replaced: Replaced) {
        let on_gpu = |(name, tensor)| (name, OnGpu::of_any(tensor));
        self.place(replaced.into_iter().map(on_gpu).collect(), None);
    }

    /// Updates each weight that has a gradient, and adds `loss` to what [`Self::wait`] gives.
    pub fn update(
        &mut self,
        optimizer: &mut Optimizer,
        gradients: Gradients,
        loss: Tensor<1>,
        rate: f64,
    ) {
        let _op = self.ops.operator("optimizer");
        let (names, gradients): (Vec<_>, Vec<_>) = gradients.0.into_iter().unzip();
        if self.shown != names {
            self.shown = names.clone();
            self.show_state(&names, optimizer);
        }
        let given = Given {
            config: optimizer.config,
            rate,
            scales: self.scale.is_some(),
            is_carried: std::mem::replace(&mut self.is_carried, true),
        };
        let (launches, stores, state) = (
            self.launches(names),
            self.stores.clone(),
            self.state.clone(),
        );
        let inputs = gradients.into_iter().map(OnGpu::of_any);
        self.write("update", inputs.chain([OnGpu::of(loss)]), move |inputs| {
            let (loss, gradients) = inputs.split_last().expect("the loss");
            launches.update(gradients, [loss, &state], &stores, given);
        });
    }

    /// Waits for the updates since the last wait. Gives the sum of their losses, and the scale now.
    pub fn wait(&mut self, optimizer: &mut Optimizer) -> Result<(f32, Option<Scale>)> {
        let state = view(self.ops.device(), self.state.clone());
        let state = parameters::read(state.into_tensor::<1>())?;
        if std::mem::take(&mut self.is_carried) {
            optimizer.updates += state[APPLIED] as u64;
        }
        let scale = self.scale.as_ref().map(|_| Scale {
            factor: state[SCALE],
            updates_since_overflow: state[SINCE_OVERFLOW] as u32,
        });
        Ok((state[LOSSES], scale))
    }

    /// Lets the optimizer, and so a checkpoint, see these weights' slots.
    fn show_state<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        optimizer: &mut Optimizer,
    ) {
        for name in names {
            let Place {
                arena,
                first,
                shape,
            } = &self.places[name].0;
            let slots = optimizer.config.rule.slots().iter();
            for (slot, whole) in slots.zip(&self.stores[*arena].slots) {
                let shown = || view(self.ops.device(), part(whole, *first, shape.clone()));
                (optimizer.state.entry(format!("{name}/{slot}")))
                    .or_insert_with(|| shown().into_tensor::<1>().into_dispatch());
            }
        }
    }

    fn launches(&mut self, names: Vec<String>) -> Arc<Launches> {
        let launches = self.launches.entry(names).or_insert_with_key(|names| {
            let places = Vec::from_iter(names.iter().map(|name| &self.places[name].0));
            let groups = layout::groups(&places, self.bindings, self.decay_vectors);
            Arc::new(Launches::new(groups, &self.state))
        });
        launches.clone()
    }

    fn place(&mut self, tensors: Vec<(String, OnGpu)>, slot: Option<usize>) {
        if !tensors.is_empty() {
            let (names, tensors): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
            let (launches, stores) = (self.launches(names), self.stores.clone());
            self.write("place", tensors, move |it| {
                launches.place(it, &stores, slot)
            });
        }
    }

    /// Burn's queue cannot see what `launch` writes, so no later operation may wait there beside it.
    fn write(
        &self,
        name: &'static str,
        inputs: impl IntoIterator<Item = OnGpu>,
        launch: impl Fn(&[CubeTensor]) + Send + Sync + 'static,
    ) {
        let (device, inputs) = (self.ops.device(), inputs.into_iter().collect());
        queue_buffers(name, device, inputs, Vec::new(), move |inputs| {
            launch(&inputs);
            Vec::new()
        });
        drain(device);
    }
}

/// How many gradients one kernel can bind on this device.
fn gradient_bindings(ops: &Ops) -> usize {
    let client = runtime::client(ops.device());
    let most = client.map_or(0, |it| it.properties().hardware.max_bindings);
    (most as usize).saturating_sub(OTHER_BINDINGS)
}

/// In the model's order.
fn all_tensors(model: &impl Module) -> Vec<(String, OnGpu)> {
    struct Collect(Vec<(String, OnGpu)>);
    impl Visit for Collect {
        fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
            self.0.push((name, OnGpu::of(tensor.clone())));
        }
    }
    let mut collect = Collect(Vec::new());
    parameters::visit(model, &mut collect);
    collect.0
}
