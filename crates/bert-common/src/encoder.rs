//! From `--model` and `--tokenizer` to a configuration, weights and a tokenizer.

use crate::BertFlags;
use burn::tensor::Device;
use burnmark_core::{Error, Result, random::Seed, record::Warning};
use burnmark_data::{hub::Source, tokenizer::Tokenizer};
use burnmark_harness::{
    Run,
    training::{Footprint, Mode, Training},
};
use burnmark_models::bert::{Bert, CONFIG_FILE, Config, Head, WEIGHTS_FILE};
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
    seed: Seed,
}

impl Encoder {
    /// Finds the model of the flags, and refuses one that does not fit them or the machine.
    pub fn find(flags: &BertFlags, head: Head, training: &Training, run: &mut Run) -> Result<Self> {
        let name = model_name(flags, training, run)?;
        let (config, source) = match Config::preset(&name) {
            Some(config) => (config, None),
            None => {
                training.require_data_for_loaded_weights()?;
                let source = Source::find(&name).map_err(mention_presets)?;
                let folder = source
                    .folder_with(&[CONFIG_FILE])
                    .map_err(mention_presets)?;
                run.set_setting("model", source.name());
                (Config::read(&folder)?, Some(source))
            }
        };
        let mut config = flags.dropout.into_iter().fold(config, Config::with_dropout);
        run.set_setting("dropout", config.hidden_dropout);
        if flags.seq_length > config.max_positions {
            let (length, most) = (flags.seq_length, config.max_positions);
            let message =
                format!("--seq-length {length} is over the model's {most} positions; lower it");
            return Err(Error::usage(message));
        }
        training.require_memory(footprint(&config, flags.seq_length), run)?;

        let tokenizer = find_tokenizer(flags, source.as_ref(), &config)?;
        let tokens = tokenizer.size();
        if source.is_some() && tokens > config.vocab_size {
            return Err(Error::usage(format!(
                "the tokenizer has {tokens} tokens and the model {}; give the model's own --tokenizer",
                config.vocab_size
            )));
        }
        config.vocab_size = config.vocab_size.max(tokens);
        let mut encoder = Self {
            config,
            head,
            tokenizer,
            has_trained_head: false,
            folder: source
                .map(|source| source.folder_with(&[WEIGHTS_FILE]))
                .transpose()?,
            seed: run.seed().named("weights"),
        };
        encoder.inspect_weights(flags, training.mode, run)?;
        Ok(encoder)
    }

    /// Loads the weights once, so that a fault shows before the data is read, and announces a new head.
    fn inspect_weights(&mut self, flags: &BertFlags, mode: Mode, run: &mut Run) -> Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let fresh = Bert::load(folder, &self.config, self.head, self.seed, &Device::flex())?.fresh;
        self.has_trained_head = fresh.is_empty();
        let overwritten = !mode.trains() && flags.training.checkpoint_dir.is_some();
        if fresh.is_empty() || overwritten {
            return Ok(());
        }
        let message = format!(
            "the model has no head for this task, so {} are random",
            fresh.join(", ")
        );
        if mode == Mode::Eval {
            let remedy = "its scores mean nothing until it is fine-tuned with --epochs";
            run.warn(Warning::new(message, remedy));
        } else {
            run.tell(&message);
        }
        Ok(())
    }

    /// The same weights at every call.
    pub fn build(&self, device: &Device) -> Result<Bert> {
        Ok(match &self.folder {
            Some(folder) => Bert::load(folder, &self.config, self.head, self.seed, device)?.model,
            None => Bert::new(&self.config, self.head, self.seed, device),
        })
    }

    /// Writes a folder that `--model` and `transformers` both load. It holds no optimizer state.
    pub fn save(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.tokenizer.save(folder)?;
        model.save(folder)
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

fn find_tokenizer(flags: &BertFlags, model: Option<&Source>, config: &Config) -> Result<Tokenizer> {
    match (&flags.tokenizer, model) {
        (Some(name), _) => Tokenizer::load(&Source::find(name)?),
        (None, Some(model)) => Tokenizer::load(model),
        (None, None) if flags.training.data.is_none() => {
            Ok(Tokenizer::synthetic(config.vocab_size))
        }
        (None, None) => Err(Error::usage(format!(
            "the preset `{}` has no tokenizer to read --data with; give a pretrained --model, \
             or add one, as in --tokenizer google-bert/bert-base-uncased",
            flags.training.model
        ))),
    }
}

fn footprint(config: &Config, length: usize) -> Footprint {
    Footprint {
        parameters: config.parameters(),
        saved_activations: config.saved_activations(length),
        largest_activation: config.largest_activation(length),
    }
}
