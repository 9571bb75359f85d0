//! Chooses arms: as the user forces them, from the kernel cache, or by a trial.

use super::{Arm, Case, Contest, Inputs, Runner, Standing, contest, trial, worker::Worker};
use crate::{Implementation, Ops, profile};
use burnmark_core::{Error, Result, check::Tolerances, files, random::Seed, record::TunedOperator};
use std::{
    collections::BTreeMap,
    fmt,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// What a run needs to measure arms.
pub struct Tuning {
    /// All that a result depends on besides its case: the device, its driver, the build, the precision.
    pub circumstances: String,
    pub tolerances: Tolerances,
    /// No trial begins once trials have taken this long. A later run goes on from there.
    pub budget: Duration,
    /// Starts a process that calls [`super::serve`]. Without one, an arm that may crash is not tried.
    pub child: Option<Box<dyn Fn() -> Command + Send + Sync>>,
}

/// What the clones of an [`Ops`] share.
#[derive(Default)]
pub(crate) struct Tuner {
    tuning: Option<Arc<Tuning>>,
    forced: BTreeMap<String, Arm>,
    /// The choices of the timed steps, which the check must run whatever its own batch.
    followed: BTreeMap<(&'static str, Case), Standing>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    standings: BTreeMap<(&'static str, Case), Standing>,
    forgoes_libraries: bool,
    spent: Duration,
    worker: Option<Worker>,
}

impl fmt::Debug for Tuner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(&self.forced).finish()
    }
}

impl Tuner {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Another with the same settings, which has chosen nothing.
    fn sibling(&self) -> Self {
        Self {
            tuning: self.tuning.clone(),
            forced: self.forced.clone(),
            ..Self::default()
        }
    }

    pub fn entries(&self) -> Vec<TunedOperator> {
        let state = self.state();
        let entry = |((name, class), standing): (&(&str, Case), &Standing)| {
            standing.entry(name, class.to_string(), !state.forgoes_libraries)
        };
        state.standings.iter().map(entry).collect()
    }

    fn following(&self, operator: &str, case: &Case) -> Option<&Standing> {
        let alike =
            (self.followed.iter()).filter(|(it, _)| it.0 == operator && it.1.exact == case.exact);
        let closeness = |class: &Case| {
            let size: usize = class.sizes.iter().product();
            (class.training == case.training, size)
        };
        Some(alike.max_by_key(|(it, _)| closeness(&it.1))?.1)
    }
}

impl Ops {
    /// Measures arms from now on, if `tuning` is given. `forced` is a list like `linear=stock,step=eager`.
    pub fn with_arms(self, tuning: Option<Tuning>, forced: &str) -> Result<Self> {
        let mut known = BTreeMap::from([
            ("step", vec![Arm::Eager, Arm::Graph]),
            ("update", vec![Arm::Stock, Arm::Ours]),
        ]);
        let contests = contest::all().into_iter();
        known.extend(contests.map(|it| (it.operator, [&[Arm::Stock], it.arms].concat())));
        let parse = |item: &str| {
            let (operator, arm) = item.split_once('=')?;
            let (operator, arm) = (operator.trim(), arm.trim().parse().ok()?);
            (known.get(operator)?.contains(&arm)).then(|| (operator.to_owned(), arm))
        };
        let refusal = |item: &str| {
            let choices = Vec::from_iter(known.iter().map(|(operator, arms)| {
                let arms = Vec::from_iter(arms.iter().map(Arm::to_string));
                format!("{operator}={}", arms.join("|"))
            }));
            let choices = choices.join(", ");
            Error::usage(format!(
                "BURNMARK_ARMS has {item:?}; choose among {choices}"
            ))
        };
        let items = forced.split(',').filter(|item| !item.trim().is_empty());
        let forced = items.map(|item| parse(item).ok_or_else(|| refusal(item)));
        Ok(self.with_tuner(Tuner {
            tuning: tuning.map(Arc::new),
            forced: forced.collect::<Result<_>>()?,
            ..Tuner::default()
        }))
    }

    /// The same, with `operator` on the arm of that name wherever the arm can run.
    #[must_use]
    pub fn forcing(&self, operator: &str, arm: &str) -> Self {
        let mut tuner = self.tuner.sibling();
        (tuner.forced).insert(operator.into(), arm.parse().expect("an arm's name"));
        self.clone().with_tuner(tuner)
    }

    /// For a trial, which starts no other.
    pub(crate) fn only(&self, operator: &str, arm: Arm) -> Self {
        self.with_own_record().with_tuner(Tuner {
            forced: [(operator.into(), arm)].into(),
            ..Tuner::default()
        })
    }

    pub(crate) fn follower(&self) -> Tuner {
        let (tuner, state) = (self.tuner.sibling(), self.tuner.state());
        tuner.state().forgoes_libraries = state.forgoes_libraries;
        Tuner {
            followed: state.standings.clone(),
            ..tuner
        }
    }

    /// Whether the run's operators may take a library's arm. Those in a graph may not.
    pub fn allow_libraries(&self, allowed: bool) {
        self.tuner.state().forgoes_libraries = !allowed;
    }

    /// Ends the child process, so that timed steps have the card to themselves.
    pub fn end_trials(&self) {
        self.tuner.state().worker = None;
    }

    pub fn forced_arm(&self, operator: &str) -> Option<Arm> {
        self.tuner.forced.get(operator).copied()
    }

    /// The arm to run. It is `Stock` for that implementation, and on `cpu`.
    pub fn arm<const S: usize, const E: usize>(
        &self,
        contest: &'static Contest,
        sizes: [usize; S],
        exact: [usize; E],
        training: bool,
    ) -> Arm {
        if self.on_cpu() || self.implementation() == Implementation::Stock {
            return Arm::Stock;
        }
        let case = Case {
            sizes: sizes.into(),
            exact: exact.into(),
            training,
        };
        let obstacle = |arm| match arm {
            Arm::Stock => None,
            _ => (contest.obstacle)(self, arm, &case),
        };
        let arm = self.chosen(contest.operator, &case, || {
            let obstacles = contest
                .arms
                .iter()
                .filter_map(|&arm| Some((arm, obstacle(arm)?)));
            self.contested(contest, &case, obstacles.collect())
        });
        // Another size of the class may be one that the winner cannot take.
        let mut arms = [arm].into_iter().chain(preferred(contest.arms));
        crate::faults::enter(contest.operator);
        arms.find(|&arm| obstacle(arm).is_none())
            .unwrap_or(Arm::Stock)
    }

    /// The winner for the class of `case`, of the standing that `decide` gives the first time.
    pub fn chosen(
        &self,
        name: &'static str,
        case: &Case,
        decide: impl FnOnce() -> Standing,
    ) -> Arm {
        let key = (name, case.class());
        if !self.tuner.state().standings.contains_key(&key) {
            let followed = self.tuner.following(name, case).cloned();
            let standing = followed.unwrap_or_else(|| profile::paused(decide));
            self.tuner.state().standings.insert(key.clone(), standing);
        }
        let state = self.tuner.state();
        state.standings[&key].winner(!state.forgoes_libraries)
    }

    /// Takes the winner out of a standing, for a fault that has shown since.
    pub fn disqualify(&self, name: &'static str, case: &Case, arm: Arm, reason: String) {
        if let Some(standing) = self.tuner.state().standings.get_mut(&(name, case.class())) {
            *standing = standing.clone().dropping([(arm, reason)]);
        }
    }

    fn contested(&self, contest: &Contest, case: &Case, obstacles: Vec<(Arm, String)>) -> Standing {
        let is_usable = |arm: &Arm| obstacles.iter().all(|it| it.0 != *arm);
        let usable = Vec::from_iter(contest.arms.iter().copied().filter(is_usable));
        let mut inputs = Inputs::new(self, case);
        let forced = [Arm::Stock].iter().chain(&usable);
        let forced = BTreeMap::from_iter(forced.map(|&it| (it, self.only(contest.operator, it))));
        let mut run = |arm| inputs.pass(contest, case, &forced[&arm]);
        (self.tried(contest.operator, case, &usable, &mut run)).dropping(obstacles)
    }

    /// Holds `arms` to `Stock` and times them, unless that is forbidden or already done.
    pub(crate) fn tried(
        &self,
        name: &str,
        case: &Case,
        arms: &[Arm],
        run: &mut Runner,
    ) -> Standing {
        let forced = self.forced_arm(name);
        if let Some(arm) = forced.filter(|it| *it == Arm::Stock || arms.contains(it)) {
            return Standing::untimed([arm]);
        }
        let measured = self.measured(name, case, arms, |tuning| {
            if cubecl::dry_run::dry_run() {
                for arm in preferred(arms) {
                    trial::guarded(|| trial::finished(run(arm))).ok();
                }
                return None;
            }
            let risky = arms.iter().filter(|arm| arm.may_crash());
            let crash = |&arm: &Arm| Some((arm, self.attempt(tuning, name, arm, case).err()?));
            let crashes = Vec::from_iter(risky.filter_map(crash));
            let survives = |arm: &Arm| crashes.iter().all(|it| it.0 != *arm);
            let survivors = Vec::from_iter(arms.iter().copied().filter(survives));
            let held = trial::hold(&survivors, run, self.device(), tuning.tolerances);
            let standing = held.unwrap_or_else(|error| {
                let stock = (Arm::Stock, format!("failed: {error}"));
                Standing::untimed(preferred(&survivors)).dropping([stock])
            });
            Some(standing.dropping(crashes))
        });
        measured.unwrap_or_else(|| {
            // A run that measures takes no risk untried; one that does not is a test of those arms.
            let is_safe = |arm: &Arm| self.tuner.tuning.is_none() || !arm.may_crash();
            Standing::untimed(preferred(arms).filter(is_safe))
        })
    }

    /// The standing in the kernel cache, or else that of `measure` if the budget allows.
    pub fn measured(
        &self,
        name: &str,
        case: &Case,
        arms: &[Arm],
        measure: impl FnOnce(&Tuning) -> Option<Standing>,
    ) -> Option<Standing> {
        let tuning = self.tuner.tuning.as_ref()?;
        let key = format!("{} {name} {} {arms:?}", tuning.circumstances, case.class());
        let path = stored_at(&key);
        if let Ok((stored_key, standing)) = files::read_json::<(String, Standing)>(&path)
            && stored_key == key
        {
            return Some(standing);
        }
        if self.tuner.state().spent >= tuning.budget && !cubecl::dry_run::dry_run() {
            return None;
        }
        let began = Instant::now();
        let standing = measure(tuning);
        self.tuner.state().spent += began.elapsed();
        if let Some(standing) = standing.as_ref().filter(|it| it.is_timed()) {
            // A cache that cannot be written costs the next run a trial, and nothing else.
            let text = serde_json::json!((key, standing)).to_string();
            (path.parent().map_or(Ok(()), files::create_folder))
                .and_then(|()| files::write_atomically(&path, text.as_bytes()))
                .ok();
        }
        standing
    }

    fn attempt(&self, tuning: &Tuning, name: &str, arm: Arm, case: &Case) -> Result<(), String> {
        let untried = "not tried, as no child process could take the risk";
        let command = tuning.child.as_ref().ok_or(untried)?;
        let idle = self.tuner.state().worker.take();
        let worker = idle.map_or_else(|| Worker::start(command()), Ok);
        let mut worker = worker.map_err(|cause| format!("{untried}: {cause}"))?;
        worker.attempt(name, arm, case)?;
        self.tuner.state().worker = Some(worker);
        Ok(())
    }
}

/// The order of arms where nothing is measured.
fn preferred(arms: &[Arm]) -> impl Iterator<Item = Arm> {
    let own = arms.iter().copied().filter(|arm| !arm.is_library());
    own.chain([Arm::Stock])
}

fn stored_at(key: &str) -> PathBuf {
    let name = format!("{:016x}.json", Seed::new(0).named(key).bits());
    crate::runtime::kernel_cache_folder()
        .join("arms")
        .join(name)
}
