//! `--mode infer`, which times the search, and what the twin needs to search alike.

use crate::{
    batches::{self, Buckets},
    corpus::{Corpus, Example},
    model::Model,
    objective::Translation,
    search::{Found, search},
};
use burn::tensor::TensorData;
use burnmark_core::{
    Error, Result,
    check::{Verdict, relative_error},
    files,
};
use burnmark_harness::{
    Run,
    training::{Batch, Batches, Objective, Parts, Source, Training},
};
use burnmark_ops::{Ops, parameters};
use serde_json::json;

/// The sentences whose translations the reference scores again.
const CHECKED: usize = 8;

pub fn time(
    translation: &Translation,
    parts: &Parts<Model>,
    training: &Training,
    run: &mut Run,
) -> Result<()> {
    let ops = run.ops().keeping_weights();
    let (_, batch, found) = training.time_generation(parts, run, |model, batch, tick| {
        search(model, batch, translation.beam, usize::MAX, &ops, tick)
    })?;
    drop(ops);
    let tolerance = run.arithmetic().tolerances().output;
    run.check("the search against cpu stock f32", || {
        verdict(translation, &batch, &found, tolerance)
    })?;
    training.check(parts, Some(batch), run)
}

/// Rounding may break a tie the other way, so tokens are not compared. The reference scores the
/// tokens that were found, without a cache, and makes the first choice again.
fn verdict(
    translation: &Translation,
    batch: &Batch,
    found: &Found,
    tolerance: f64,
) -> Result<Verdict> {
    let (ops, beam, count) = (
        Ops::reference(),
        translation.beam,
        batch.rows().min(CHECKED),
    );
    let model = translation.model(ops.device())?;
    let rows = Vec::from_iter((0..count).map(|it| it * (batch.rows() - 1) / (count - 1).max(1)));
    let (batch, mut verdict) = (batch.select(&rows), Verdict::default());
    // From that of a blind guess, which would otherwise be most of each value.
    let above_chance = |logs: Vec<f32>| {
        Vec::from_iter(
            logs.into_iter()
                .map(|it| it + (translation.config.words as f32).ln()),
        )
    };
    let mut compare = |subject, actual, expected| {
        verdict.compare(
            subject,
            relative_error(&above_chance(actual), &above_chance(expected), 1.0),
            tolerance,
        );
    };

    let first = search(&model, &batch, beam, 1, &ops, &mut |_| ())?.first_logs;
    let own = rows
        .iter()
        .flat_map(|row| &found.first_logs[row * beam..][..beam]);
    compare(
        "the search's likeliest first words",
        own.copied().collect(),
        first,
    );

    let sources = batch
        .values::<i32>("source")
        .chunks(batch.shape("source")[1]);
    let sources = sources.zip(batches::lengths(&batch, "source_mask"));
    let examples: Vec<Example> = (sources.zip(&rows))
        .map(|((ids, length), &row)| {
            [
                ids[..length].iter().map(|&it| it as u32).collect(),
                found.best[row].words.clone(),
            ]
        })
        .collect();
    let length = examples.iter().flatten().map(Vec::len).fold(1, usize::max);
    let input = batches::batch(examples.iter(), length).upload(ops.device());
    let losses = parameters::read(translation.forward(&model, &input, &ops).first())?;
    let expected =
        (losses.chunks(length).zip(&examples)).flat_map(|(row, [_, words])| &row[..words.len()]);
    let own = rows.iter().flat_map(|&row| &found.best[row].logs);
    compare(
        "the search's log-probabilities",
        own.copied().collect(),
        expected.map(|loss| -loss).collect(),
    );
    Ok(verdict)
}

/// Adds to the export the first batch's translations, or else what scoring a trained twin needs.
pub fn export(
    translation: &Translation,
    buckets: &Buckets,
    corpus: &Corpus,
    training: &Training,
    run: &Run,
) -> Result<()> {
    if !translation.searches {
        let Some(subwords) = &corpus.subwords else {
            return Ok(());
        };
        let splits = corpus.held_out.iter().map(|split| {
            let sources = Vec::from_iter(split.examples.iter().map(|it| &it[0]));
            json!({"name": split.name, "sources": sources, "references": split.references})
        });
        let text = json!(Vec::from_iter(splits)).to_string();
        files::write_atomically(&run.folder().join("held_out.json"), text.as_bytes())?;
        return subwords.write(run.folder());
    }
    let model = translation.model(run.device())?;
    let first =
        buckets.batches(0, Batches::new(0..training.batch_size, training.batch_size))?(&model);
    let first = first.ok_or_else(|| Error::internal("there is no batch"))??;
    let best = search(
        &model,
        &first,
        translation.beam,
        usize::MAX,
        &run.ops().keeping_weights(),
        &mut |_| (),
    )?
    .best;
    let length = best.iter().map(|it| it.words.len()).fold(1, usize::max);
    let padded = best.iter().flat_map(|it| {
        it.words
            .iter()
            .map(|&word| word as i32)
            .chain(std::iter::repeat(-1))
            .take(length)
    });
    run.export_arrays(
        "search",
        &[(
            "words".into(),
            TensorData::new(padded.collect(), [best.len(), length]),
        )]
        .into(),
    )
}
