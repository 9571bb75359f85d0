//! The network that `--model` names, and the folder that the best one is saved to.

use crate::{
    Flags,
    preprocessing::{self, USUAL_SIZE},
};
use burn::tensor::Device;
use burnmark_core::{Error, Result, files, random::Seed};
use burnmark_data::{
    hub::Source,
    images::{Framing, ImageData, Preprocessing},
};
use burnmark_harness::training::{Mode, Training};
use burnmark_models::{
    resnet::{Config, PRESETS, Pretrained, ResNet},
    weights,
};
use std::path::{Path, PathBuf};

/// Inside `--checkpoint-dir`.
const SNAPSHOT: &str = "snapshot_best";
/// Inside a snapshot: the class folders that its outputs stand for.
const CLASSES: &str = "classes.json";

pub struct Network {
    pub config: Config,
    pub preprocessing: Preprocessing,
    pub framing: Framing,
    pretrained: Option<Pretrained>,
    fresh_head: bool,
    classes_file: Option<PathBuf>,
    /// The `config.json` of loaded weights that are to be scored as they are.
    scored_config: Option<PathBuf>,
}

impl Network {
    pub fn find(flags: &Flags, training: &Training) -> Result<Self> {
        let name = flags.training.model.as_str();
        let checkpoints = flags.training.checkpoint_dir.as_deref();
        let scored = checkpoints.filter(|_| !training.mode.trains());
        if let (None, Some(config)) = (scored, Config::preset(name)) {
            return Ok(Self {
                config,
                preprocessing: Preprocessing::imagenet(flags.image_size.unwrap_or(USUAL_SIZE)),
                framing: Framing::default(),
                pretrained: None,
                fresh_head: false,
                classes_file: None,
                scored_config: None,
            });
        }
        let snapshot = scored.unwrap_or(Path::new(name)).join(SNAPSHOT);
        if let Some(folder) = scored.filter(|_| !snapshot.is_dir()) {
            let cause = "it holds no best model; make one with --epochs and --checkpoint-dir";
            return Err(Error::input(folder, cause));
        }
        training.require_data_for_loaded_weights()?;
        let (folder, processor) = match snapshot.is_dir() {
            true => (snapshot.clone(), Some(snapshot.join(preprocessing::FILE))),
            false => fetch(name)?,
        };
        let pretrained = Pretrained::open(&folder)?;
        let classes_file = Some(folder.join(CLASSES)).filter(|file| file.is_file());
        let (preprocessing, framing) = preprocessing::read(
            &folder.join(Pretrained::FILES[0]),
            processor.as_deref(),
            flags.image_size,
            classes_file.is_some(),
        )?;
        Ok(Self {
            config: pretrained.config.clone(),
            preprocessing,
            framing,
            pretrained: Some(pretrained),
            fresh_head: false,
            classes_file: classes_file.filter(|_| training.mode == Mode::Eval),
            scored_config: (training.mode == Mode::Eval).then(|| folder.join(Pretrained::FILES[0])),
        })
    }

    /// The images in `folder`. Without `--classes`, a model that is scored numbers their classes.
    pub fn open_data(&self, folder: &Path, classes: Option<&Path>) -> Result<ImageData> {
        let classes = classes.or(self.classes_file.as_deref());
        match &self.scored_config {
            Some(config) => ImageData::open_to_score(folder, classes, config),
            None => ImageData::open(folder, classes),
        }
    }

    /// Gives the classifier an output for each of the data's classes.
    ///
    /// On synthetic data it keeps any further outputs, so that the published model is what is timed.
    pub fn fit_head(&mut self, classes: usize, flags: &Flags, mode: Mode) -> Result<()> {
        let outputs = self.config.classes;
        let suits = match flags.training.data {
            Some(_) => outputs == classes,
            None => outputs >= classes,
        };
        if self.pretrained.is_none() {
            self.config.classes = if suits { outputs } else { classes };
            return Ok(());
        }
        if flags.fresh_head && !mode.trains() {
            return Err(Error::usage(
                "a fresh classifier must be trained; add --epochs, or leave out --fresh-head",
            ));
        }
        if mode == Mode::Eval && !suits {
            return Err(Error::usage(format!(
                "the model has {outputs} classes and the data {classes}; list the model's class \
                 folders in order with --classes, or train a fresh classifier with --epochs"
            )));
        }
        // Inference reads no label, so any classifier suits it.
        self.fresh_head = flags.fresh_head || outputs == 0 || (!suits && mode.trains());
        if self.fresh_head {
            burnmark_core::terminal::tell(format_args!(
                "the classifier is a fresh one, for {classes} classes"
            ));
            self.config.classes = classes;
        }
        Ok(())
    }

    pub fn build(&self, seed: Seed, device: &Device) -> Result<ResNet> {
        match &self.pretrained {
            Some(pretrained) => {
                pretrained.load(self.fresh_head.then_some(self.config.classes), seed, device)
            }
            None => Ok(ResNet::new(&self.config, seed, device)),
        }
    }

    /// Writes a folder that `--model` and transformers read.
    pub fn save(&self, model: &ResNet, classes: &[String], checkpoints: &Path) -> Result<()> {
        let folder = checkpoints.join(SNAPSHOT);
        model.save(&self.config, classes, &folder)?;
        preprocessing::write(
            &self.preprocessing,
            self.framing,
            &folder.join(preprocessing::FILE),
        )?;
        let list = format!("{:#}\n", serde_json::json!(classes));
        files::write_atomically(&folder.join(CLASSES), list.as_bytes())
    }
}

/// The folder of a model's files, and its image processor's configuration if it has one.
fn fetch(name: &str) -> Result<(PathBuf, Option<PathBuf>)> {
    if !name.contains(std::path::is_separator) && !Path::new(name).exists() {
        let presets = PRESETS.map(|preset| preset.0).join(", ");
        return Err(Error::usage(format!(
            "there is no model {name:?}; give --model one of {presets}, a folder, \
             or a Hugging Face id such as microsoft/resnet-50"
        )));
    }
    let source = Source::find(name)?;
    // The configuration comes first, so that the weights of another kind of model are not fetched.
    Pretrained::open(&source.folder_with(&Pretrained::FILES[..1])?)?;
    let folder = weights::gather(|name| source.optional_file(name), |name| source.file(name))?;
    Ok((folder, source.optional_file(preprocessing::FILE)?))
}
