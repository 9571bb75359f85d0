//! Folders of weights, as transformers and timm save them.

use super::{Config, PRESETS, ResNet, config::EXPANSION};
use burn::tensor::Device;
use burnmark_core::{Error, Result, files, random::Seed};
use burnmark_ops::{
    parameters::{self, Arrays, Visit},
    tensor_file::{self, Notes},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const WIDEST: usize = 1 << 16;
const DEEPEST: usize = 1000;

/// The fields of both libraries' `config.json`, with transformers' defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stated {
    /// timm's.
    architecture: Option<String>,
    num_classes: Option<usize>,
    model_type: Option<String>,
    architectures: Option<Vec<String>>,
    embedding_size: Option<usize>,
    hidden_sizes: Option<[usize; 4]>,
    depths: Option<[usize; 4]>,
    layer_type: Option<String>,
    id2label: Option<Map<String, Value>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Stated {
    fn of_timm(&self, architecture: &str) -> Result<Config, String> {
        let preset = Config::preset(architecture).ok_or_else(|| {
            let known = PRESETS.map(|preset| preset.0).join(", ");
            format!("the architecture {architecture:?} is not supported; use one of {known}")
        })?;
        for (key, usual) in [("global_pool", json!("avg")), ("model_args", json!({}))] {
            if let Some(value) = self
                .rest
                .get(key)
                .filter(|&it| *it != usual && !it.is_null())
            {
                return Err(format!(
                    "`{key}` is {value}; use a plain ResNet, where it is {usual}"
                ));
            }
        }
        Ok(Config {
            classes: self.num_classes.unwrap_or(preset.classes),
            ..preset
        })
    }

    fn of_transformers(&self) -> Result<Config, String> {
        match self.model_type.as_deref() {
            Some("resnet") => {}
            Some(other) => return Err(format!("the model is a {other:?}; use a ResNet")),
            None => {
                return Err("there is no `model_type` or `architecture`; \
                            use a ResNet saved by transformers or timm"
                    .into());
            }
        }
        for (key, supported) in [
            ("num_channels", json!(3)),
            ("hidden_act", json!("relu")),
            ("downsample_in_first_stage", json!(false)),
            ("downsample_in_bottleneck", json!(false)),
        ] {
            if let Some(value) = self.rest.get(key).filter(|&value| *value != supported) {
                return Err(format!(
                    "`{key}` is {value}; use a ResNet v1.5, where it is {supported}"
                ));
            }
        }
        let bottleneck = match self.layer_type.as_deref() {
            None | Some("bottleneck") => true,
            Some("basic") => false,
            Some(other) => {
                return Err(format!(
                    "`layer_type` is {other:?}; use \"basic\" or \"bottleneck\""
                ));
            }
        };
        let headless = (self.architectures.iter().flatten())
            .any(|name| name != "ResNetForImageClassification");
        let labels = self.id2label.as_ref().map_or(2, Map::len);
        let config = Config {
            embedding_size: self.embedding_size.unwrap_or(64),
            hidden_sizes: self.hidden_sizes.unwrap_or([256, 512, 1024, 2048]),
            depths: self.depths.unwrap_or([3, 4, 6, 3]),
            bottleneck,
            classes: if headless { 0 } else { labels },
        };
        let mut widths = config
            .hidden_sizes
            .into_iter()
            .chain([config.embedding_size]);
        if !widths.all(|width| (EXPANSION..=WIDEST).contains(&width))
            || !(config.depths.iter()).all(|depth| (1..=DEEPEST).contains(depth))
        {
            return Err(format!(
                "a size is out of range; widths must be from {EXPANSION} to {WIDEST}, \
                 and depths from 1 to {DEEPEST}"
            ));
        }
        Ok(config)
    }
}

/// A folder with a ResNet's `config.json` and weights.
#[derive(Clone, Debug)]
pub struct Pretrained {
    /// It has no classes where the folder holds no classifier.
    pub config: Config,
    folder: PathBuf,
    from_timm: bool,
}

impl Pretrained {
    pub const FILES: [&str; 2] = [CONFIG, WEIGHTS];

    /// Reads the configuration alone.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let stated: Stated = files::read_json(&path)?;
        let config = match &stated.architecture {
            Some(architecture) => stated.of_timm(architecture),
            None => stated.of_transformers(),
        };
        Ok(Self {
            config: config.map_err(|cause| Error::input(&path, cause))?,
            folder: folder.into(),
            from_timm: stated.architecture.is_some(),
        })
    }

    /// With `fresh_head`, the classifier is a new one for that many classes.
    pub fn load(&self, fresh_head: Option<usize>, seed: Seed, device: &Device) -> Result<ResNet> {
        let config = Config {
            classes: fresh_head.unwrap_or(self.config.classes),
            ..self.config.clone()
        };
        let (stored, file) = crate::weights::read(&self.folder)?;
        let mismatch = |cause: String| {
            let remedy = format!("use the {CONFIG} that was saved with these weights");
            Error::input(&file, format!("{cause}; {remedy}"))
        };
        // A bare `ResNetModel` is saved without the prefix.
        let bare = |name: &str| name.strip_prefix("resnet.").unwrap_or(name).to_owned();
        let mut stored: Arrays = (stored.into_iter())
            .filter(|(name, _)| !name.ends_with(".num_batches_tracked"))
            .map(|(name, array)| (bare(&name), array))
            .collect();
        let model = ResNet::new(&config, seed, device);
        let mut names = Names(Vec::new());
        parameters::visit(&model, &mut names);
        let mut weights = Arrays::new();
        for name in names.0 {
            let theirs = match self.from_timm {
                true => name.clone(),
                false => bare(&transformers_name(&name)),
            };
            let array = stored.remove(&theirs);
            if fresh_head.is_none() || !name.starts_with("fc.") {
                let missing = || mismatch(format!("the weight `{theirs}` is missing"));
                weights.insert(name, array.ok_or_else(missing)?);
            }
        }
        if let Some(name) = stored.keys().next() {
            return Err(mismatch(format!("the model has no place for `{name}`")));
        }
        if fresh_head.is_some() {
            let head = parameters::weights(&model.fc)?.into_iter();
            weights.extend(head.map(|(name, array)| (format!("fc.{name}"), array)));
        }
        parameters::load(model, &mut weights).map_err(mismatch)
    }
}

impl ResNet {
    /// Writes a folder that [`Pretrained::open`] and transformers read. Classes beyond `labels`
    /// get transformers' default names.
    pub fn save(&self, config: &Config, labels: &[String], folder: &Path) -> Result<()> {
        let label = |class: usize| match labels.get(class) {
            Some(label) => (class.to_string(), json!(label)),
            None => (class.to_string(), json!(format!("LABEL_{class}"))),
        };
        let stated = json!({
            "architectures": ["ResNetForImageClassification"],
            "model_type": "resnet",
            "embedding_size": config.embedding_size,
            "hidden_sizes": config.hidden_sizes,
            "depths": config.depths,
            "layer_type": if config.bottleneck { "bottleneck" } else { "basic" },
            "id2label": Map::from_iter((0..config.classes).map(label)),
        });
        let weights = (parameters::weights(self)?.into_iter())
            .map(|(name, array)| (transformers_name(&name), array))
            .collect();
        files::create_folder(folder)?;
        let notes = Notes::from([("format".into(), "pt".into())]);
        tensor_file::write(&folder.join(WEIGHTS), &weights, notes)?;
        files::write_atomically(&folder.join(CONFIG), format!("{stated:#}\n").as_bytes())
    }
}

struct Names(Vec<String>);

impl Visit for Names {
    fn visit<const D: usize>(&mut self, name: String, _: &burn::tensor::Tensor<D>) {
        self.0.push(name);
    }
}

/// What transformers calls one of the model's tensors.
fn transformers_name(name: &str) -> String {
    let from_zero = |word: &str| word.as_bytes()[word.len() - 1] - b'1';
    let kind = |module: &str| match module.starts_with("conv") || module == "0" {
        true => "convolution",
        false => "normalization",
    };
    let block = |stage, block| format!("resnet.encoder.stages.{}.layers.{block}", from_zero(stage));
    match name.split('.').collect::<Vec<_>>()[..] {
        ["fc", tensor] => format!("classifier.1.{tensor}"),
        [module, tensor] => format!("resnet.embedder.embedder.{}.{tensor}", kind(module)),
        [stage, index, module, tensor] => {
            let (block, layer) = (block(stage, index), from_zero(module));
            format!("{block}.layer.{layer}.{}.{tensor}", kind(module))
        }
        [stage, index, "downsample", module, tensor] => {
            format!("{}.shortcut.{}.{tensor}", block(stage, index), kind(module))
        }
        _ => unreachable!("a ResNet has no tensor `{name}`"),
    }
}
