//! Model folders as Hugging Face's `transformers` reads and writes them.

use super::{
    Architecture, Bert, CONFIG_FILE, Config, Head,
    config::Fields,
    roberta::Roberta,
    source::{Fault, Source},
};
use burn::tensor::{DType, Device, TensorData};
use burnmark_core::{Error, Result, files, random::Seed};
use burnmark_ops::{
    parameters::{self, Arrays},
    tensor_file,
};
use std::path::Path;

/// The file that [`Bert::save`] writes, and the first that [`Bert::load`] looks for.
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
    is_roberta: bool,
    head: Head,
    /// The modules that start from random weights.
    absent: Vec<&'static str>,
    fresh: Vec<String>,
}

impl Checkpoint {
    fn new(
        mut arrays: Arrays,
        config: &Config,
        roberta: Option<Roberta>,
        head: Head,
        keeps_head: bool,
    ) -> Self {
        if let Some(roberta) = roberta {
            roberta.drop_unread_positions(&mut arrays);
        }
        let mut checkpoint = Self {
            arrays,
            architecture: config.architecture,
            is_roberta: roberta.is_some(),
            head,
            absent: Vec::new(),
            fresh: Vec::new(),
        };
        // A trained head is useless on a random pooler, so that may be absent only if the head is.
        checkpoint.absent = ["head", "pooler"]
            .into_iter()
            .take_while(|&module| !checkpoint.has(module) || (module == "head" && !keeps_head))
            .collect();
        if !checkpoint.has("word_head.dense") || !keeps_head {
            checkpoint.absent.push("word_head");
        }
        checkpoint
    }

    fn published_name(&self, name: &str) -> String {
        let name = published_name(name, self.architecture, self.head);
        if self.is_roberta {
            Roberta::name(&name)
        } else {
            name
        }
    }

    fn has(&self, module: &str) -> bool {
        ["weight", "bias"].iter().any(|leaf| {
            let name = self.published_name(&format!("{module}.{leaf}"));
            self.stored_name(&name).is_some()
        })
    }

    /// A bare encoder is saved without its prefix, and early norms have `gamma` and `beta`.
    fn stored_name(&self, published: &str) -> Option<String> {
        let prefix = match self.is_roberta {
            true => format!("{}.", Roberta::MODEL_TYPE),
            false => format!("{}.", self.architecture.name()),
        };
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
        let published = self.published_name(name);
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
                true => {
                    "use a model that was fine-tuned for this task, or train a new head with --fresh-head"
                }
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
    /// Reads the folder's weights. `seed` is for a head that they lack.
    pub fn load(
        folder: &Path,
        config: &Config,
        head: Head,
        seed: Seed,
        device: &Device,
    ) -> Result<Loaded> {
        Self::load_as(folder, config, (head, true), seed, device)
    }

    /// Like [`Self::load`], with a random head in place of any that the folder has.
    pub fn load_with_fresh_head(
        folder: &Path,
        config: &Config,
        head: Head,
        seed: Seed,
        device: &Device,
    ) -> Result<Loaded> {
        Self::load_as(folder, config, (head, false), seed, device)
    }

    fn load_as(
        folder: &Path,
        config: &Config,
        (head, keeps_head): (Head, bool),
        seed: Seed,
        device: &Device,
    ) -> Result<Loaded> {
        // A caller may have its configuration from elsewhere.
        let stated = folder
            .join(CONFIG_FILE)
            .exists()
            .then(|| Fields::read(folder))
            .transpose()?;
        let roberta = stated.as_ref().and_then(Fields::roberta);
        if head == Head::Pretraining {
            let refusal = |cause: String| Error::input(&folder.join(CONFIG_FILE), cause);
            let other = roberta
                .map(|_| "RoBERTa")
                .or(config.architecture.pick(None, Some("DistilBERT")));
            if let Some(other) = other {
                return Err(refusal(format!(
                    "{other} has no segments to pre-train on sentence pairs; use a BERT model"
                )));
            }
            let tied = stated.map(|it| it.require("tie_word_embeddings", true.into()));
            tied.transpose().map_err(refusal)?;
        }
        let (arrays, path) = crate::weights::read(folder)?;
        let mut checkpoint = Checkpoint::new(arrays, config, roberta, head, keeps_head);
        let mut source = Source {
            checkpoint: Some(&mut checkpoint),
            seed,
            device,
        };
        let model =
            Self::build(config, head, &mut source).map_err(|cause| Error::input(&path, cause))?;
        let left_over = checkpoint.arrays.into_keys();
        Ok(Loaded {
            model: Self { roberta, ..model },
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
        let mut arrays: Arrays = parameters::weights(self)?
            .into_iter()
            .map(|(name, array)| (published_name(&name, architecture, self.kind), array))
            .collect();
        let mut fields = self.config.to_json();
        let mut family = architecture.pick("Bert", "DistilBert");
        if let Some(roberta) = self.roberta {
            arrays = arrays
                .into_iter()
                .map(|(name, array)| (Roberta::name(&name), array))
                .collect();
            roberta.restore_unread_positions(&mut arrays);
            roberta.describe(&mut fields, self.config.max_positions);
            family = "Roberta";
        }
        files::create_folder(folder)?;
        let notes = [("format".into(), "pt".into())].into();
        tensor_file::write(&folder.join(WEIGHTS_FILE), &arrays, notes)?;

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
        let class = format!("{family}For{task}");
        fields["architectures"] = vec![class].into();
        files::write_atomically(
            &folder.join(CONFIG_FILE),
            format!("{fields:#}\n").as_bytes(),
        )
    }
}
