//! A model's sizes: the presets, and Hugging Face's `config.json`.

use super::roberta::Roberta;
use burnmark_core::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::{fs::File, io::Read, path::Path};

/// The file that [`Config::read`] looks for.
pub const CONFIG_FILE: &str = "config.json";
const LARGEST_FILE: u64 = 16 << 20;
/// The limit on each size, which keeps their products from overflowing.
const LARGEST_SIZE: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// RoBERTa too.
    Bert,
    /// No segments, no dropout after attention, and ReLU in place of the pooler's tanh.
    DistilBert,
}

impl Architecture {
    /// `model_type` in `config.json`, and the prefix of the encoder's weights.
    pub fn name(self) -> &'static str {
        self.pick("bert", "distilbert")
    }

    pub(super) fn pick<T>(self, bert: T, distilbert: T) -> T {
        match self {
            Self::Bert => bert,
            Self::DistilBert => distilbert,
        }
    }

    /// What `config.json` calls the width, layers, heads and feed-forward width.
    fn size_keys(self) -> [&'static str; 4] {
        let bert = [
            "hidden_size",
            "num_hidden_layers",
            "num_attention_heads",
            "intermediate_size",
        ];
        self.pick(bert, ["dim", "n_layers", "n_heads", "hidden_dim"])
    }

    /// What it calls the hidden, attention and classifier dropout.
    fn dropout_keys(self) -> [&'static str; 3] {
        let bert = [
            "hidden_dropout_prob",
            "attention_probs_dropout_prob",
            "classifier_dropout",
        ];
        self.pick(
            bert,
            ["dropout", "attention_dropout", "seq_classif_dropout"],
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Config {
    pub architecture: Architecture,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub layers: usize,
    pub heads: usize,
    pub intermediate_size: usize,
    pub max_positions: usize,
    /// 0 for DistilBERT.
    pub segment_types: usize,
    pub layer_norm_eps: f64,
    pub hidden_dropout: f64,
    pub attention_dropout: f64,
    /// Before the sequence head.
    pub head_dropout: f64,
    /// Before the span head; only DistilBERT has it.
    pub span_dropout: f64,
    /// The name of each output of the sequence head, where known.
    pub labels: Vec<String>,
}

impl Config {
    pub const PRESETS: [&str; 4] = ["tiny", "base", "large", "tinybert"];

    pub fn preset(name: &str) -> Option<Self> {
        let (layers, hidden_size) = match name {
            "tiny" => (2, 128),
            "base" => (12, 768),
            "large" => (24, 1024),
            "tinybert" => {
                return Some(Self {
                    hidden_size: 312,
                    layers: 4,
                    intermediate_size: 1200,
                    ..Self::preset("base")?
                });
            }
            _ => return None,
        };
        Some(Self {
            architecture: Architecture::Bert,
            vocab_size: 30522,
            hidden_size,
            layers,
            heads: hidden_size / 64,
            intermediate_size: 4 * hidden_size,
            max_positions: 512,
            segment_types: 2,
            layer_norm_eps: 1e-12,
            hidden_dropout: 0.1,
            attention_dropout: 0.1,
            head_dropout: 0.1,
            span_dropout: 0.0,
            labels: Vec::new(),
        })
    }

    /// Sets every dropout that the architecture has.
    #[must_use]
    pub fn with_dropout(self, probability: f64) -> Self {
        Self {
            hidden_dropout: probability,
            attention_dropout: probability,
            head_dropout: probability,
            span_dropout: self.architecture.pick(0.0, probability),
            ..self
        }
    }

    /// The operations in the encoder's products for one sequence, padding included.
    pub fn forward_flops(&self, length: usize) -> f64 {
        let per_token = 4 * self.hidden_size + 2 * self.intermediate_size + 2 * length;
        2.0 * (self.layers * length) as f64 * self.hidden_size as f64 * per_token as f64
    }

    /// The weights of the embeddings and layers, without their biases and norms.
    pub fn parameters(&self) -> f64 {
        let tables = self.vocab_size + self.max_positions + self.segment_types;
        let layer = 4 * self.hidden_size + 2 * self.intermediate_size;
        (tables + self.layers * layer) as f64 * self.hidden_size as f64
    }

    /// The fewest values that training keeps of one sequence for the backward pass.
    pub fn saved_activations(&self, length: usize) -> f64 {
        (self.layers * length) as f64 * (8 * self.hidden_size + 2 * self.intermediate_size) as f64
    }

    /// The same for Burn's own operators, which also keep the steps of each softmax and layer
    /// norm, and dropout's masks.
    pub fn saved_activations_unfused(&self, length: usize) -> f64 {
        let (scores, hidden) = ((self.heads * length) as f64, self.hidden_size as f64);
        let mask = |probability: f64| f64::from(probability > 0.0);
        let of_token = scores * (3.0 + mask(self.attention_dropout))
            + hidden * (2.0 + mask(self.hidden_dropout));
        self.saved_activations(length) + (self.layers * length) as f64 * of_token
    }

    /// The fewest values that one sequence takes at the widest point of the forward pass.
    pub fn largest_activation(&self, length: usize) -> f64 {
        length as f64 * (2 * self.hidden_size + self.intermediate_size) as f64
    }

    /// Reads the folder's `config.json`, and refuses a model that this encoder would get wrong.
    pub fn read(folder: &Path) -> Result<Self> {
        let config = Fields::read(folder)?.config();
        config.map_err(|cause| Error::input(&folder.join(CONFIG_FILE), cause))
    }

    /// The fields of `config.json` that `transformers` needs for the encoder.
    pub(super) fn to_json(&self) -> Value {
        let mut fields = match self.architecture {
            Architecture::Bert => json!({
                "hidden_act": "gelu",
                "layer_norm_eps": self.layer_norm_eps,
                "type_vocab_size": self.segment_types,
            }),
            Architecture::DistilBert => json!({
                "activation": "gelu",
                "qa_dropout": self.span_dropout,
            }),
        };
        fields["model_type"] = self.architecture.name().into();
        fields["vocab_size"] = self.vocab_size.into();
        fields["max_position_embeddings"] = self.max_positions.into();
        let sizes = [
            self.hidden_size,
            self.layers,
            self.heads,
            self.intermediate_size,
        ];
        for (key, size) in self.architecture.size_keys().into_iter().zip(sizes) {
            fields[key] = size.into();
        }
        let dropouts = [
            self.hidden_dropout,
            self.attention_dropout,
            self.head_dropout,
        ];
        for (key, dropout) in self.architecture.dropout_keys().into_iter().zip(dropouts) {
            fields[key] = dropout.into();
        }
        fields
    }
}

/// The content of a `config.json`. An absent field has its default in `transformers`.
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|cause| {
                let remedy = "a model's folder holds config.json and model.safetensors";
                Error::input(&path, format!("{cause}; {remedy}"))
            })?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::input(&path, "over 16 MiB, so not a configuration"));
        }
        // JSON's syntax is ASCII, so only a byte-order mark can change how it is read.
        let fields =
            serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| {
                let remedy = "repair it or download it again";
                Error::input(&path, format!("not a JSON object ({cause}); {remedy}"))
            })?;
        Ok(Self(fields))
    }

    pub fn roberta(&self) -> Option<Roberta> {
        let padding_id = self.get("pad_token_id").and_then(Value::as_u64);
        (self.get("model_type")? == Roberta::MODEL_TYPE).then(|| Roberta {
            padding_id: padding_id.unwrap_or(1).min(LARGEST_SIZE) as usize,
        })
    }

    fn config(&self) -> Result<Config, String> {
        // The earliest checkpoints do not state their type.
        let architecture = match self.get("model_type") {
            None if self.get("n_layers").is_some() => Architecture::DistilBert,
            None => Architecture::Bert,
            Some(name) if name == Roberta::MODEL_TYPE => Architecture::Bert,
            Some(name) => [Architecture::Bert, Architecture::DistilBert]
                .into_iter()
                .find(|known| name == known.name())
                .ok_or_else(|| {
                    format!("`model_type` is {name}; use a BERT, DistilBERT or RoBERTa model")
                })?,
        };
        self.require(architecture.pick("hidden_act", "activation"), "gelu".into())?;
        self.require("position_embedding_type", "absolute".into())?;
        self.require("is_decoder", false.into())?;

        if self
            .get("problem_type")
            .is_some_and(|it| it == "multi_label_classification")
        {
            self.require("problem_type", "single_label_classification".into())?;
        }

        let unread_positions = self.roberta().map_or(0, Roberta::unread_positions);
        let [width, layers, heads, inner] = architecture.size_keys();
        let [hidden, attention, head] = architecture.dropout_keys();
        let hidden_dropout = self.fraction(hidden, 0.1)?;
        let config = Config {
            architecture,
            vocab_size: self.size("vocab_size", self.roberta().map_or(30522, |_| 50265))?,
            hidden_size: self.size(width, 768)?,
            layers: self.size(layers, architecture.pick(12, 6))?,
            heads: self.size(heads, 12)?,
            intermediate_size: self.size(inner, 3072)?,
            max_positions: self
                .size("max_position_embeddings", 512)?
                .saturating_sub(unread_positions),
            segment_types: architecture.pick(self.size("type_vocab_size", 2), Ok(0))?,
            layer_norm_eps: architecture.pick(self.fraction("layer_norm_eps", 1e-12), Ok(1e-12))?,
            hidden_dropout,
            attention_dropout: self.fraction(attention, 0.1)?,
            head_dropout: self.fraction(head, architecture.pick(hidden_dropout, 0.2))?,
            span_dropout: architecture.pick(Ok(0.0), self.fraction("qa_dropout", 0.1))?,
            labels: self.labels()?,
        };
        match config.hidden_size % config.heads {
            0 => Ok(config),
            _ => Err(format!(
                "`{heads}` is {}; it must divide `{width}`, which is {}",
                config.heads, config.hidden_size
            )),
        }
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn require(&self, key: &str, supported: Value) -> Result<(), String> {
        match self.get(key) {
            Some(value) if *value != supported => {
                Err(format!("`{key}` is {value}; use a model with {supported}"))
            }
            _ => Ok(()),
        }
    }

    fn size(&self, key: &str, default: usize) -> Result<usize, String> {
        self.get(key).map_or(Ok(default), |value| {
            let size = value.as_u64().filter(|n| (1..=LARGEST_SIZE).contains(n));
            size.map(|size| size as usize).ok_or_else(|| {
                format!("`{key}` is {value}; it must be a whole number from 1 to {LARGEST_SIZE}")
            })
        })
    }

    fn fraction(&self, key: &str, default: f64) -> Result<f64, String> {
        self.get(key).map_or(Ok(default), |value| {
            let fraction = value.as_f64().filter(|x| (0.0..1.0).contains(x));
            fraction.ok_or_else(|| format!("`{key}` is {value}; it must be at least 0 and below 1"))
        })
    }

    fn labels(&self) -> Result<Vec<String>, String> {
        let Some(names) = self.get("id2label") else {
            return Ok(Vec::new());
        };
        let labels = names.as_object().and_then(|names| {
            let name = |id: usize| match names.get(&id.to_string())? {
                Value::String(name) => Some(name.clone()),
                other => Some(other.to_string()),
            };
            (0..names.len()).map(name).collect()
        });
        labels.ok_or_else(|| "`id2label` must give a name to each number from 0 up".into())
    }
}
