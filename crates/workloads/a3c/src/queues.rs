//! GA3C's threads. Each actor plays one game and queues for predictions; predictors answer all who
//! wait at once; the trainer is the run's own thread. Both queues are bounded, which bounds the lag.

use crate::{
    model::{Network, Predictor},
    player::{Experience, Player, Prediction, with_returns},
    screen::Screen,
};
use burnmark_core::{Error, Result};
use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
};

pub const MOST_ACTORS: usize = 1024;

struct Request {
    screen: Screen,
    reply: SyncSender<(Prediction, u64)>,
}

/// What the trainer last gave out, and its version.
type Published = Arc<Mutex<(Network, u64)>>;

/// Its threads end when it is dropped.
pub struct Crew {
    published: Published,
    rollouts: Option<Receiver<Vec<Experience>>>,
    /// Taken from the queue, and not yet in a batch.
    spare: Vec<Experience>,
    threads: Vec<JoinHandle<Result<()>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!(
        "a thread could not start ({cause}); lower --batch-size or --predictors"
    ))
}

impl Crew {
    pub fn start(
        network: Network,
        players: Vec<Player>,
        rollout: usize,
        predictors: Vec<Predictor>,
    ) -> Result<Self> {
        let (asking, requests) = sync_channel(players.len());
        let (giving, rollouts) = sync_channel(players.len());
        let (published, requests) = (
            Arc::new(Mutex::new((network, 0))),
            Arc::new(Mutex::new(requests)),
        );
        let named = |name: &str| thread::Builder::new().name(name.into());
        let mut threads = Vec::new();
        for predictor in predictors {
            let (published, requests) = (published.clone(), requests.clone());
            threads.push(
                named("predictor")
                    .spawn(move || serve(predictor, &published, &requests))
                    .map_err(no_thread)?,
            );
        }
        for player in players {
            let (asking, giving) = (asking.clone(), giving.clone());
            let actor = move || {
                play(player, rollout, &asking, &giving);
                Ok(())
            };
            threads.push(named("actor").spawn(actor).map_err(no_thread)?);
        }
        Ok(Self {
            published,
            rollouts: Some(rollouts),
            spare: Vec::new(),
            threads,
        })
    }

    /// Gives the predictors `network`, and waits for `count` experiences.
    pub fn gather(
        &mut self,
        network: Network,
        version: u64,
        count: usize,
    ) -> Result<Vec<Experience>> {
        *lock(&self.published) = (network, version);
        while self.spare.len() < count {
            match self.rollouts.as_ref().and_then(|it| it.recv().ok()) {
                Some(steps) => self.spare.extend(steps),
                None => {
                    return Err(self
                        .stop()
                        .unwrap_or_else(|| Error::internal("GA3C's threads ended early")));
                }
            }
        }
        Ok(self.spare.drain(..count).collect())
    }

    /// Actors end when their rollouts are refused, and predictors when no actor is left.
    fn stop(&mut self) -> Option<Error> {
        self.rollouts = None;
        let failures = Vec::from_iter(
            self.threads
                .drain(..)
                .filter_map(|it| it.join().ok()?.err()),
        );
        failures.into_iter().next()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Ends when either queue is closed.
fn play(
    mut player: Player,
    rollout: usize,
    asking: &SyncSender<Request>,
    giving: &SyncSender<Vec<Experience>>,
) -> Option<()> {
    let mut steps = Vec::new();
    loop {
        let (reply, answer) = sync_channel(1);
        asking
            .send(Request {
                screen: player.screen,
                reply,
            })
            .ok()?;
        let (prediction, version) = answer.recv().ok()?;
        if steps.len() == rollout {
            giving
                .send(with_returns(std::mem::take(&mut steps), prediction.value))
                .ok()?;
        }
        steps.push(player.act(prediction, version));
    }
}

fn serve(
    predictor: Predictor,
    published: &Published,
    requests: &Mutex<Receiver<Request>>,
) -> Result<()> {
    // In the shared pool a prediction would wait behind the trainer's products.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build()
        .map_err(no_thread)?;
    pool.install(move || {
        loop {
            let waiting = {
                let queue = lock(requests);
                Vec::from_iter(queue.recv().into_iter().chain(queue.try_iter()))
            };
            if waiting.is_empty() {
                return Ok(());
            }
            let (network, version) = lock(published).clone();
            let predictions = predictor.timed(&network, waiting.iter().map(|it| &it.screen))?;
            for (request, prediction) in waiting.iter().zip(predictions) {
                request.reply.send((prediction, version)).ok();
            }
        }
    })
}
