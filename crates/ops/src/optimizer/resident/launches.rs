//! The launches that take one set of a model's tensors.

use super::layout::Group;
use crate::{
    gpu::{
        copies::Arena,
        kernels::{
            UNITS,
            wide::update::{self as kernels, ConstantsLaunch, Formula},
        },
        launch::{arg, cubes, element},
        layout::plane,
    },
    optimizer::{OptimizerConfig, Rule},
};
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::{
    CubeCount, CubeDim,
    client::Client,
    prelude::{BufferArg, CubePrimitive, SequenceArg},
};
use std::sync::Arc;

/// An arena, and the optimizer's buffers of the same layout.
#[derive(Debug)]
pub(super) struct Store {
    pub arena: Arc<Arena>,
    pub slots: Vec<CubeTensor>,
}

#[derive(Debug)]
pub(super) struct Launches {
    /// Each with its table.
    groups: Vec<(Group, CubeTensor)>,
    /// Two sums for each cube, and one for each tensor.
    sums: CubeTensor,
    trusts: CubeTensor,
}

/// What the host says of one update.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub config: OptimizerConfig,
    pub rate: f64,
    pub scales: bool,
    pub is_carried: bool,
}

fn sequence<'a, T: CubePrimitive>(
    buffers: impl IntoIterator<Item = &'a CubeTensor>,
) -> SequenceArg<Box<[T]>> {
    buffers.into_iter().map(arg).collect()
}

impl Launches {
    /// `beside` is any buffer on the device.
    pub fn new(groups: Vec<Group>, beside: &CubeTensor) -> Self {
        let upload = |words: &[u32], dtype| {
            let (client, device) = (beside.client.clone(), beside.device.clone());
            let handle = client.create_from_slice(bytemuck::cast_slice(words));
            CubeTensor::new_contiguous(client, device, [words.len()].into(), handle, dtype)
        };
        let room = |size: fn(&Group) -> usize| {
            upload(
                &vec![0; groups.iter().map(size).sum::<usize>() + 1],
                DType::F32,
            )
        };
        let (sums, trusts) = (room(|it| 2 * it.cubes), room(|it| it.members.len()));
        let with_table = |group: Group| {
            let table = upload(&group.table, DType::U32);
            (group, table)
        };
        Self {
            groups: groups.into_iter().map(with_table).collect(),
            sums,
            trusts,
        }
    }

    fn client(&self) -> &Client {
        &self.sums.client
    }

    /// Copies `tensors` to their places in the weights, or else in that slot.
    pub fn place(&self, tensors: &[CubeTensor], stores: &[Store], slot: Option<usize>) {
        for (group, table) in &self.groups {
            let Store { arena, slots } = &stores[group.arena];
            let halves = arena.halves.as_ref().filter(|_| slot.is_none());
            let whole = slot.map_or(&arena.weights, |slot| &slots[slot]);
            kernels::place::launch(
                self.client(),
                cubes(self.client(), group.cubes),
                CubeDim::new_1d(UNITS),
                group.width,
                sequence(group.members.iter().map(|&index| &tensors[index])),
                arg(table),
                arg(whole),
                sequence(halves),
                element(halves.unwrap_or(whole)),
            );
        }
    }

    pub fn update(
        &self,
        gradients: &[CubeTensor],
        [loss, state]: [&CubeTensor; 2],
        stores: &[Store],
        given: Given,
    ) {
        let (clip, mut parts) = (given.config.clip_norm, 0);
        if given.scales || clip.is_some() {
            for (group, table) in &self.groups {
                kernels::sum_chunks::launch(
                    self.client(),
                    cubes(self.client(), group.cubes),
                    CubeDim::new_1d(UNITS),
                    group.width,
                    sequence(group.members.iter().map(|&index| &gradients[index])),
                    arg(table),
                    arg(&self.sums),
                    parts,
                    plane(self.client()),
                );
                parts += group.cubes;
            }
        }
        let logs = match given.config.rule {
            // A beta of 0 has no logarithm, and a shader no infinities.
            Rule::Adam { betas, .. } | Rule::Lamb { betas, .. } => {
                betas.map(|it| it.ln().max(-1e3))
            }
            Rule::Sgd { .. } => [0.0; 2],
        };
        kernels::advance::launch(
            self.client(),
            CubeCount::new_single(),
            CubeDim::new_1d(UNITS),
            arg(&self.sums),
            arg(loss),
            arg(state),
            parts,
            given.rate as f32,
            given.is_carried.into(),
            clip.unwrap_or_default() as f32,
            logs[0] as f32,
            logs[1] as f32,
            clip.is_some(),
            given.scales,
            plane(self.client()),
        );
        for (group, table) in &self.groups {
            let members = group.members.iter().map(|&index| &gradients[index]);
            self.update_group(
                group,
                members,
                [table, state],
                &stores[group.arena],
                given.config,
            );
        }
    }

    fn update_group<'a>(
        &self,
        group: &Group,
        gradients: impl Iterator<Item = &'a CubeTensor>,
        [table, state]: [&CubeTensor; 2],
        Store { arena, slots }: &Store,
        config: OptimizerConfig,
    ) {
        let (formula, rests, epsilon) = match config.rule {
            Rule::Adam { betas, epsilon } => (Formula::Adam, betas.map(|it| 1.0 - it), epsilon),
            Rule::Lamb { betas, epsilon } => (Formula::Lamb, betas.map(|it| 1.0 - it), epsilon),
            Rule::Sgd { momentum } => (Formula::Sgd, [momentum; 2], 0.0),
        };
        let [mean, square, epsilon, decay] =
            [rests[0], rests[1], epsilon, config.weight_decay].map(|it| it as f32);
        let constants = || ConstantsLaunch::new(mean, square, epsilon, decay);
        let (client, cube) = (self.client(), CubeDim::new_1d(UNITS));
        let (is_lamb, halves) = (formula == Formula::Lamb, arena.halves.as_ref());
        let half = element(halves.unwrap_or(&arena.weights));
        let weights = || -> BufferArg { arg(&arena.weights) };
        kernels::update::launch(
            client,
            cubes(client, group.cubes),
            cube,
            group.width,
            sequence(gradients),
            arg(table),
            arg(state),
            weights(),
            sequence(halves.filter(|_| !is_lamb)),
            sequence(slots),
            sequence(is_lamb.then_some(&self.sums)),
            constants(),
            formula,
            plane(client),
            half,
        );
        if is_lamb {
            let (tensors, trusts) = (group.members.len(), &self.trusts);
            let each = CubeCount::new_1d(tensors as u32);
            kernels::lamb_trust::launch(
                client,
                each,
                cube,
                arg(table),
                arg(&self.sums),
                arg(trusts),
                plane(client),
            );
            kernels::lamb_apply::launch(
                client,
                cubes(client, group.cubes),
                cube,
                group.width,
                arg(table),
                arg(state),
                arg(trusts),
                arg(&slots[0]),
                arg(&slots[1]),
                weights(),
                sequence(halves),
                constants(),
                tensors,
                half,
            );
        }
    }
}
