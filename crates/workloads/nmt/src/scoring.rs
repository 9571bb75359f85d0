//! Perplexity and BLEU, and the files of translations.

use crate::{
    batches::{self, Groups},
    corpus::{Corpus, HeldOut},
    model::Model,
    objective::Translation,
    search::search,
};
use burnmark_core::{
    Result, files,
    metrics::{self, Metric, bleu::bleu},
    record::Metrics,
};
use burnmark_harness::training::{Batch, Evaluation, Mode, Objective, Scorer, Scores};
use burnmark_ops::parameters;
use std::{cell::RefCell, collections::BTreeMap};

pub struct Scoring<'a> {
    corpus: &'a Corpus,
    translation: &'a Translation<'a>,
    bucket: usize,
    mode: Mode,
    /// By split, from the latest evaluation.
    translations: RefCell<BTreeMap<String, Vec<String>>>,
}

impl<'a> Scoring<'a> {
    pub fn new(
        corpus: &'a Corpus,
        translation: &'a Translation,
        bucket: usize,
        mode: Mode,
    ) -> Self {
        Self {
            corpus,
            translation,
            bucket,
            mode,
            translations: RefCell::default(),
        }
    }

    /// The mean loss of a token, and the translations. A timed step gets both for one batch.
    fn translate(
        &self,
        split: &HeldOut,
        evaluation: &mut Evaluation<Model>,
    ) -> Result<(f64, Vec<String>)> {
        let (model, ops) = (evaluation.model, evaluation.run.ops().keeping_weights());
        let mut order = Vec::from_iter(0..split.examples.len());
        let Groups(groups) = Groups::new(
            &split.examples,
            &mut order,
            self.bucket,
            evaluation.batch_size(),
            1,
        );
        let batches = groups.into_iter().map(|(rows, length)| {
            let batch = batches::batch(
                order[rows].iter().map(|&index| &split.examples[index]),
                length,
            );
            let work = self.translation.work(&batch).with_flops(0.0);
            (batch, work)
        });
        let answers = evaluation.time(batches, |batch: Batch| {
            let losses = self
                .translation
                .forward(model, &batch.upload(ops.device()), &ops);
            let loss: f64 = parameters::read(losses.first())?
                .into_iter()
                .map(f64::from)
                .sum();
            Ok((
                loss,
                search(
                    model,
                    &batch,
                    self.translation.beam,
                    usize::MAX,
                    &ops,
                    &mut |_| (),
                )?
                .best,
            ))
        })?;
        let mut texts = vec![String::new(); order.len()];
        for (&index, best) in order.iter().zip(answers.iter().flat_map(|it| &it.1)) {
            texts[index] = self.corpus.text(&best.words)?;
        }
        let tokens: usize = split.examples.iter().map(|[_, target]| target.len()).sum();
        Ok((
            answers.iter().map(|it| it.0).sum::<f64>() / tokens as f64,
            texts,
        ))
    }
}

impl Scorer<Model> for Scoring<'_> {
    fn splits(&self) -> Vec<String> {
        self.corpus
            .held_out
            .iter()
            .map(|it| it.name.clone())
            .collect()
    }

    fn score(&self, name: &str, evaluation: &mut Evaluation<Model>) -> Result<Scores> {
        let split = self
            .corpus
            .held_out
            .iter()
            .find(|it| it.name == name)
            .expect("one of ours");
        let (loss, texts) = self.translate(split, evaluation)?;
        let bleu = bleu(
            texts
                .iter()
                .zip(&split.references)
                .map(|(own, reference)| (&**own, &**reference)),
        );
        self.translations.borrow_mut().insert(name.into(), texts);
        Ok(Scores {
            examples: split.examples.len() as u64,
            metrics: metrics::named([("bleu", bleu), ("perplexity", loss.exp()), ("loss", loss)]),
        })
    }

    /// Perplexity breaks ties, since BLEU can stay at 0 for a while.
    fn is_better(&self, new: &Metrics, best: &Metrics, _: &[Metric]) -> bool {
        let rank = |it: &Metrics| (it["bleu"], it["loss"].map(|loss| -loss));
        rank(new) > rank(best)
    }

    /// In `eval`, writes each translation on its source's line.
    fn finish(&self, evaluation: &mut Evaluation<Model>) -> Result<()> {
        for split in self
            .corpus
            .held_out
            .iter()
            .filter(|_| self.mode == Mode::Eval)
        {
            let mut lines = vec![String::new(); split.lines.last().copied().unwrap_or(0)];
            for (line, text) in split.lines.iter().zip(
                self.translations
                    .borrow_mut()
                    .remove(&split.name)
                    .unwrap_or_default(),
            ) {
                lines[line - 1] = text;
            }
            let path = evaluation
                .run
                .folder()
                .join(format!("translations-{}.txt", split.name));
            files::write_atomically(&path, (lines.join("\n") + "\n").as_bytes())?;
        }
        Ok(())
    }
}
