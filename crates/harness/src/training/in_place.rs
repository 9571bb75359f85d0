//! A learner's updates on a GPU, with its weights, moments and loss scale in fixed buffers there.

use super::{
    batch::{HostBatch, Named},
    learner::{Learner, Loss, LossScale, differentiate_inputs},
    phases::Phases,
    replay::{OpsFor, Passes, Replayer, Results, Step},
    traits::AnyObjective,
};
use crate::run::Run;
use burn::{module::Module, tensor::Tensor};
use burnmark_core::Result;
use burnmark_ops::{
    Ops,
    optimizer::resident::{Replaced, Resident, Scale},
    parameters,
};

pub(super) struct InPlace<B: HostBatch> {
    /// The first update decides, so that its trial counts as cold start.
    is_decided: bool,
    // Before the weights that its graph reads, so that it is dropped first.
    replayer: Replayer<B>,
    resident: Option<Resident>,
    parameters: u64,
}

impl<B: HostBatch> InPlace<B> {
    pub fn new(run: &Run) -> Self {
        Self {
            is_decided: false,
            replayer: Replayer::new(run),
            resident: None,
            parameters: 0,
        }
    }

    /// `None` where the update is left to [`Learner::update`].
    pub fn update<M: Module>(
        &mut self,
        learner: &mut Learner<M>,
        objective: AnyObjective<M, B>,
        batches: &[B],
        rate: f64,
    ) -> Result<Option<Loss>> {
        if !std::mem::replace(&mut self.is_decided, true) {
            self.move_in(learner);
        }
        let Some(resident) = &mut self.resident else {
            return Ok(None);
        };
        learner.phases.begin_step();
        let (mut replayed, dropout) = (None, learner.dropout_seed());
        if !learner.exchange.is_needed() && !learner.phases.is_on() {
            let mut passes = passes(objective, &mut learner.model, resident);
            let mut step = step(resident, self.parameters, &mut passes);
            replayed = self.replayer.replay(&mut step, batches, dropout)?;
        }
        let (gradients, loss, replaced) = match replayed {
            Some(Results {
                named,
                gradients,
                replaced,
            }) => {
                let mut named =
                    (named.into_iter()).map(|(name, it)| (name, Tensor::<1>::from_dispatch(it)));
                let (_, total) = named.next().expect("the loss comes first");
                // Copied, since the next replay may come before they are read.
                let terms = Named(named.map(|(name, term)| (name, term + 0.0)).collect());
                (Some(gradients), Loss { total, terms }, replaced)
            }
            None => {
                let (gradients, loss) = learner.gradients(objective, batches, resident.scale())?;
                (gradients, loss, restore(&mut learner.model, resident))
            }
        };
        resident.keep(replaced);
        if let Some(gradients) = gradients {
            resident.update(&mut learner.optimizer, gradients, loss.total.clone(), rate);
        }
        learner.end_update()?;
        Ok(Some(loss))
    }

    fn move_in<M: Module>(&mut self, learner: &mut Learner<M>) {
        if learner.exchange.ranks.is_pipeline
            || !Resident::suits(learner.model(), &learner.optimizer, &learner.ops)
        {
            return;
        }
        // Ranks exchange their gradients on the host, and so keep the scale there.
        let scale = learner.loss_scale.filter(|_| !learner.exchange.is_needed());
        let scale = scale.map(|it| Scale {
            factor: it.factor,
            updates_since_overflow: it.updates_since_overflow,
        });
        self.parameters = parameters::count(learner.model());
        learner.model = learner.model.take().map(|model| {
            let (resident, model) =
                Resident::new(model, &mut learner.optimizer, scale, &learner.ops);
            learner.ops = resident.ops().clone();
            self.resident = Some(resident);
            model
        });
    }

    /// Waits for the updates so far, and gives the sum of their losses if the device has it.
    pub fn wait<M>(&mut self, learner: &mut Learner<M>) -> Result<Option<f32>> {
        let Some(resident) = &mut self.resident else {
            return Ok(None);
        };
        let (losses, scale) = resident.wait(&mut learner.optimizer)?;
        if let Some(Scale {
            factor,
            updates_since_overflow,
        }) = scale
        {
            learner.loss_scale = Some(
                LossScale {
                    factor,
                    updates_since_overflow,
                }
                .usable()?,
            );
        }
        Ok((!learner.exchange.is_needed()).then_some(losses))
    }

    /// Ends the replaying.
    pub fn check<M: Module>(
        &mut self,
        learner: &mut Learner<M>,
        objective: AnyObjective<M, B>,
        run: &mut Run,
    ) -> Result<()> {
        let Some(resident) = &self.resident else {
            return Ok(());
        };
        let mut passes = passes(objective, &mut learner.model, resident);
        (self.replayer).check(&mut step(resident, self.parameters, &mut passes), run)
    }
}

fn step<'a, B: HostBatch>(
    resident: &'a Resident,
    parameters: u64,
    passes: &'a mut Passes<'a, B>,
) -> Step<'a, B> {
    Step {
        ops: resident.ops(),
        trains: true,
        parameters,
        passes,
    }
}

fn passes<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    model: &mut Option<M>,
    resident: &Resident,
) -> impl FnMut(&[B], &[B::Input], OpsFor) -> Result<Results> {
    move |batches, inputs, ops_for| {
        let current = model.as_ref().expect("no update is under way");
        let scaled = |loss| resident.scale().into_iter().fold(loss, Tensor::mul);
        let input_for = |index: usize, _: &Ops| &inputs[index];
        let found = differentiate_inputs(
            objective,
            current,
            batches,
            input_for,
            scaled,
            ops_for,
            &mut Phases::off(),
        );
        let replaced = restore(model, resident);
        let (gradients, Loss { total, terms }) = found?;
        let named = [("loss", total)].into_iter().chain(terms.0);
        Ok(Results {
            named: (named.map(|(name, it)| (name, it.into_dispatch()))).collect(),
            gradients,
            replaced,
        })
    }
}

fn restore<M: Module>(model: &mut Option<M>, resident: &Resident) -> Replaced {
    let (restored, replaced) = resident.restored(model.take().expect("no update is under way"));
    *model = Some(restored);
    replaced
}
