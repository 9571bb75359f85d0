//! Replays a step's passes as a graph, where that is right and faster than issuing them again.

use super::batch::{Batch, HostBatch};
use crate::run::Run;
use burn::{
    backend::DispatchTensor,
    tensor::{Device, Tensor},
};
use burnmark_core::{Error, Result, check::Verdict, random::Seed};
use burnmark_ops::{
    Implementation, Ops,
    arms::{Arm, Case, Standing, fastest_times},
    gpu::{
        Keys,
        graph::{self, Graph, Inlet},
    },
    optimizer::resident::Replaced,
    parameters::{self, Gradients},
    profile,
};

const NAME: &str = "step";
/// A replay runs the same kernels, so only the order of atomic sums may differ.
const WIDEST_TOLERANCE: f64 = 1e-2;

/// All that a step's passes leave.
#[derive(Clone, Default)]
pub(super) struct Results {
    /// Outputs, or the loss and its terms.
    pub named: Vec<(&'static str, DispatchTensor)>,
    pub gradients: Gradients,
    pub replaced: Replaced,
}

/// The operators for the batch of an index.
pub(super) type OpsFor<'a> = &'a dyn Fn(u64) -> Ops;
/// Runs the passes over uploaded batches, and changes nothing.
pub(super) type Passes<'a, B> =
    dyn FnMut(&[B], &[<B as HostBatch>::Input], OpsFor) -> Result<Results> + 'a;

pub(super) struct Step<'a, B: HostBatch> {
    pub ops: &'a Ops,
    pub trains: bool,
    /// The model's, which tell its steps from another's.
    pub parameters: u64,
    pub passes: &'a mut Passes<'a, B>,
}

impl<B: HostBatch> Step<'_, B> {
    fn device(&self) -> Device {
        let device = self.ops.device().clone();
        if self.trains {
            device.autodiff()
        } else {
            device
        }
    }

    fn issue(&mut self, batches: &[B], dropout: Option<Seed>) -> Result<Results> {
        let (ops, device) = (self.ops, self.device());
        let inputs = Vec::from_iter(batches.iter().map(|it| it.upload(&device)));
        let ops_for =
            |index| dropout.map_or_else(|| ops.clone(), |it| ops.with_dropout(it.at(index)));
        (self.passes)(batches, &inputs, &ops_for)
    }
}

/// Holds one graph, for the shape of the first step. Steps of other shapes are issued as usual.
pub(super) struct Replayer<B: HostBatch> {
    tolerance: f64,
    is_decided: bool,
    recorded: Option<Recorded<B>>,
}

impl<B: HostBatch> Replayer<B> {
    pub fn new(run: &Run) -> Self {
        let ops = run.ops();
        Self {
            tolerance: (run.arithmetic().tolerances().output).min(WIDEST_TOLERANCE),
            is_decided: ops.on_cpu()
                || ops.implementation() == Implementation::Stock
                || run.flags.compile_only,
            recorded: None,
        }
    }

    /// `None` if the step is to be issued as usual. The results hold until the next replay.
    pub fn replay(
        &mut self,
        step: &mut Step<B>,
        batches: &[B],
        dropout: Option<Seed>,
    ) -> Result<Option<Results>> {
        let Some(plain) = plain(batches).filter(|_| !profile::is_on()) else {
            return Ok(None);
        };
        if !std::mem::replace(&mut self.is_decided, true) {
            self.recorded = self.decide(step, batches, &plain, dropout);
            step.ops.allow_libraries(self.recorded.is_none());
        }
        let fitting = self.recorded.as_ref().filter(|it| it.fits(&plain));
        fitting.map(|it| it.replay(&plain, dropout)).transpose()
    }

    /// Holds the graph that was timed to an ordinary step.
    pub fn check(&mut self, step: &mut Step<B>, run: &mut Run) -> Result<()> {
        let Some(recorded) = self.recorded.take() else {
            return Ok(());
        };
        run.check("a replayed step against an ordinary one", || {
            recorded.verdict(step, self.tolerance)
        })
    }

    fn decide(
        &self,
        step: &mut Step<B>,
        batches: &[B],
        plain: &[&Batch],
        dropout: Option<Seed>,
    ) -> Option<Recorded<B>> {
        let ops = step.ops;
        let case = Case {
            sizes: vec![plain[0].rows(), plain[0].bytes() / plain[0].rows().max(1)],
            exact: vec![step.parameters as usize, batches.len()],
            training: step.trains,
        };
        let (forced, mut raced) = (ops.forced_arm(NAME), None);
        let winner = ops.chosen(NAME, &case, || {
            if let Some(arm) = forced {
                return Standing::untimed([arm, Arm::Eager]);
            }
            // The operators' own trials come first. A failure will show again in the step itself.
            step.issue(batches, dropout).ok();
            let measured = ops.measured(NAME, &case, &[Arm::Graph], |_| {
                let race = self
                    .right_recording(step, batches, dropout)
                    .and_then(|recorded| {
                        let times = recorded.race(step, dropout)?;
                        raced = Some(recorded);
                        Ok(Standing::timed(
                            [Arm::Eager, Arm::Graph].into_iter().zip(times),
                        ))
                    });
                Some(race.unwrap_or_else(|it| {
                    Standing::untimed([Arm::Eager]).dropping([(Arm::Graph, it.message)])
                }))
            });
            measured.unwrap_or_else(|| Standing::untimed([Arm::Graph, Arm::Eager]))
        });
        let recorded = match raced {
            _ if winner != Arm::Graph => return None,
            Some(recorded) => Ok(recorded),
            None if forced.is_some() => Recorded::new(step, batches, dropout),
            None => self.right_recording(step, batches, dropout),
        };
        let disqualify = |error: Error| ops.disqualify(NAME, &case, Arm::Graph, error.message);
        recorded.map_err(disqualify).ok()
    }

    fn right_recording(
        &self,
        step: &mut Step<B>,
        batches: &[B],
        dropout: Option<Seed>,
    ) -> Result<Recorded<B>> {
        if !Graph::has_room(step.ops.device()) {
            return Err(Error::unavailable(
                "the step takes too much of the device's memory to keep twice",
            ));
        }
        let recorded = Recorded::new(step, batches, dropout)?;
        let verdict = recorded.verdict(step, self.tolerance)?;
        if verdict.passed() {
            return Ok(recorded);
        }
        let compared = verdict
            .into_check("wrong: it differs from an ordinary step")
            .compared;
        Err(Error::internal(compared.unwrap_or_default()))
    }
}

fn plain<B: HostBatch>(batches: &[B]) -> Option<Vec<&Batch>> {
    let plain: Option<Vec<_>> = batches.iter().map(B::plain).collect();
    plain.filter(|it| !it.is_empty())
}

struct Recorded<B: HostBatch> {
    graph: Graph,
    batches: Vec<B>,
    /// For each batch.
    inlets: Vec<Vec<Inlet>>,
    keys: Vec<Keys>,
    results: Results,
    /// The graph reads these, and the operators' copies of the weights.
    _kept: (Vec<B::Input>, Ops),
}

impl<B: HostBatch> Recorded<B> {
    fn new(step: &mut Step<B>, batches: &[B], dropout: Option<Seed>) -> Result<Self> {
        let (ops, device) = (step.ops, step.device());
        ops.allow_libraries(false);
        let inputs = Vec::from_iter(batches.iter().map(|it| it.upload(&device)));
        let plain = Vec::from_iter(inputs.iter().filter_map(B::plain_input));
        let inlets = plain.iter().map(|it| it.inlets(ops.device())).collect();
        let keys = (0..batches.len() as u64)
            .filter_map(|index| Some(Keys::new(ops.device(), dropout?.at(index))));
        let keys = Vec::from_iter(keys);
        let ops_for =
            |index| (keys.get(index as usize)).map_or_else(|| ops.clone(), |it| ops.with_keys(it));
        let (graph, results) = Graph::record(ops.device(), || {
            let mut results = (step.passes)(batches, &inputs, &ops_for)?;
            if plain.iter().any(|it| it.was_read_on_host()) {
                return Err(Error::unavailable(
                    "the model reads its batch on the host, which a replay would not",
                ));
            }
            for tensors in [results.gradients.by_name(), &mut results.replaced] {
                let (names, strided): (Vec<_>, _) = std::mem::take(tensors).into_iter().unzip();
                tensors.extend(
                    names
                        .into_iter()
                        .zip(graph::contiguous(ops.device(), strided)),
                );
            }
            Ok(results)
        })?;
        Ok(Self {
            graph,
            batches: batches.into(),
            inlets,
            keys,
            results,
            _kept: (inputs, ops.clone()),
        })
    }

    fn fits(&self, batches: &[&Batch]) -> bool {
        let own = self.batches.iter().filter_map(B::plain);
        batches.len() == self.batches.len()
            && own.zip(batches).all(|(own, it)| own.is_laid_out_as(it))
    }

    fn replay(&self, batches: &[&Batch], dropout: Option<Seed>) -> Result<Results> {
        for (batch, inlets) in batches.iter().zip(&self.inlets) {
            batch.fill(inlets);
        }
        for ((index, keys), seed) in (0..).zip(&self.keys).zip(dropout.iter().cycle()) {
            keys.rewrite(seed.at(index));
        }
        // SAFETY: this holds the inputs, keys and results, and whoever holds it keeps the model.
        unsafe { self.graph.replay() }?;
        Ok(self.results.clone())
    }

    /// The seconds of an ordinary step, and of a replayed one.
    fn race(&self, step: &mut Step<B>, dropout: Option<Seed>) -> Result<Vec<f64>> {
        let plain = plain(&self.batches).unwrap_or_default();
        step.ops.allow_libraries(true);
        fastest_times(2, |rival, steps| {
            (0..steps).try_for_each(|_| {
                let _results = match rival {
                    0 => step.issue(&self.batches, dropout)?,
                    _ => self.replay(&plain, dropout)?,
                };
                parameters::sync(step.ops.device())
            })
        })
    }

    /// On examples and dropout keys that the graph has not seen, so that a stale one shows.
    fn verdict(&self, step: &mut Step<B>, tolerance: f64) -> Result<Verdict> {
        let batches = Vec::from_iter(self.batches.iter().map(B::reshuffled));
        let dropout = (!self.keys.is_empty()).then(|| Seed::new(0).named("replay"));
        let mut expected = step.issue(&batches, dropout)?;
        let mut actual = self.replay(&plain(&batches).unwrap_or_default(), dropout)?;
        let mut verdict = Verdict::default();
        for ((name, actual), (_, expected)) in actual.named.iter().zip(&expected.named) {
            verdict.compare(
                format!("replayed {name}"),
                error([(actual, expected)])?,
                tolerance,
            );
        }
        let gradients = actual.gradients.by_name().values();
        let gradients = error(gradients.zip(expected.gradients.by_name().values()))?;
        verdict.compare("replayed gradients", gradients, tolerance);
        let statistics = error(actual.replaced.values().zip(expected.replaced.values()))?;
        verdict.compare("replayed statistics", statistics, tolerance);
        Ok(verdict)
    }
}

/// Relative, over all pairs together. Under f16's loss scale both sides may overflow in one place.
fn error<'a>(
    pairs: impl IntoIterator<Item = (&'a DispatchTensor, &'a DispatchTensor)>,
) -> Result<f64> {
    let read = |it: &DispatchTensor| parameters::read(Tensor::<1>::from_dispatch(it.clone()));
    let (mut difference, mut size) = (0.0, 0.0);
    for (actual, expected) in pairs {
        for (actual, expected) in read(actual)?.into_iter().zip(read(expected)?) {
            if actual.is_finite() || expected.is_finite() {
                difference += (f64::from(actual) - f64::from(expected)).powi(2);
                size += f64::from(expected).powi(2);
            }
        }
    }
    Ok(if difference == 0.0 {
        0.0
    } else {
        (difference / size).sqrt()
    })
}
