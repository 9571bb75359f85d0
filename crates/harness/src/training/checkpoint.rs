//! Checkpoints: `best.safetensors` holds weights, and `last.safetensors` all that a resumed run needs.
//!
//! Each is one file, written aside and renamed, so a kill leaves the old one or the new. The best
//! is written first: a run resumed from the older last one reaches the same best again.

use super::{
    batch::HostBatch,
    learner::Learner,
    pipeline::Stage,
    plan::Plan,
    saved::{BEST, History, Notes, OPTIMIZER_PREFIX, RESIDUAL_PREFIX, SavedWeights},
};
use crate::ranks::{Ranks, to_floats};
use burn::{module::Module, tensor::TensorData};
use burnmark_core::{
    Error, Result, files,
    record::{Evaluation, Record},
};
use burnmark_ops::{
    optimizer::{Optimizer, OptimizerConfig},
    parameters::{self, Arrays},
};
use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

const LAST: &str = "last.safetensors";

/// The folder that `fit` writes to, locked against a second run.
pub(super) struct Checkpoints {
    pub folder: PathBuf,
    /// Held by rank 0, which alone writes.
    _lock: Option<File>,
}

impl Checkpoints {
    pub fn open(folder: &Path, resume: bool, ranks: &Ranks) -> Result<Self> {
        if !ranks.is_first() {
            return Ok(Self {
                folder: folder.into(),
                _lock: None,
            });
        }
        files::create_folder(folder).map_err(|error| Error::usage(error.message))?;
        let lock = File::open(folder).map_err(|cause| Error::output(folder, cause))?;
        let refuse = |cause: &str| Err(Error::usage(format!("{} {cause}", folder.display())));
        if matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return refuse(
                "is in use by another run; wait for it, or give another --checkpoint-dir",
            );
        }
        if !resume && [BEST, LAST].iter().any(|name| folder.join(name).exists()) {
            return refuse(
                "already holds a checkpoint; add --resume, or give another --checkpoint-dir",
            );
        }
        Ok(Self {
            folder: folder.into(),
            _lock: Some(lock),
        })
    }

    pub fn save_best(
        &self,
        weights: &Arrays,
        evaluation: &Evaluation,
        record: &Record,
    ) -> Result<()> {
        let mut notes = Notes::of(record);
        (notes.updates, notes.history.best) = (evaluation.update, Some(evaluation.clone()));
        notes.write(&self.folder.join(BEST), weights)
    }

    pub fn save_last(
        &self,
        learner: &Learner<impl Module>,
        arrays: Arrays,
        history: History,
        record: &Record,
    ) -> Result<()> {
        let notes = Notes {
            updates: learner.updates,
            optimizer_updates: learner.optimizer.updates(),
            loss_scale: learner.loss_scale,
            history,
            ..Notes::of(record)
        };
        notes.write(&self.folder.join(LAST), &arrays)
    }

    /// Keeps the last checkpoint as `update-N.safetensors` too, and the newest `count` of those.
    pub fn keep_newest(&self, count: usize, updates: u64) -> Result<()> {
        if count == 1 {
            return Ok(());
        }
        let path = |update: u64| self.folder.join(format!("update-{update}.safetensors"));
        let failed = |cause| Error::output(&self.folder, cause);
        let last = self.folder.join(LAST);
        // A link takes no time or room, but some file systems have none.
        if fs::hard_link(&last, path(updates)).is_err() {
            files::replace_file(&path(updates), |aside| fs::copy(&last, aside).map(drop))?;
        }
        let number = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let update = name
                .strip_prefix("update-")?
                .strip_suffix(".safetensors")?
                .parse()
                .ok()?;
            // Later ones are from before the user went back to an older checkpoint.
            (update <= updates && entry.path() == path(update)).then_some(update)
        };
        let entries = fs::read_dir(&self.folder).map_err(failed)?;
        let kept: BTreeSet<u64> = entries.flatten().filter_map(number).collect();
        (kept.into_iter().rev().skip(count))
            .try_for_each(|update| fs::remove_file(path(update)).map_err(failed))
    }

    /// The last checkpoint, if a run with these settings has got as far as writing one.
    pub fn last(&self, record: &Record, epochs_are_free: bool) -> Result<Option<SavedWeights>> {
        let Some(path) = [LAST, BEST]
            .map(|name| self.folder.join(name))
            .into_iter()
            .find(|path| path.exists())
        else {
            return Ok(None);
        };
        let saved = SavedWeights::read(&path)?;
        // A best one alone cannot be resumed, but must not be overwritten by another run either.
        saved.require_same_run(record, epochs_are_free)?;
        Ok(Some(saved).filter(|_| path.ends_with(LAST)))
    }
}

/// All of the last checkpoint's arrays, on rank 0. Every rank must call it.
pub(super) fn gather_last<M: Module, B: HostBatch>(
    learner: &Learner<M>,
    stage: Option<&Stage<M, B>>,
) -> Result<Arrays> {
    let mut arrays = gather_residuals(learner)?;
    if stage.is_some() || learner.exchange.ranks.is_first() {
        let whole = |own| match stage {
            Some(stage) => stage.gather(own),
            None => Ok(own),
        };
        arrays.extend(whole(parameters::weights(learner.model())?)?);
        let state = whole(learner.optimizer.state()?)?.into_iter();
        arrays.extend(state.map(|(slot, array)| (format!("{OPTIMIZER_PREFIX}{slot}"), array)));
    }
    Ok(arrays)
}

fn gather_residuals<M>(learner: &Learner<M>) -> Result<Arrays> {
    let (mut residuals, ranks) = (Arrays::new(), &learner.exchange.ranks);
    for rank in 0..ranks.count {
        let values =
            to_floats(&ranks.broadcast(rank, bytemuck::cast_slice(&learner.exchange.residual))?);
        if ranks.is_first() && !values.is_empty() {
            let shape = [values.len()];
            residuals.insert(
                format!("{RESIDUAL_PREFIX}{rank}"),
                TensorData::new(values, shape),
            );
        }
    }
    Ok(residuals)
}

/// Puts a fresh learner where the checkpoint's was.
pub(super) fn restore<M: Module>(
    mut saved: SavedWeights,
    learner: &mut Learner<M>,
    config: OptimizerConfig,
    plan: &Plan,
    owns: impl Fn(&str) -> bool,
) -> Result<History> {
    require_whole(&saved, config, plan)?;
    saved.optimizer_state.retain(|name, _| owns(name));
    let model = learner.model.take().map(|it| saved.take_weights(it));
    learner.model = model.transpose()?;
    let (notes, device) = (saved.notes, learner.ops.device());
    learner.optimizer = Optimizer::restore(
        config,
        notes.optimizer_updates,
        saved.optimizer_state,
        device,
    );
    let residual = (saved.residuals).remove(&learner.exchange.ranks.index.to_string());
    learner.exchange.residual = residual.map_or(Vec::new(), |it| to_floats(it.as_bytes()));
    (learner.updates, learner.loss_scale) = (notes.updates, notes.loss_scale);
    Ok(notes.history)
}

/// Refuses what training could go on from only wrongly. Files without a checksum rely on this.
fn require_whole(saved: &SavedWeights, config: OptimizerConfig, plan: &Plan) -> Result<()> {
    let (notes, state) = (&saved.notes, &saved.optimizer_state);
    let fits = |key: &String| {
        let weight = key.rsplit_once('/').map_or("", |(weight, _)| weight);
        let shape = saved.weights.get(weight).map(TensorData::shape);
        let has = |slot: &&str| {
            state
                .get(&format!("{weight}/{slot}"))
                .map(TensorData::shape)
                == shape
        };
        shape.is_some() && config.rule.slots().iter().all(has)
    };
    if let Some(key) = state.keys().find(|key| !fits(key)) {
        return Err(saved.damaged(&format!(
            "the optimizer's state around `{key}` does not fit the weights"
        )));
    }
    if state.is_empty() != (notes.optimizer_updates == 0) {
        return Err(saved.damaged("the optimizer's state is missing"));
    }
    let epochs = notes.history.epochs();
    let possible = plan.end_of_epoch(epochs)..=plan.end_of_epoch(epochs + 1);
    // Only loss scaling skips updates.
    let skipped = notes.updates.checked_sub(notes.optimizer_updates);
    if !possible.contains(&notes.updates)
        || !skipped.is_some_and(|it| it == 0 || notes.loss_scale.is_some())
    {
        return Err(saved.damaged("its count of updates does not fit its epochs or its optimizer"));
    }
    Ok(())
}
