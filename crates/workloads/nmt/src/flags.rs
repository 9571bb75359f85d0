//! The flags, and the model that they or a checkpoint describe.

use crate::{
    corpus::LONGEST,
    model::{Architecture, Config},
};
use burnmark_core::{Error, Result};
use burnmark_harness::{
    Run, defaults,
    training::{ModelFlags, SavedWeights},
    values,
};
use clap::Parser;
use serde::Serialize;
use std::path::PathBuf;

pub const WIDEST_BUCKET: usize = 64;

/// Trains, scores and times a translation model; --batch-size counts one language's tokens, padding included
#[derive(Parser, Serialize)]
#[command(name = "nmt", mut_args = defaults(&[("model", "transformer"), ("batch_size", "4096"), ("epochs", "60"), ("learning_rate", "0.005"), ("lr_warmup", "0.2")]))]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub training: ModelFlags,
    /// The ending of the files to translate from
    #[arg(long, value_name = "CODE", default_value = "en")]
    pub source_language: String,
    /// The ending of the files to translate to
    #[arg(long, value_name = "CODE", default_value = "de")]
    pub target_language: String,
    /// The translation of each line of --data, where the two files' names do not pair them
    #[arg(long, value_name = "FILE", requires = "data")]
    #[serde(serialize_with = "values::any_path")]
    pub translations: Option<PathBuf>,
    /// Train and score in lower case
    #[arg(long)]
    pub lowercase: bool,
    /// Leave out lines that are blank in one language only, and count them
    #[arg(long)]
    pub skip_bad: bool,
    /// The most subwords to learn, for both languages together
    #[arg(long, value_name = "N", default_value = "10000", value_parser = clap::value_parser!(u32).range(8..=1 << 20))]
    pub vocabulary: u32,
    /// The most subwords in a training sentence, with its end [default: 100; synthetic ones have 24]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=LONGEST as i64))]
    pub seq_length: Option<u32>,
    /// Sentences are padded to a multiple of this; a GPU compiles kernels for each length
    #[arg(long, value_name = "N", default_value = "4", value_parser = |text: &str| values::count_up_to(text, WIDEST_BUCKET))]
    pub bucket_width: usize,
    /// Evaluate and save after every N updates, which then count as an epoch
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 1_000_000))]
    pub checkpoint_interval: Option<usize>,
    /// The hypotheses that the search keeps for each sentence
    #[arg(long, value_name = "N", default_value = "5", value_parser = |text: &str| values::count_up_to(text, 64))]
    pub beam_size: usize,
    /// The model's width [default: 128 for transformer, 512 for gnmt]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 1 << 16))]
    width: Option<usize>,
    /// The layers of the encoder, and of the decoder [default: 4 for transformer, 2 for gnmt]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 256))]
    layers: Option<usize>,
    /// The transformer's attention heads
    #[arg(long, value_name = "N", default_value = "4", value_parser = values::count)]
    heads: usize,
    /// The width inside the transformer's feed-forward blocks [default: twice --width]
    #[arg(long, value_name = "N", value_parser = values::count)]
    inner_width: Option<usize>,
    /// The probability of dropping each unit of an embedding or a layer's output
    #[arg(long, value_name = "P", default_value = "0.3", value_parser = values::below_one)]
    dropout: f64,
    /// The share of each label that is spread over all subwords in training
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = values::below_one)]
    pub label_smoothing: f64,
}

impl Flags {
    pub fn follow_preset(&mut self, run: &mut Run) {
        self.training.spell_preset(&Architecture::NAMES, run);
        if self.training.model == "gnmt" && !run.was_given("learning_rate") {
            self.training.learning_rate = 3e-4;
            run.set_setting("learning_rate", self.training.learning_rate);
        }
    }

    pub fn config(&mut self, saved: Option<&SavedWeights>, run: &mut Run) -> Result<Config> {
        let mut architecture = if self.training.model == "gnmt" {
            Architecture::Gnmt
        } else {
            Architecture::Transformer
        };
        if let Some(saved) = saved {
            saved.adopt("architecture", &mut architecture, run)?;
            saved.adopt("width", &mut self.width, run)?;
            saved.adopt("layers", &mut self.layers, run)?;
            saved.adopt("inner_width", &mut self.inner_width, run)?;
            saved.adopt("lowercase", &mut self.lowercase, run)?;
            saved.adopt("source_language", &mut self.source_language, run)?;
            saved.adopt("target_language", &mut self.target_language, run)?;
            // No weight's shape would show that these differ.
            (self.heads, self.vocabulary) = (saved.setting("heads")?, saved.setting("vocabulary")?);
            if !run.was_given("model") {
                run.set_setting("model", architecture);
            }
        }
        let is_gnmt = architecture == Architecture::Gnmt;
        let width = self.width.unwrap_or(if is_gnmt { 512 } else { 128 });
        let config = Config {
            architecture,
            words: self.vocabulary as usize,
            width,
            layers: self.layers.unwrap_or(if is_gnmt { 2 } else { 4 }),
            heads: self.heads,
            inner_width: self.inner_width.unwrap_or(2 * width),
            dropout: self.dropout,
        };
        if is_gnmt && config.layers < 2 {
            return Err(Error::usage(
                "gnmt attends between its first layer and its second; give --layers 2 or more",
            ));
        }
        if !is_gnmt && !width.is_multiple_of(config.heads) {
            return Err(Error::usage(format!(
                "{} heads cannot share a width of {width}; change --heads or --width",
                config.heads
            )));
        }
        run.set_setting("architecture", architecture);
        for (name, value) in [
            ("width", width),
            ("layers", config.layers),
            ("heads", config.heads),
            ("inner_width", config.inner_width),
        ] {
            run.set_setting(name, value);
        }
        Ok(config)
    }

    pub fn longest(&self, run: &mut Run) -> usize {
        let longest = self.seq_length.unwrap_or(if self.training.data.is_some() {
            100
        } else {
            24
        });
        run.set_setting("seq_length", longest);
        longest as usize
    }

    pub fn require_words(&self, words: usize) -> Result<()> {
        match words < self.beam_size {
            true => Err(Error::usage(format!(
                "{words} subwords cannot fill a beam of {}; lower --beam-size",
                self.beam_size
            ))),
            false => Ok(()),
        }
    }
}
