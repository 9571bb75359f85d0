//! The actor-critic loss, batches that are played for, and the score.

use crate::{
    Algorithm, Flags, GAME,
    model::{Config, Network, Predictor},
    player::{Experience, Player, with_returns},
    queues::Crew,
    screen::Observation,
};
use burn::{
    module::Module,
    tensor::{Device, activation::log_softmax},
};
use burnmark_core::{Result, metrics, random::Seed, record, timing::Work};
use burnmark_data::breakout::ACTIONS;
use burnmark_harness::{
    Run, Stopwatch,
    training::{
        Batch, Batches, Evaluation, Input, Named, Objective, SavedWeights, Scorer, Scores, Source,
        Stream,
    },
};
use burnmark_ops::Ops;
use std::{cell::Cell, iter};

/// A policy that never misses would play for ever, so an evaluation ends an episode here.
const LONGEST_EPISODE: usize = 10_000;

pub struct Learning<'a> {
    flags: &'a Flags,
    config: Config,
    games: usize,
    saved: Option<SavedWeights>,
    seed: Seed,
    /// An export's batches must not depend on the backend or on training, so these weights play for it.
    stand_in: Option<Network>,
    /// From one batch to the next, with all that lies between.
    pub play: Stopwatch,
    pub predictor: Predictor,
}

impl<'a> Learning<'a> {
    pub fn new(
        flags: &'a Flags,
        observation: Observation,
        games: usize,
        saved: Option<SavedWeights>,
        run: &Run,
    ) -> Self {
        let (config, seed) = (Config::new(observation), run.seed());
        let stand_in = run
            .is_export()
            .then(|| config.init(seed.named("weights"), &Device::flex()));
        let ops = if run.is_export() {
            Ops::reference()
        } else {
            run.ops().clone()
        };
        let predictor = Predictor {
            ops,
            observation,
            stopwatch: run.stopwatch("predict", "frames", flags.rollout + 1),
        };
        Self {
            flags,
            config,
            games,
            saved,
            seed,
            stand_in,
            play: run.stopwatch("play", "frames", 1),
            predictor,
        }
    }

    fn players(&self, seed: Seed) -> Vec<Player> {
        (0..self.games as u64)
            .map(|it| Player::new(seed.at(it)))
            .collect()
    }

    fn uses_threads(&self) -> bool {
        self.flags.algorithm == Algorithm::Ga3c && self.stand_in.is_none()
    }

    /// One rollout of each player, a step at a time.
    fn play_in_step(
        &self,
        network: &Network,
        players: &mut [Player],
        version: u64,
    ) -> Result<Vec<Experience>> {
        let predict = |players: &[Player]| {
            self.predictor
                .timed(network, players.iter().map(|it| &it.screen))
        };
        let mut rollouts = Vec::from_iter(players.iter().map(|_| Vec::new()));
        for _ in 0..self.flags.rollout {
            for (at, prediction) in predict(players)?.into_iter().enumerate() {
                rollouts[at].push(players[at].act(prediction, version));
            }
        }
        let ends = rollouts.into_iter().zip(predict(players)?);
        Ok(ends
            .flat_map(|(steps, next)| with_returns(steps, next.value))
            .collect())
    }

    fn batch(&self, steps: &[Experience]) -> Batch {
        let (frames, shape) = self
            .predictor
            .observation
            .draw(steps.iter().map(|it| &it.screen));
        let chosen = steps
            .iter()
            .flat_map(|step| (0..ACTIONS).map(|it| f32::from(it == step.action)));
        Batch::default()
            .with("frames", frames, shape)
            .with("chosen", chosen.collect(), [steps.len(), ACTIONS])
            .with(
                "returns",
                steps.iter().map(|it| it.reward).collect(),
                [steps.len(), 1],
            )
    }
}

impl Objective for Learning<'_> {
    type Model = Network;

    fn model(&self, device: &Device) -> Result<Network> {
        SavedWeights::or_fresh(
            self.saved.as_ref(),
            self.config.init(self.seed.named("weights"), device),
        )
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.rows();
        Work::new(rows as u64, [rows]).with_flops(rows as f64 * self.config.forward_flops)
    }

    fn forward(&self, model: &Network, input: &Input, ops: &Ops) -> Named<2> {
        if self.uses_threads() {
            // A graph's recording would take in the predictors' kernels.
            input.host();
        }
        model.forward(ops, input.floats("frames")).into()
    }

    fn loss(&self, outputs: Named<2>, input: &Input, _: &Ops) -> Named<1> {
        let outputs = outputs.first();
        let log_policy = log_softmax(outputs.clone().narrow(1, 0, ACTIONS), 1);
        let advantage = input.floats::<2>("returns") - outputs.narrow(1, ACTIONS, 1);
        // The second term's sum is minus the entropy.
        let weights = log_policy.clone().exp() * self.flags.entropy
            - input.floats::<2>("chosen") * advantage.clone().detach();
        ((log_policy * weights).sum_dim(1) + advantage.square() * 0.5)
            .mean()
            .into()
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.config)
    }
}

impl Source<Network> for Learning<'_> {
    fn data(&self) -> record::Data {
        record::Data {
            source: GAME.into(),
            fingerprint: GAME.into(),
            train_examples: Some(self.flags.epoch_frames as u64),
            eval_examples: Some(self.flags.episodes as u64),
            skipped: 0,
        }
    }

    fn examples(&self) -> usize {
        self.flags.epoch_frames
    }

    fn batches(&self, epoch: u64, mut positions: Batches) -> Result<Stream<'_, Network>> {
        // Its first position tells one rank's games from another's.
        let first = positions.clone().next().map_or(0, |it| it.start as u64);
        let mut players = self.players(self.seed.named("training").at(epoch).at(first));
        let (mut crew, mut batches) = (None, 0);
        self.play.pause();
        self.play.lap(0);
        let mut next = move |model: &Network, rows: usize| {
            let (network, version) = (
                self.stand_in.clone().unwrap_or_else(|| model.valid()),
                batches,
            );
            if self.uses_threads() && crew.is_none() {
                let predictors = vec![self.predictor.clone(); self.flags.predictors];
                crew = Some(Crew::start(
                    network.clone(),
                    std::mem::take(&mut players),
                    self.flags.rollout,
                    predictors,
                )?);
            }
            let steps = match &mut crew {
                Some(crew) => crew.gather(network, version, rows)?,
                None => self.play_in_step(
                    &network,
                    &mut players[..rows.div_ceil(self.flags.rollout)],
                    version,
                )?,
            };
            let lag: u64 = steps[..rows].iter().map(|it| version - it.version).sum();
            self.play.note("policy_lag", lag as f64 / rows as f64);
            self.play.lap(rows);
            batches += 1;
            Ok(self.batch(&steps[..rows]))
        };
        Ok(Box::new(move |model| {
            Some(next(model, positions.next()?.len()))
        }))
    }
}

impl Scorer<Network> for Learning<'_> {
    /// Each player owes a fixed number of episodes. Taking the first to end would favour short ones.
    fn score(&self, _: &str, evaluation: &mut Evaluation<Network>) -> Result<Scores> {
        let (episodes, network, seed) = (
            self.flags.episodes,
            evaluation.model,
            self.seed.named("evaluation"),
        );
        let mut players = self.players(seed);
        players.truncate(episodes);
        let count = players.len();
        let mut owed = Vec::from_iter((0..count).map(|it| (episodes - it).div_ceil(count)));
        let (mut lengths, mut points, left) = (vec![0; count], 0.0, Cell::new(episodes));
        let work =
            Work::new(count as u64, [count]).with_flops(count as f64 * self.config.forward_flops);
        evaluation.time(
            iter::repeat(((), work)).take_while(|_| left.get() > 0),
            |()| {
                let predictions = self
                    .predictor
                    .predict(network, players.iter().map(|it| &it.screen))?;
                for (at, prediction) in predictions.into_iter().enumerate() {
                    if owed[at] == 0 {
                        continue;
                    }
                    let step = players[at].act(prediction, 0);
                    (points, lengths[at]) = (points + f64::from(step.reward), lengths[at] + 1);
                    if step.is_over || lengths[at] == LONGEST_EPISODE {
                        (owed[at], lengths[at]) = (owed[at] - 1, 0);
                        players[at] = Player::new(seed.at(at as u64).at(owed[at] as u64));
                        left.set(left.get() - 1);
                    }
                }
                Ok(())
            },
        )?;
        Ok(Scores {
            examples: episodes as u64,
            metrics: metrics::named([("score", points / episodes as f64)]),
        })
    }
}
