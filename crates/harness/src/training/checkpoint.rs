//! Checkpoints: `best.safetensors` holds weights, and `last.safetensors` all that a resumed run needs.
//!
//! Each is one file, written aside and renamed, so a kill leaves the old one or the new. The best
//! is written first: a run resumed from the older last one reaches the same best again.

use super::{
    Compression,
    learner::{Learner, LossScale},
    replicas::to_floats,
};
use crate::{command_line::settings::Settings, ranks::ranks};
use burn::{module::Module, tensor::TensorData};
use burnmark_core::{
    Error, Result, files,
    record::{Evaluation, Record, Target},
};
use burnmark_ops::{
    Ops,
    optimizer::{Optimizer, OptimizerConfig},
    parameters::{self, Arrays},
    tensor_file,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

const BEST: &str = "best.safetensors";
const LAST: &str = "last.safetensors";
/// The key of our notes in the file's metadata.
const NOTES_KEY: &str = "burnmark";
const VERSION: u64 = 1;
const OPTIMIZER_PREFIX: &str = "optimizer/";
/// Followed by a rank: what `--compress` has held back there.
const RESIDUAL_PREFIX: &str = "residual/";

/// Settings that leave the weights as they would be. The data is compared by its fingerprint.
const FREE_SETTINGS: [&str; 13] = [
    "checkpoint_every",
    "data",
    "device",
    "keep_checkpoints",
    "no_check",
    "pipelined",
    "profile_steps",
    "resume",
    "threads",
    "trace",
    "trace_layers",
    "warmup_steps",
    "workers",
];

/// How far a `fit` has come, beyond its learner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct History {
    pub evaluations: Vec<Evaluation>,
    pub best: Option<Evaluation>,
    pub target: Option<Target>,
    /// The clocks of time to target, summed over earlier runs.
    pub elapsed_s: f64,
    pub elapsed_training_s: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Notes {
    version: u64,
    workload: String,
    settings: Settings,
    data_fingerprint: String,
    updates: u64,
    optimizer_updates: u64,
    loss_scale: Option<LossScale>,
    history: History,
}

impl Notes {
    fn of(record: &Record) -> Self {
        Self {
            version: VERSION,
            workload: record.workload.clone(),
            settings: record.settings.clone(),
            data_fingerprint: record.data.clone().unwrap_or_default().fingerprint,
            ..Self::default()
        }
    }

    fn write(&self, path: &Path, arrays: &Arrays) -> Result<()> {
        let notes = serde_json::to_string(self).expect("its keys are all strings");
        tensor_file::write(path, arrays, [(NOTES_KEY.into(), notes)].into())
    }
}

/// A checkpoint, read.
#[derive(Clone)]
pub struct SavedWeights {
    path: PathBuf,
    notes: Notes,
    weights: Arrays,
    optimizer_state: Arrays,
    /// This rank's.
    residual: Vec<f32>,
}

impl SavedWeights {
    /// Reads a checkpoint's file, or the best in a folder of them.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_file() {
            path.to_path_buf()
        } else {
            path.join(BEST)
        };
        if !path.exists() {
            return Err(Error::input(
                &path,
                "no such checkpoint; make one with --epochs and --checkpoint-dir",
            ));
        }
        let (mut arrays, metadata) = tensor_file::read(&path)?;
        let residual = arrays.remove(&format!("{RESIDUAL_PREFIX}{}", ranks().index));
        let residual = residual
            .map(|array| to_floats(array.as_bytes()))
            .unwrap_or_default();
        arrays.retain(|name, _| !name.starts_with(RESIDUAL_PREFIX));
        let notes = metadata
            .get(NOTES_KEY)
            .and_then(|notes| serde_json::from_str::<serde_json::Value>(notes).ok());
        let notes = notes.unwrap_or_default();
        if notes["version"]
            .as_u64()
            .is_some_and(|version| version > VERSION)
        {
            return Err(Error::input(
                &path,
                "a newer Burnmark wrote this checkpoint; update Burnmark",
            ));
        }
        let notes = serde_json::from_value(notes).map_err(|_| {
            Error::input(
                &path,
                "not a Burnmark checkpoint; give a file that --checkpoint-dir wrote",
            )
        })?;
        let (mut weights, mut optimizer_state) = (Arrays::new(), Arrays::new());
        for (name, array) in arrays {
            match name.strip_prefix(OPTIMIZER_PREFIX) {
                Some(slot) => optimizer_state.insert(slot.into(), array),
                None => weights.insert(name, array),
            };
        }
        Ok(Self {
            path,
            notes,
            weights,
            optimizer_state,
            residual,
        })
    }

    /// A setting of the run that wrote it.
    pub fn setting<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self
            .notes
            .settings
            .get(name)
            .and_then(|value| T::deserialize(value).ok());
        let cause = format!(
            "a checkpoint of {}, without the setting `{name}`; give one of this workload",
            self.notes.workload
        );
        value.ok_or_else(|| Error::input(&self.path, cause))
    }

    /// Refuses data other than the checkpoint was trained on.
    pub fn require_data(&self, fingerprint: &str) -> Result<()> {
        match self.notes.data_fingerprint == fingerprint {
            true => Ok(()),
            false => Err(Error::input(
                &self.path,
                "it was trained on other data; give the same --data and --seed",
            )),
        }
    }

    pub fn load_into<M: Module>(mut self, model: M) -> Result<M> {
        self.take_weights(model)
    }

    fn take_weights<M: Module>(&mut self, model: M) -> Result<M> {
        let misfit = |cause| {
            Error::input(
                &self.path,
                format!("{cause}; give the flags and data that it was trained with"),
            )
        };
        let model = parameters::load(model, &mut self.weights).map_err(misfit)?;
        match self.weights.keys().next() {
            Some(name) => Err(misfit(format!("the model has no weight `{name}`"))),
            None => Ok(model),
        }
    }

    fn require_same_run(&self, record: &Record, epochs_are_free: bool) -> Result<()> {
        let refuse = |change: String| {
            let remedy = "resume with the same settings, or start anew in another --checkpoint-dir";
            Err(Error::input(
                &self.path,
                format!("it was written {change}; {remedy}"),
            ))
        };
        if self.notes.workload != record.workload {
            return refuse(format!("by {}", self.notes.workload));
        }
        for (name, then) in &self.notes.settings {
            let now = record.settings.get(name).unwrap_or(then);
            let extended = name == "epochs" && epochs_are_free && now.as_u64() > then.as_u64();
            if now != then && !extended && !FREE_SETTINGS.contains(&name.as_str()) {
                return refuse(format!(
                    "with --{} {then}, not {now}",
                    name.replace('_', "-")
                ));
            }
        }
        self.require_data(&Notes::of(record).data_fingerprint)
    }
}

/// The folder that `fit` writes to, locked against a second run.
pub(super) struct Checkpoints {
    pub folder: PathBuf,
    /// Held by rank 0, which alone writes.
    _lock: Option<File>,
}

impl Checkpoints {
    pub fn open(folder: &Path, resume: bool) -> Result<Self> {
        if !ranks().is_first() {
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
        residuals: Arrays,
        history: History,
        record: &Record,
    ) -> Result<()> {
        let mut arrays = parameters::weights(learner.model())?;
        arrays.extend(residuals);
        let state = learner.optimizer.state()?.into_iter();
        arrays.extend(state.map(|(slot, array)| (format!("{OPTIMIZER_PREFIX}{slot}"), array)));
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

/// Every rank's residual, on rank 0. Every rank must call it.
pub(super) fn gather_residuals<M>(learner: &Learner<M>) -> Result<Arrays> {
    let mut residuals = Arrays::new();
    for rank in 0..ranks().count {
        let values =
            to_floats(&ranks().broadcast(rank, bytemuck::cast_slice(&learner.exchange.residual))?);
        if ranks().is_first() && !values.is_empty() {
            let shape = [values.len()];
            residuals.insert(
                format!("{RESIDUAL_PREFIX}{rank}"),
                TensorData::new(values, shape),
            );
        }
    }
    Ok(residuals)
}

pub(super) fn restore<M: Module>(
    mut saved: SavedWeights,
    model: M,
    config: OptimizerConfig,
    compression: Compression,
    ops: &Ops,
) -> Result<(Learner<M>, History)> {
    let model = saved.take_weights(model)?;
    let optimizer = Optimizer::restore(
        config,
        saved.notes.optimizer_updates,
        saved.optimizer_state,
        ops.device(),
    );
    let mut learner = Learner::new(model, optimizer, ops).compressing(compression);
    learner.exchange.residual = saved.residual;
    (learner.updates, learner.loss_scale) = (saved.notes.updates, saved.notes.loss_scale);
    Ok((learner, saved.notes.history))
}
