//! Model folders as Hugging Face's `transformers` reads and writes them.

use super::{
    Architecture, Bert, CONFIG_FILE, Config, Head,
    source::{Fault, Source},
};
use burn::tensor::{DType, Device, TensorData};
use burnmark_core::{Error, Result, files, random::Seed};
use burnmark_ops::{
    parameters::{self, Arrays},
    tensor_file,
};
use std::path::Path;

/// The file that [`Bert::load`] looks for.
pub const WEIGHTS_FILE: &str = "model.safetensors";

/// Each module's name here, in BERT and in DistilBERT.
#[rustfmt::skip]
const MODULES: [[&str; 3]; 12] = [
    ["words", "word_embeddings", "word_embeddings"],
    ["positions", "position_embeddings", "position_embeddings"],
    ["segments", "token_type_embeddings", "token_type_embeddings"],
    ["norm", "LayerNorm", "LayerNorm"],
    ["query", "attention.self.query", "attention.q_lin"],
    ["key", "attention.self.key", "attention.k_lin"],
    ["value", "attention.self.value", "attention.v_lin"],
    ["attention_output", "attention.output.dense", "attention.out_lin"],
    ["attention_norm", "attention.output.LayerNorm", "sa_layer_norm"],
    ["intermediate", "intermediate.dense", "ffn.lin1"],
    ["output", "output.dense", "ffn.lin2"],
    ["output_norm", "output.LayerNorm", "output_layer_norm"],
];

/// What `transformers` calls one of our weights.
fn published_name(name: &str, architecture: Architecture, head: Head) -> String {
    let prefix = architecture.name();
    let translated = |module: &str| {
        let names = MODULES.iter().find(|names| names[0] == module);
        let [_, bert, distilbert] = names.expect("the table lists every module");
        architecture.pick(bert, distilbert)
    };
    match name.split('.').collect::<Vec<_>>()[..] {
        ["embeddings", module, leaf] => {
            format!("{prefix}.embeddings.{}.{leaf}", translated(module))
        }
        ["layers", index, module, leaf] => {
            let stack = architecture.pick("encoder", "transformer");
            format!(
                "{prefix}.{stack}.layer.{index}.{}.{leaf}",
                translated(module)
            )
        }
        ["pooler", leaf] => {
            let module = architecture.pick("bert.pooler.dense", "pre_classifier");
            format!("{module}.{leaf}")
        }
        ["head", leaf] => match head {
            Head::Sequence { .. } => format!("classifier.{leaf}"),
            Head::Span => format!("qa_outputs.{leaf}"),
            Head::Pretraining => format!("cls.seq_relationship.{leaf}"),
        },
        ["word_head", "dense", leaf] => format!("cls.predictions.transform.dense.{leaf}"),
        ["word_head", "norm", leaf] => format!("cls.predictions.transform.LayerNorm.{leaf}"),
        ["word_head", leaf] => format!("cls.predictions.{leaf}"),
        _ => unreachable!("the model has no weight `{name}`"),
    }
}

/// A model, and how it differs from its checkpoint. Names are those of `transformers`.
#[derive(Debug)]
pub struct Loaded {
    pub model: Bert,
    /// Weights of a head that the checkpoint lacks, which are random.
    pub fresh: Vec<String>,
    /// The checkpoint's weights that the model has no place for, such as another task's head.
    pub unused: Vec<String>,
}

/// The weights of a file that the model has not yet taken.
pub(super) struct Checkpoint {
    arrays: Arrays,
    architecture: Architecture,
    head: Head,
    /// The modules that start from random weights.
    absent: Vec<&'static str>,
    fresh: Vec<String>,
}

impl Checkpoint {
    fn new(arrays: Arrays, architecture: Architecture, head: Head) -> Self {
        let mut checkpoint = Self {
            arrays,
            architecture,
            head,
            absent: Vec::new(),
            fresh: Vec::new(),
        };
        // A trained head is useless on a random pooler, so that may be absent only if the head is.
        checkpoint.absent = ["head", "pooler"]
            .into_iter()
            .take_while(|module| !checkpoint.has(module))
            .collect();
        if !checkpoint.has("word_head.dense") {
            checkpoint.absent.push("word_head");
        }
        checkpoint
    }

    fn has(&self, module: &str) -> bool {
        ["weight", "bias"].iter().any(|leaf| {
            let name = published_name(&format!("{module}.{leaf}"), self.architecture, self.head);
            self.stored_name(&name).is_some()
        })
    }

    /// A bare encoder is saved without its prefix, and early norms have `gamma` and `beta`.
    fn stored_name(&self, published: &str) -> Option<String> {
        let prefix = format!("{}.", self.architecture.name());
        let bare = published.strip_prefix(&prefix).unwrap_or(published);
        let early = |name: &str| {
            name.replace("LayerNorm.weight", "LayerNorm.gamma")
                .replace("LayerNorm.bias", "LayerNorm.beta")
        };
        [published.into(), bare.into(), early(published), early(bare)]
            .into_iter()
            .find(|name| self.arrays.contains_key(name))
    }

    /// The weight that we call `name`, or `None` if it is to be random.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Option<TensorData>, Fault> {
        let published = published_name(name, self.architecture, self.head);
        if self.absent.iter().any(|module| name.starts_with(module)) {
            self.fresh.push(published);
            return Ok(None);
        }
        let mismatch = "check that it and config.json are of the same model";
        let (stored, array) = (self.stored_name(&published))
            .and_then(|stored| self.arrays.remove_entry(&stored))
            .ok_or_else(|| format!("the weight `{published}` is missing; {mismatch}"))?;
        let found = &array.shape()[..];
        if found != shape {
            let remedy = match name.starts_with("head") {
                true => "use a model that was fine-tuned for this task, or one without a head",
                false => mismatch,
            };
            return Err(format!(
                "the weight `{stored}` has shape {found:?}, where {shape:?} is needed; {remedy}"
            ));
        }
        if array.dtype() != DType::F32 {
            return Err(format!(
                "the weight `{stored}` holds integers; use a model that is not quantized"
            ));
        }
        Ok(Some(array))
    }
}

impl Bert {
    /// Reads the folder's `model.safetensors`. `seed` is for a head that it lacks.
    pub fn load(
        folder: &Path,
        config: &Config,
        head: Head,
        seed: Seed,
        device: &Device,
    ) -> Result<Loaded> {
        if (head, config.architecture) == (Head::Pretraining, Architecture::DistilBert) {
            let cause =
                "DistilBERT has no segments to pre-train on sentence pairs; use a BERT model";
            return Err(Error::input(&folder.join(CONFIG_FILE), cause));
        }
        let path = folder.join(WEIGHTS_FILE);
        if !path.exists() {
            let cause = "not found; weights are read from this one file, which \
                `save_pretrained` in `transformers` writes";
            return Err(Error::input(&path, cause));
        }
        let (arrays, _) = tensor_file::read(&path)?;
        let mut checkpoint = Checkpoint::new(arrays, config.architecture, head);
        let mut source = Source {
            checkpoint: Some(&mut checkpoint),
            seed,
            device,
        };
        let model =
            Self::build(config, head, &mut source).map_err(|cause| Error::input(&path, cause))?;
        let left_over = checkpoint.arrays.into_keys();
        Ok(Loaded {
            model,
            fresh: checkpoint.fresh,
            // Some versions of `transformers` saved this constant among the weights.
            unused: left_over
                .filter(|name| !name.ends_with("position_ids"))
                .collect(),
        })
    }

    /// Writes `model.safetensors` and `config.json`.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let architecture = self.config.architecture;
        let arrays = parameters::weights(self)?
            .into_iter()
            .map(|(name, array)| (published_name(&name, architecture, self.kind), array))
            .collect();
        files::create_folder(folder)?;
        let notes = [("format".into(), "pt".into())].into();
        tensor_file::write(&folder.join(WEIGHTS_FILE), &arrays, notes)?;

        let mut fields = self.config.to_json();
        let task = match self.kind {
            Head::Sequence { outputs } => {
                let named = self.config.labels.len() == outputs;
                for id in 0..outputs {
                    let label = match named {
                        true => self.config.labels[id].clone(),
                        false => format!("LABEL_{id}"),
                    };
                    fields["label2id"][&label] = id.into();
                    fields["id2label"][id.to_string()] = label.into();
                }
                "SequenceClassification"
            }
            Head::Span => "QuestionAnswering",
            Head::Pretraining => "PreTraining",
        };
        let class = format!("{}For{task}", architecture.pick("Bert", "DistilBert"));
        fields["architectures"] = vec![class].into();
        files::write_atomically(
            &folder.join(CONFIG_FILE),
            format!("{fields:#}\n").as_bytes(),
        )
    }
}
