//! SQuAD's files, or synthetic questions, as windows to train on and to score.

use crate::Flags;
use burnmark_bert_common::{Dataset, Needs, Split, Target};
use burnmark_core::{
    Error, Result,
    record::{self, Warning},
};
use burnmark_data::{
    fingerprint::Fingerprint,
    local_path,
    squad::{Decoding, Files, Predictions, Set, SpanLogits, Version, WindowSettings, Windows},
    text::file_name,
    tokenizer::{Sequence, Tokenizer},
};
use burnmark_harness::{
    Run,
    training::{Scores, Training},
};
use std::path::Path;

const SYNTHETIC_QUESTIONS: usize = 1024;
/// BERT's own lengths, for windows of 384.
const USUAL_STRIDE: usize = 128;
const USUAL_QUESTION_LENGTH: usize = 64;

/// The questions to evaluate.
pub struct Questions {
    set: Set,
    windows: Windows,
    rules: Decoding,
}

impl Questions {
    fn decode(&self, outputs: &[Vec<f32>]) -> Predictions<'_> {
        let without_padding = |(row, sequence): (&Vec<f32>, &Sequence)| {
            let (start, end) = row.split_at(row.len() / 2);
            let [start, end] = [start, end].map(|logits| logits[..sequence.ids.len()].to_vec());
            SpanLogits { start, end }
        };
        let logits: Vec<_> = outputs
            .iter()
            .zip(self.sequences())
            .map(without_padding)
            .collect();
        Predictions::new(&self.set, &self.windows, &logits, self.rules)
    }
}

impl Split for Questions {
    fn name(&self) -> &str {
        "dev"
    }

    fn sequences(&self) -> &[Sequence] {
        &self.windows.sequences
    }

    fn is_scored(&self) -> bool {
        true
    }

    fn score(&self, outputs: &[Vec<f32>]) -> Scores {
        Scores {
            examples: labelled(&self.set),
            metrics: self.decode(outputs).score(),
        }
    }

    fn is_written(&self) -> bool {
        true
    }

    fn write(&self, outputs: &[Vec<f32>], folder: &Path) -> Result<()> {
        self.decode(outputs).write(folder)
    }
}

fn labelled(set: &Set) -> u64 {
    set.questions
        .iter()
        .filter(|question| question.answers.is_some())
        .count() as u64
}

/// Reads or makes the questions that the mode needs.
pub fn load(
    flags: &Flags,
    tokenizer: &Tokenizer,
    training: &Training,
    run: &mut Run,
) -> Result<Dataset<Questions>> {
    let (needs, settings) = (
        Needs::new(&flags.bert, training),
        window_settings(flags, run),
    );
    let mut description = record::Data::default();
    let [train, dev] = match &flags.bert.training.data {
        Some(path) => read(&local_path(path)?, flags, needs, &mut description, run)?,
        None => {
            description.source = record::Data::SYNTHETIC.into();
            let [train, dev] =
                needs.synthetic_counts(SYNTHETIC_QUESTIONS, settings.length, training, run)?;
            let version = flags.squad_version.unwrap_or(Version::V1);
            let make = |name, count| {
                Set::synthetic(
                    version,
                    count,
                    settings.length,
                    tokenizer,
                    run.seed().named(name),
                )
            };
            [
                needs.training().then(|| make("train", train)).transpose()?,
                needs.evaluation().then(|| make("dev", dev)).transpose()?,
            ]
        }
    };
    let mut fingerprint = Fingerprint::new();
    for set in train.iter().chain(&dev) {
        set.add_to(&mut fingerprint);
        run.set_setting("squad_version", set.version.to_string());
    }
    description.fingerprint = fingerprint.finish();
    let mut dataset = Dataset {
        description,
        train: Vec::new(),
        splits: Vec::new(),
        main_metrics: &["f1"],
    };

    if let Some(set) = train {
        let (examples, left_out, warning) =
            windows(&set, tokenizer, settings, run)?.into_training(&set);
        warning.into_iter().for_each(|warning| run.warn(warning));
        dataset.description.skipped += left_out;
        dataset.description.train_examples = Some(set.questions.len() as u64 - left_out);
        dataset.train = examples
            .into_iter()
            .map(|(ids, span)| (ids, Target::Span(span)))
            .collect();
    }
    if let Some(set) = dev {
        let unlabelled = set.questions.len() as u64 - labelled(&set);
        if unlabelled > 0 {
            let message = format!(
                "{unlabelled} of {} questions give no answers, so they get a prediction and no score",
                set.questions.len()
            );
            run.warn(Warning::new(
                message,
                "add their answers to have them scored",
            ));
        }
        dataset.description.eval_examples = Some(labelled(&set));
        dataset.splits.push(Questions {
            windows: windows(&set, tokenizer, settings, run)?,
            set,
            rules: Decoding {
                n_best: flags.n_best_size,
                answer_length: flags.max_answer_length,
                null_threshold: flags.null_score_diff_threshold as f32,
            },
        });
    }
    Ok(dataset)
}

fn window_settings(flags: &Flags, run: &mut Run) -> WindowSettings {
    let length = flags.bert.seq_length;
    let stride = flags.doc_stride.unwrap_or(USUAL_STRIDE.min(length / 2));
    let question_length = flags
        .max_query_length
        .unwrap_or(USUAL_QUESTION_LENGTH.min(length / 2));
    run.set_setting("doc_stride", stride);
    run.set_setting("max_query_length", question_length);
    WindowSettings {
        length,
        stride,
        question_length,
    }
}

fn windows(
    set: &Set,
    tokenizer: &Tokenizer,
    settings: WindowSettings,
    run: &mut Run,
) -> Result<Windows> {
    let windows = Windows::new(set, tokenizer, settings)?;
    let (cut, all) = (windows.cut_questions(), set.questions.len());
    if cut > 0 {
        let message = format!(
            "{cut} of {all} questions were cut to {} tokens",
            settings.question_length
        );
        run.warn(Warning::new(
            message,
            "raise --max-query-length to keep them whole",
        ));
    }
    Ok(windows)
}

/// The sets to train on and to evaluate. Notes their name, and what `--max-examples` left out.
fn read(
    path: &Path,
    flags: &Flags,
    needs: Needs,
    description: &mut record::Data,
    run: &mut Run,
) -> Result<[Option<Set>; 2]> {
    let wanted = flags.squad_version;
    let mut read = |file: &Path| {
        let (mut set, left_out) = Set::read_as(file, flags.input.skip_bad)?;
        if wanted.is_some_and(|wanted| wanted != set.version) {
            let cause = format!(
                "it is of version {}; leave out --squad-version",
                set.version
            );
            return Err(Error::input(file, cause));
        }
        set.warnings.drain(..).for_each(|warning| run.warn(warning));
        let name = file_name(file);
        description.skipped += left_out + needs.limit(&mut set.questions, &name, run);
        description.source = if file == path {
            name
        } else {
            format!("SQuAD {}", set.version)
        };
        Ok(set)
    };
    if !path.is_dir() {
        let set = read(path)?;
        needs.warn_of_single_file(run);
        return Ok([
            needs.training().then(|| set.clone()),
            needs.evaluation().then_some(set),
        ]);
    }
    let Files { train, dev } = Files::in_folder(path, wanted)?;
    let train = needs
        .training()
        .then(|| needs.training_file(path, train.as_ref(), dev.as_ref()));
    let dev = needs
        .evaluation()
        .then(|| dev.ok_or_else(|| Needs::no_dev_file(path)));
    let [train, dev] =
        [train.transpose()?, dev.transpose()?].map(|file| file.map(|file| read(&file)));
    Ok([train.transpose()?, dev.transpose()?])
}
