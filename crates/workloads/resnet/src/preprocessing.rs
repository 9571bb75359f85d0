//! The preprocessing that a saved model's configuration states.

use burnmark_core::{Error, Result, files};
use burnmark_data::images::{Filter, Preprocessing};
use serde::Deserialize;
use serde_json::json;
use std::path::{Path, PathBuf};

/// transformers' file. timm has a section of `config.json` instead.
pub const FILE: &str = "preprocessor_config.json";
/// Pillow's numbers for its filters.
const PILLOW_BILINEAR: u8 = 2;
const PILLOW_BICUBIC: u8 = 3;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a size such as 224, [3, 224, 224] or {\"shortest_edge\": 224}"
)]
enum Size {
    Side(u32),
    Shape([u32; 3]),
    Edge { shortest_edge: u32 },
    Square { height: u32 },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a filter's name, or Pillow's number for it")]
enum Interpolation {
    Number(u8),
    Name(String),
}

/// The fields of timm's `pretrained_cfg`, and under their aliases those of transformers' processor.
#[derive(Default, Deserialize)]
pub struct Stated {
    #[serde(alias = "size")]
    input_size: Option<Size>,
    crop_pct: Option<f64>,
    #[serde(alias = "resample")]
    interpolation: Option<Interpolation>,
    #[serde(alias = "image_mean")]
    mean: Option<[f32; 3]>,
    #[serde(alias = "image_std")]
    std: Option<[f32; 3]>,
    do_normalize: Option<bool>,
    #[serde(skip)]
    path: PathBuf,
}

/// What is not stated is as in ImageNet's usual recipe.
pub fn read(config: &Path, processor: Option<&Path>) -> Result<Stated> {
    #[derive(Deserialize)]
    struct Timm {
        pretrained_cfg: Option<Stated>,
    }
    let (stated, path) = match (files::read_json::<Timm>(config)?.pretrained_cfg, processor) {
        (None, Some(processor)) => (files::read_json(processor)?, processor),
        (stated, _) => (stated.unwrap_or_default(), config),
    };
    Ok(Stated {
        path: path.into(),
        ..stated
    })
}

impl Stated {
    pub fn at_size(&self, wanted: Option<u32>, usual: u32) -> Result<Preprocessing> {
        let refuse = |cause: &str| Error::input(&self.path, cause);
        let stated = self.input_size.as_ref().map(|size| match *size {
            Size::Side(side) | Size::Shape([_, side, _]) => side,
            Size::Edge { shortest_edge } => shortest_edge,
            Size::Square { height } => height,
        });
        let mut result = Preprocessing::imagenet(wanted.or(stated).unwrap_or(usual));
        if let Some(fraction) = self.crop_pct {
            result = result.with_crop_fraction(fraction);
        }
        result.filter = match &self.interpolation {
            None | Some(Interpolation::Number(PILLOW_BILINEAR)) => Filter::Bilinear,
            Some(Interpolation::Number(PILLOW_BICUBIC)) => Filter::Bicubic,
            Some(Interpolation::Name(name)) if name == "bilinear" => Filter::Bilinear,
            Some(Interpolation::Name(name)) if name == "bicubic" => Filter::Bicubic,
            Some(_) => {
                return Err(refuse(
                    "its filter is not supported; state bilinear (2) or bicubic (3)",
                ));
            }
        };
        (result.mean, result.deviation) = match self.do_normalize {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (
                self.mean.unwrap_or(result.mean),
                self.std.unwrap_or(result.deviation),
            ),
        };
        result.validate().map_err(|error| refuse(&error.message))?;
        Ok(result)
    }
}

/// In the form of transformers' processor for ResNets, which is ConvNeXt's.
pub fn write(preprocessing: &Preprocessing, path: &Path) -> Result<()> {
    let Preprocessing { size, resize, .. } = *preprocessing;
    let stated = json!({
        "image_processor_type": "ConvNextImageProcessor",
        "size": {"shortest_edge": size},
        // Readers divide by it and round down, so it aims a little above `resize`.
        "crop_pct": f64::from(size) / (f64::from(resize) + 0.01),
        "resample": match preprocessing.filter {
            Filter::Bilinear => PILLOW_BILINEAR,
            Filter::Bicubic => PILLOW_BICUBIC,
        },
        "image_mean": preprocessing.mean,
        "image_std": preprocessing.deviation,
    });
    files::write_atomically(path, format!("{stated:#}\n").as_bytes())
}
