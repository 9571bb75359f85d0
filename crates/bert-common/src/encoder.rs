//! From `--model` and `--tokenizer` to a configuration, weights and a tokenizer.

use crate::{BertFlags, InputFlags};
use burn::tensor::Device;
use burnmark_core::{Error, Result, random::Seed, record::Warning};
use burnmark_data::{hub::Source, tokenizer::Tokenizer};
use burnmark_harness::{
    Run,
    training::{Footprint, Mode, Training},
    values,
};
use burnmark_models::{
    bert::{Bert, CONFIG_FILE, Config, Head, Loaded, WEIGHTS_FILE},
    weights,
};
use burnmark_ops::Implementation;
use std::path::{Path, PathBuf};

/// A model that has been found and can be built on any device.
pub struct Encoder {
    pub config: Config,
    pub head: Head,
    pub tokenizer: Tokenizer,
    /// Whether the head's weights were loaded, and are not random.
    pub has_trained_head: bool,
    /// Where the weights are; a preset has none.
    folder: Option<PathBuf>,
    fresh_head: bool,
    pub(crate) pooler_dropout: f64,
    seed: Seed,
}

impl Encoder {
    /// Finds the model of the flags, and refuses one that does not fit them or the machine.
    pub fn find(flags: &BertFlags, head: Head, training: &Training, run: &mut Run) -> Result<Self> {
        Self::find_beside(None, flags, head, training, run)
    }

    /// The same, where a preset takes the tokenizer of `other`.
    pub fn find_beside(
        other: Option<&Self>,
        flags: &BertFlags,
        head: Head,
        training: &Training,
        run: &mut Run,
    ) -> Result<Self> {
        Self::find_as(other, flags, InputFlags::default(), head, training, run)
    }

    /// The same, heeding `--fresh-head`.
    pub fn find_as(
        other: Option<&Self>,
        flags: &BertFlags,
        input: InputFlags,
        head: Head,
        training: &Training,
        run: &mut Run,
    ) -> Result<Self> {
        if input.fresh_head && !training.mode.trains() {
            return Err(Error::usage(
                "a fresh head must be trained; add --epochs, or leave out --fresh-head",
            ));
        }
        let name = model_name(flags, training, run)?;
        let (config, source) = locate(&name, "model", flags, training, run)?;
        let config = flags.dropout.into_iter().fold(config, Config::with_dropout);
        run.set_setting("dropout", config.hidden_dropout);
        let widest = flags.seq_length * config.intermediate_size.max(config.hidden_size);
        training.require_widest_tensor(widest as f64, run)?;
        training.require_memory(footprint(&config, flags.seq_length, run), run)?;
        let tokenizer = match other.filter(|_| source.is_none()) {
            Some(other) => other.tokenizer.clone(),
            None => find_tokenizer(&name, "model", flags, source.as_ref(), &config, run)?,
        };
        let seed = run.seed().named("weights");
        let (encoder, fresh) =
            Self::open(config, source, (head, input.fresh_head), tokenizer, seed)?;
        announce_new_head(&fresh, flags, input, training.mode, run);
        Ok(encoder)
    }

    /// Finds the model of `--teacher`, which is never trained.
    pub fn find_teacher(
        name: &str,
        flags: &BertFlags,
        head: Head,
        training: &Training,
        run: &mut Run,
    ) -> Result<Self> {
        let (config, source) = locate(name, "teacher", flags, training, run)?;
        run.require_device_memory(4.0 * config.parameters(), "choose a smaller --teacher")?;
        let tokenizer = find_tokenizer(name, "teacher", flags, source.as_ref(), &config, run)?;
        let seed = run.seed().named("teacher");
        Ok(Self::open(config, source, (head, false), tokenizer, seed)?.0)
    }

    /// What `teacher`, or else the model of the flags, calls its outputs.
    pub(crate) fn output_names(
        teacher: Option<&str>,
        flags: &BertFlags,
        training: &Training,
        run: &mut Run,
    ) -> Result<Vec<String>> {
        let (config, _) = match teacher {
            Some(name) => locate(name, "teacher", flags, training, run)?,
            None => locate(
                &model_name(flags, training, run)?,
                "model",
                flags,
                training,
                run,
            )?,
        };
        Ok(config.labels)
    }

    /// Loads the weights once, so that a fault shows before the data is read. Also gives the names
    /// of those that the checkpoint lacks.
    fn open(
        mut config: Config,
        source: Option<Source>,
        (head, fresh_head): (Head, bool),
        tokenizer: Tokenizer,
        seed: Seed,
    ) -> Result<(Self, Vec<String>)> {
        let tokens = tokenizer.size();
        if source.is_some() && tokens > config.vocab_size {
            return Err(Error::usage(format!(
                "the tokenizer has {tokens} tokens and the model {}; give the model's own --tokenizer",
                config.vocab_size
            )));
        }
        config.vocab_size = config.vocab_size.max(tokens);
        let folder = source
            .map(|source| weights::gather(|it| source.optional_file(it), |it| source.file(it)))
            .transpose()?;
        let mut encoder = Self {
            config,
            head,
            tokenizer,
            has_trained_head: false,
            folder,
            fresh_head,
            pooler_dropout: 0.0,
            seed,
        };
        let Some(loaded) = encoder.load(&Device::flex())? else {
            return Ok((encoder, Vec::new()));
        };
        encoder.has_trained_head = loaded.fresh.is_empty();
        encoder.pooler_dropout = loaded.model.pooler_dropout();
        Ok((encoder, loaded.fresh))
    }

    fn load(&self, device: &Device) -> Result<Option<Loaded>> {
        let load = match self.fresh_head {
            true => Bert::load_with_fresh_head,
            false => Bert::load,
        };
        let from = |folder| load(folder, &self.config, self.head, self.seed, device);
        self.folder.as_deref().map(from).transpose()
    }

    /// For sequences of `length`, without the head's own tensors.
    pub fn footprint(&self, length: usize, run: &Run) -> Footprint {
        footprint(&self.config, length, run)
    }

    /// The same weights at every call.
    pub fn build(&self, device: &Device) -> Result<Bert> {
        Ok(match self.load(device)? {
            Some(loaded) => loaded.model,
            None => Bert::new(&self.config, self.head, self.seed, device),
        })
    }

    /// Writes a folder that `--model` and `transformers` both load. It holds no optimizer state.
    pub fn save(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.tokenizer.save(folder)?;
        model.save(folder)
    }
}

/// The configuration of the model that `--flag name` means, and where it is, unless it is a preset.
fn locate(
    name: &str,
    flag: &str,
    flags: &BertFlags,
    training: &Training,
    run: &mut Run,
) -> Result<(Config, Option<Source>)> {
    let name = values::preset(name, &Config::PRESETS).unwrap_or(name);
    let (config, source) = match Config::preset(name) {
        Some(config) => {
            run.set_setting(flag, name);
            (config, None)
        }
        None => {
            training.require_data_for_loaded_weights()?;
            let source = Source::find(name).map_err(mention_presets)?;
            let folder = source
                .folder_with(&[CONFIG_FILE])
                .map_err(mention_presets)?;
            run.set_setting(flag, source.name());
            (Config::read(&folder)?, Some(source))
        }
    };
    if flags.seq_length > config.max_positions {
        let (length, most) = (flags.seq_length, config.max_positions);
        let message =
            format!("--seq-length {length} is over the {flag}'s {most} positions; lower it");
        return Err(Error::usage(message));
    }
    Ok((config, source))
}

fn announce_new_head(
    fresh: &[String],
    flags: &BertFlags,
    input: InputFlags,
    mode: Mode,
    run: &mut Run,
) {
    let overwritten = !mode.trains() && flags.training.checkpoint_dir.is_some();
    if fresh.is_empty() || overwritten {
        return;
    }
    let cause = match input.fresh_head {
        true => "the head is a fresh one",
        false => "the model has no head for this task",
    };
    let message = format!("{cause}, so {} are random", fresh.join(", "));
    if mode == Mode::Eval {
        let remedy = "its scores mean nothing until it is fine-tuned with --epochs";
        run.warn(Warning::new(message, remedy));
    } else {
        run.tell(&message);
    }
}

/// `--model`, or else the model that `fit` left in the `--checkpoint-dir` of `eval` or `infer`.
fn model_name(flags: &BertFlags, training: &Training, run: &Run) -> Result<String> {
    let (name, resumes) = (&flags.training.model, flags.training.resume);
    let Some(folder) = &flags.training.checkpoint_dir else {
        return Ok(name.clone());
    };
    let holds_model = folder.join(WEIGHTS_FILE).exists();
    if !training.mode.trains() {
        let saved = folder
            .to_str()
            .filter(|_| holds_model && !run.was_given("model"));
        // With its `./`, a folder named `tiny` is not the preset.
        return Ok(saved.map_or(name.clone(), |folder| {
            Path::new(".").join(folder).display().to_string()
        }));
    }
    let is_source = Config::preset(name).is_none()
        && Path::new(name).canonicalize().ok() == folder.canonicalize().ok();
    if holds_model && (is_source || !resumes) {
        let remedy = if is_source {
            "give"
        } else {
            "add --resume, or give"
        };
        let folder = folder.display();
        let message = format!("{folder} already holds a model; {remedy} another --checkpoint-dir");
        return Err(Error::usage(message));
    }
    Ok(name.clone())
}

fn mention_presets(mut error: Error) -> Error {
    error.message += &format!(" (the presets are {})", Config::PRESETS.join(", "));
    error
}

fn find_tokenizer(
    name: &str,
    flag: &str,
    flags: &BertFlags,
    model: Option<&Source>,
    config: &Config,
    run: &mut Run,
) -> Result<Tokenizer> {
    match (&flags.tokenizer, model) {
        (Some(name), _) => Tokenizer::load(&Source::find(name)?),
        (None, Some(model)) => {
            let tokenizer = Tokenizer::load(model)?;
            require_whole_vocabulary(model, &tokenizer, config, run)?;
            Ok(tokenizer)
        }
        (None, None) if flags.training.data.is_none() => {
            Ok(Tokenizer::synthetic(config.vocab_size))
        }
        (None, None) => Err(Error::usage(format!(
            "the preset `{name}` has no tokenizer to read --data with; give a pretrained --{flag}, \
             or add one, as in --tokenizer google-bert/bert-base-uncased"
        ))),
    }
}

/// Unlike JSON, a `vocab.txt` that was cut short still reads. Only the model's size can show it.
fn require_whole_vocabulary(
    model: &Source,
    tokenizer: &Tokenizer,
    config: &Config,
    run: &mut Run,
) -> Result<()> {
    /// Embeddings are often padded to a multiple of this. Some published models have 5% to spare.
    const PADDING: usize = 128;
    let (tokens, expected) = (tokenizer.size(), config.vocab_size);
    if tokens + PADDING > expected || model.optional_file("tokenizer.json")?.is_some() {
        return Ok(());
    }
    let cause = format!("vocab.txt has {tokens} tokens and the model {expected}");
    let remedy = "if it was cut short, copy it again; if it is whole, name it with --tokenizer";
    if tokens < expected - expected / 10 {
        let path = model.folder_with(&["vocab.txt"])?;
        return Err(Error::input(&path, format!("{cause}; {remedy}")));
    }
    run.warn(Warning::new(cause, remedy));
    Ok(())
}

fn footprint(config: &Config, length: usize, run: &Run) -> Footprint {
    Footprint {
        parameters: config.parameters(),
        saved_activations: match run.ops().implementation() {
            Implementation::Stock => config.saved_activations_unfused(length),
            Implementation::Tuned => config.saved_activations(length),
        },
        largest_activation: config.largest_activation(length),
    }
}
