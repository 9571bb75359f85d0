//! A GLUE task as a [`Dataset`].

pub use crate::glue_task::TableFlags;

use crate::{BertFlags, Dataset, Encoder, Needs, Split, Target};
use burnmark_core::{
    Error, Result,
    metrics::Metric,
    record::{self, Warning},
    terminal,
};
use burnmark_data::{
    fingerprint::Fingerprint,
    glue::{self, Files, Reading, Task},
    local_path,
    text::file_name,
    tokenizer::Sequence,
};
use burnmark_harness::{
    Run,
    training::{Scores, Training},
};
use burnmark_models::bert::Head;
use serde::Serialize;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// Of the flags of a program that fine-tunes on these tasks.
pub const DEFAULTS: &[(&str, &str)] = &[
    ("model", "tiny"),
    ("seq_length", "128"),
    ("batch_size", "32"),
    ("epochs", "3"),
    ("learning_rate", "1e-4"),
    ("lr_warmup", "0.1"),
];

/// Of all nine tasks.
pub const METRICS: [Metric; 6] = [
    Metric::correlation("mcc"),
    Metric::correlation("pearson"),
    Metric::correlation("spearman"),
    Metric::share("accuracy"),
    Metric::share("f1"),
    Metric::loss("loss"),
];
const SYNTHETIC_EXAMPLES: usize = 4096;

#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
pub struct GlueFlags {
    /// CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE or WNLI [default: what the folder of --data is called, else SST-2]
    #[arg(long, alias = "task-name", value_name = "NAME")]
    #[serde(skip)]
    pub task: Option<Task>,
    /// Also evaluate the training set
    #[arg(long)]
    pub eval_train: bool,
    /// Write the best model's predictions for the test files, as GLUE's server wants them
    #[arg(long)]
    pub predict: bool,
}

pub fn head(task: Task) -> Head {
    Head::Sequence {
        outputs: task.outputs(),
    }
}

pub struct GlueSplit {
    task: Task,
    split: glue::Split,
    sequences: Vec<Sequence>,
    /// The model's output for each class.
    order: Vec<usize>,
    is_scored: bool,
    is_written: bool,
}

impl GlueSplit {
    fn logits(&self, outputs: &[Vec<f32>]) -> Vec<f32> {
        outputs
            .iter()
            .flat_map(|row| self.order.iter().map(|&output| row[output]))
            .collect()
    }
}

impl Split for GlueSplit {
    fn name(&self) -> &str {
        &self.split.name
    }

    fn sequences(&self) -> &[Sequence] {
        &self.sequences
    }

    fn is_scored(&self) -> bool {
        self.is_scored
    }

    fn score(&self, outputs: &[Vec<f32>]) -> Scores {
        let score = |labels: Vec<f32>| self.task.score(&self.logits(outputs), &labels);
        Scores {
            examples: outputs.len() as u64,
            metrics: self.split.labels().map(score).unwrap_or_default(),
        }
    }

    fn is_written(&self) -> bool {
        self.is_written
    }

    fn write(&self, outputs: &[Vec<f32>], folder: &Path) -> Result<()> {
        let path = self
            .split
            .write_submission(self.task, &self.logits(outputs), folder)?;
        let (name, path) = (self.name(), path.display());
        terminal::tell(format_args!("wrote the predictions for {name} to {path}"));
        Ok(())
    }
}

/// The examples that a run needs, as text.
#[derive(Default)]
struct Texts {
    train: Option<glue::Split>,
    scored: Vec<glue::Split>,
    test: Vec<glue::Split>,
    skipped: u64,
}

/// Reads or makes the examples that the mode needs, and names the encoder's outputs after the task's classes.
pub fn load(
    task: Task,
    own: &GlueFlags,
    flags: &BertFlags,
    encoder: &mut Encoder,
    training: &Training,
    run: &mut Run,
) -> Result<Dataset<GlueSplit>> {
    load_as(
        task,
        (own, &TableFlags::default()),
        flags,
        encoder,
        training,
        run,
    )
}

/// Like [`load`], heeding the names of columns and `--skip-bad`.
pub fn load_as(
    task: Task,
    (own, table): (&GlueFlags, &TableFlags),
    flags: &BertFlags,
    encoder: &mut Encoder,
    training: &Training,
    run: &mut Run,
) -> Result<Dataset<GlueSplit>> {
    let (needs, length) = (Needs::new(flags, training), flags.seq_length);
    if (own.predict || own.eval_train) && !needs.evaluation() {
        return Err(Error::usage(
            "--predict and --eval-train need --mode eval or fit; add one",
        ));
    }
    let mut texts = match &flags.training.data {
        Some(path) => read(task, &local_path(path)?, &table.reading(), own, needs, run)?,
        None if own.predict => return Err(Error::usage("--predict needs test files; give --data")),
        None => {
            let [train, dev] = needs.synthetic_counts(SYNTHETIC_EXAMPLES, length, training, run)?;
            let seed = run.seed().named("examples");
            let make = |name, count| {
                glue::Split::synthetic(task, name, count, length, &encoder.tokenizer, seed)
            };
            Texts {
                train: (needs.training() || own.eval_train)
                    .then(|| make("train", train))
                    .transpose()?,
                scored: Vec::from_iter(needs.evaluation().then(|| make("dev", dev)).transpose()?),
                ..Texts::default()
            }
        }
    };
    let mut fingerprint = Fingerprint::new();
    (texts.train.iter().chain(&texts.scored)).for_each(|split| split.add_to(&mut fingerprint));
    let count = |split: &glue::Split| split.examples.len() as u64;
    let description = record::Data {
        source: match &flags.training.data {
            Some(path) if task.is_own() => file_name(path),
            Some(_) => task.name.into(),
            None => record::Data::SYNTHETIC.into(),
        },
        fingerprint: fingerprint.finish(),
        train_examples: texts.train.as_ref().map(count),
        eval_examples: needs
            .evaluation()
            .then(|| texts.scored.iter().map(count).sum()),
        skipped: texts.skipped,
    };

    let order = output_order(task, encoder, run);
    let mut prepare = |split: glue::Split, is_scored, is_written| -> Result<GlueSplit> {
        let (sequences, cut) = split.encode(&encoder.tokenizer, length)?;
        if cut > 0 {
            let message = format!(
                "{cut} of the {} examples of {} were cut to {length} tokens",
                sequences.len(),
                split.name
            );
            run.warn(Warning::new(
                message,
                "raise --seq-length to keep them whole",
            ));
        }
        let order = order.clone();
        Ok(GlueSplit {
            task,
            split,
            sequences,
            order,
            is_scored,
            is_written,
        })
    };
    let mut splits = Vec::new();
    for split in texts.scored {
        // One file alone is also what `--predict` means.
        let is_written = split.labels().is_none() || (own.predict && texts.test.is_empty());
        splits.push(prepare(split, true, is_written)?);
    }
    for split in texts.test {
        splits.push(prepare(split, false, true)?);
    }
    let mut train = Vec::new();
    if let Some(split) = texts.train.take() {
        let target = |label: f32| match task.is_regression() {
            true => Target::Score(label),
            false => Target::Class(order[label as usize] as u32),
        };
        let targets = split.labels().unwrap_or_default().into_iter().map(target);
        let prepared = prepare(split, true, false)?;
        train = prepared.sequences.iter().cloned().zip(targets).collect();
        if own.eval_train && splits.iter().all(|split| split.name() != prepared.name()) {
            splits.push(prepared);
        }
    }
    Ok(Dataset {
        description,
        train,
        splits,
        main_metrics: &task.metrics[..if task.is_regression() { 2 } else { 1 }],
    })
}

fn read(
    task: Task,
    path: &Path,
    reading: &Reading,
    own: &GlueFlags,
    needs: Needs,
    run: &mut Run,
) -> Result<Texts> {
    let mut files = if path.is_dir() {
        Files::in_folder(task, path)?
    } else {
        needs.warn_of_single_file(run);
        Files {
            train: Some(path.into()),
            dev: vec![path.into()],
            test: Vec::new(),
        }
    };
    // Many sets have a labelled test split and no other to score. One that cannot be read is
    // taken too, so that the error is its own.
    let has_labels = |file: &PathBuf| {
        !glue::Split::read_as(task, file, reading).is_ok_and(|it| it.0.labels().is_none())
    };
    if needs.evaluation() && files.dev.is_empty() && files.test.iter().all(has_labels) {
        files.dev.clone_from(&files.test);
    }
    if needs.evaluation() && files.dev.is_empty() {
        return Err(Needs::no_dev_file(path));
    }
    if own.predict && path.is_dir() && files.test.is_empty() {
        return Err(Error::input(
            path,
            "the folder has no test file; add it, or leave out --predict",
        ));
    }
    let mut texts = Texts::default();
    // By file, since one may be read twice.
    let mut skipped = BTreeMap::new();
    let mut read = |file: &Path, needs_labels: bool| {
        let (mut split, left_out) = glue::Split::read_as(task, file, reading)?;
        if needs_labels && split.labels().is_none() {
            let cause = "it has no label column; give --label-column, or to predict its labels, name it alone with --mode eval";
            return Err(Error::input(file, cause));
        }
        split
            .warnings
            .drain(..)
            .for_each(|warning| run.warn(warning));
        skipped.insert(
            file.to_owned(),
            left_out + needs.limit(&mut split.examples, &split.name, run),
        );
        Ok(split)
    };
    if needs.training() || (own.eval_train && path.is_dir()) {
        let file = needs.training_file(path, files.train.as_ref(), files.dev.first())?;
        texts.train = Some(read(&file, true)?);
    }
    for file in files.dev.iter().filter(|_| needs.evaluation()) {
        texts.scored.push(read(file, path.is_dir())?);
    }
    for file in files.test.iter().filter(|_| own.predict) {
        texts.test.push(read(file, false)?);
    }
    texts.skipped = skipped.values().sum();
    Ok(texts)
}

/// The model's output for each class of the task. A new head gets the task's order and names.
fn output_order(task: Task, encoder: &mut Encoder, run: &mut Run) -> Vec<usize> {
    if !encoder.has_trained_head {
        encoder.config.labels = task.classes.iter().map(|&class| class.into()).collect();
    }
    task.order_of(&encoder.config.labels).unwrap_or_else(|| {
        // A table's own numbers are the outputs' numbers, if they begin at 0.
        let is_numbered = (0..)
            .zip(task.classes)
            .all(|(at, class)| class.parse() == Ok(at));
        let has_names = encoder
            .config
            .labels
            .iter()
            .any(|it| !it.starts_with("LABEL_"));
        if !is_numbered || (has_names && !task.is_own() && !task.is_regression()) {
            run.warn(Warning::new(
                format!(
                    "the model does not name its outputs as {task} does, so they are taken as {}",
                    task.classes.join(", ")
                ),
                "if they are in another order, say so in id2label of its config.json",
            ));
        }
        (0..task.outputs()).collect()
    })
}
