//! A task's examples, ready to train on and to score.

use crate::{BertFlags, Target};
use burnmark_core::{
    Error, Result,
    record::{self, Warning},
};
use burnmark_data::tokenizer::Sequence;
use burnmark_harness::{
    Run,
    training::{Mode, Scores, Training},
};
use std::path::{Path, PathBuf};

/// Examples that the model is run over. Its outputs come as a row for each sequence, with padding.
pub trait Split {
    fn name(&self) -> &str;

    fn sequences(&self) -> &[Sequence];

    /// Whether it is evaluated: after each epoch of `fit`, or once by `eval`.
    fn is_scored(&self) -> bool;

    fn score(&self, outputs: &[Vec<f32>]) -> Scores;

    /// Whether the best model's predictions for it go into the run's folder.
    fn is_written(&self) -> bool;

    fn write(&self, outputs: &[Vec<f32>], folder: &Path) -> Result<()>;
}

pub struct Dataset<S> {
    pub description: record::Data,
    pub train: Vec<(Sequence, Target)>,
    /// The first that is scored decides the best snapshot.
    pub splits: Vec<S>,
    /// The first is what `--target` refers to, and their mean ranks snapshots.
    pub main_metrics: &'static [&'static str],
}

/// Which examples a mode needs, so that no other file is read.
#[derive(Clone, Copy)]
pub struct Needs {
    mode: Mode,
    calibrates: bool,
    max_examples: Option<usize>,
}

impl Needs {
    pub fn new(flags: &BertFlags, training: &Training) -> Self {
        Self {
            mode: training.mode,
            calibrates: training.calibrates(),
            max_examples: flags.max_examples,
        }
    }

    pub fn training(self) -> bool {
        self.mode != Mode::Eval || self.calibrates
    }

    pub fn evaluation(self) -> bool {
        matches!(self.mode, Mode::Fit | Mode::Eval)
    }

    /// The file to take training steps on. Steps that are only timed may take the dev file's.
    pub fn training_file(
        self,
        folder: &Path,
        train: Option<&PathBuf>,
        dev: Option<&PathBuf>,
    ) -> Result<PathBuf> {
        let file = train.or(dev.filter(|_| !self.evaluation()));
        let cause = "the folder has no training file; add it, use --mode eval, or name one file";
        file.cloned().ok_or_else(|| Error::input(folder, cause))
    }

    /// The error for a folder without a file to evaluate.
    pub fn no_dev_file(folder: &Path) -> Error {
        Error::input(
            folder,
            "the folder has no dev file to evaluate; add it, or name one file",
        )
    }

    /// Says that one file serves for both training and evaluation, if it does.
    pub fn warn_of_single_file(self, run: &mut Run) {
        if self.mode == Mode::Eval && self.calibrates {
            run.warn(Warning::new(
                "int8 is calibrated on examples that it is then scored on, since --data is one file",
                "give a folder with a training file, or scales that --calibration saved from other data",
            ));
        } else if self.mode == Mode::Fit {
            run.warn(Warning::new(
                "the scores are of the examples that were trained on, since --data is one file",
                "give a folder with a training and a dev file to measure quality",
            ));
        }
    }

    /// Applies `--max-examples` to the examples of `name`, and gives how many it left out.
    pub fn limit<T>(self, examples: &mut Vec<T>, name: &str, run: &mut Run) -> u64 {
        let (count, most) = (examples.len(), self.max_examples.unwrap_or(usize::MAX));
        if count > most {
            examples.truncate(most);
            run.warn(Warning::new(
                format!("only the first {most} of the {count} examples of {name} are used"),
                "leave out --max-examples for scores that compare with published ones",
            ));
        }
        (count - examples.len()) as u64
    }

    /// How many synthetic examples to train on, `usual` or one update's, and how many to score.
    pub fn synthetic_counts(
        self,
        usual: usize,
        length: usize,
        training: &Training,
        run: &Run,
    ) -> Result<[usize; 2]> {
        let most = self.max_examples.unwrap_or(usize::MAX);
        let train = usual.max(training.global_batch_size).min(most);
        run.require_host_memory(8.0 * train as f64 * length as f64, "lower --accumulate")?;
        Ok([train, (usual / 8).min(most)])
    }
}
