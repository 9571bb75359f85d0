//! One checkpoint's file: its arrays, and our notes in its metadata.

use super::learner::LossScale;
use crate::{command_line::settings::Settings, run::Run};
use burn::{module::Module, tensor::DType};
use burnmark_core::{
    Error, Result,
    record::{Evaluation, Record, Target},
};
use burnmark_ops::{
    parameters::{self, Arrays},
    tensor_file,
};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub(super) const BEST: &str = "best.safetensors";
/// The key of our notes in the file's metadata.
const NOTES_KEY: &str = "burnmark";
const VERSION: u64 = 1;
pub(super) const OPTIMIZER_PREFIX: &str = "optimizer/";
/// Followed by a rank: what `--compress` has held back there.
pub(super) const RESIDUAL_PREFIX: &str = "residual/";

/// Settings that leave the weights as they would be. The data is compared by its fingerprint.
const FREE_SETTINGS: [&str; 14] = [
    "checkpoint_every",
    "data",
    "device",
    "keep_checkpoints",
    "no_check",
    "pipelined",
    "profile_ops",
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

impl History {
    /// Those that have been evaluated.
    pub fn epochs(&self) -> u64 {
        self.evaluations.last().map_or(0, |last| last.epoch)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    pub version: u64,
    pub workload: String,
    pub settings: Settings,
    pub data_fingerprint: String,
    pub updates: u64,
    pub optimizer_updates: u64,
    pub loss_scale: Option<LossScale>,
    pub history: History,
    /// Of all arrays. The first checkpoints had none.
    pub checksum: Option<u32>,
}

/// CRC-32C of each array's name and bytes, in the order of the names.
pub(super) fn checksum(arrays: &Arrays) -> u32 {
    let parts = arrays
        .iter()
        .flat_map(|(name, array)| [name.as_bytes(), array.as_bytes()]);
    parts.fold(0, crc32c::crc32c_append)
}

impl Notes {
    pub fn of(record: &Record) -> Self {
        Self {
            version: VERSION,
            workload: record.workload.clone(),
            settings: record.settings.clone(),
            data_fingerprint: record.data.clone().unwrap_or_default().fingerprint,
            ..Self::default()
        }
    }

    pub fn write(mut self, path: &Path, arrays: &Arrays) -> Result<()> {
        self.checksum = Some(checksum(arrays));
        let notes = serde_json::to_string(&self).expect("its keys are all strings");
        tensor_file::write(path, arrays, [(NOTES_KEY.into(), notes)].into())
    }
}

/// A checkpoint, read.
#[derive(Clone)]
pub struct SavedWeights {
    path: PathBuf,
    pub(super) notes: Notes,
    pub(super) weights: Arrays,
    pub(super) optimizer_state: Arrays,
    /// By rank.
    pub(super) residuals: Arrays,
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
        let (arrays, metadata) = tensor_file::read(&path)?;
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
        let mut saved = Self {
            path,
            notes,
            weights: Arrays::new(),
            optimizer_state: Arrays::new(),
            residuals: Arrays::new(),
        };
        if (saved.notes.checksum).is_some_and(|stored| stored != checksum(&arrays)) {
            return Err(saved.damaged("its arrays do not give its checksum"));
        }
        for (name, array) in arrays {
            // Floats of every width have been read as f32.
            if array.dtype() != DType::F32 {
                return Err(saved.damaged(&format!("`{name}` is not of f32")));
            }
            match (
                name.strip_prefix(OPTIMIZER_PREFIX),
                name.strip_prefix(RESIDUAL_PREFIX),
            ) {
                (Some(slot), _) => saved.optimizer_state.insert(slot.into(), array),
                (_, Some(rank)) => saved.residuals.insert(rank.into(), array),
                _ => saved.weights.insert(name, array),
            };
        }
        Ok(saved)
    }

    pub(super) fn damaged(&self, cause: &str) -> Error {
        let remedy = "put an earlier one in its place, or train anew in another --checkpoint-dir";
        Error::input(&self.path, format!("damaged checkpoint: {cause}; {remedy}"))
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

    /// Takes over a setting that shapes the model, unless the user has given it.
    pub fn adopt<T: Serialize + serde::de::DeserializeOwned>(
        &self,
        name: &str,
        value: &mut T,
        run: &mut Run,
    ) -> Result<()> {
        if !run.was_given(name) {
            *value = self.setting(name)?;
            run.set_setting(name, &*value);
        }
        Ok(())
    }

    /// Where the workload's own files lie.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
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

    /// `model` with the weights of `saved`, if there are any.
    pub fn or_fresh<M: Module>(saved: Option<&Self>, model: M) -> Result<M> {
        match saved {
            Some(saved) => saved.clone().load_into(model),
            None => Ok(model),
        }
    }

    pub(super) fn take_weights<M: Module>(&mut self, model: M) -> Result<M> {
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

    pub(super) fn require_same_run(&self, record: &Record, epochs_are_free: bool) -> Result<()> {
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
