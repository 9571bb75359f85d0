//! The preprocessing that a saved model's configuration states, as timm and transformers apply it.

use burnmark_core::{Error, Result, files};
use burnmark_data::images::{Filter, Framing, Preprocessing};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::path::Path;

/// transformers' file. timm has a section of `config.json` instead.
pub const FILE: &str = "preprocessor_config.json";
pub const USUAL_SIZE: u32 = 224;
/// Pillow's numbers for its filters.
const PILLOW_BILINEAR: u64 = 2;
const PILLOW_BICUBIC: u64 = 3;
/// From this size up, ConvNeXt's processor squashes an image and crops nothing.
const CONVNEXT_SQUASHES: u32 = 384;
/// Marks a model of ours that was scored with [`Framing::FloorCrop`]. transformers ignores it.
const ROUNDS_DOWN: &str = "crop_rounds_down";
const TIMM_STATISTICS: [[f32; 3]; 2] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP_STATISTICS: [[f32; 3]; 2] = [
    [0.481_454_66, 0.457_827_5, 0.408_210_73],
    [0.268_629_54, 0.261_302_6, 0.275_777_1],
];

/// An error is a cause with its remedy.
type Outcome<T> = Result<T, String>;

/// At the `wanted` size, or else the stated one. A model that states nothing gets ImageNet's recipe.
/// One that `is_ours` is cropped to the same pixel as it was in training.
pub fn read(
    config: &Path,
    processor: Option<&Path>,
    wanted: Option<u32>,
    is_ours: bool,
) -> Result<(Preprocessing, Framing)> {
    let stated: Value = files::read_json(config)?;
    let (outcome, path) = match (stated.get("pretrained_cfg"), processor) {
        (Some(section), _) => (Fields(section).of_timm(wanted), config),
        // Early versions of timm had no section for it.
        _ if stated.get("architecture").is_some() => (Fields(&stated).of_timm(wanted), config),
        (None, Some(path)) => (
            Fields(&files::read_json(path)?).of_transformers(wanted, is_ours),
            path,
        ),
        (None, None) => (
            Ok((
                Preprocessing::imagenet(wanted.unwrap_or(USUAL_SIZE)),
                Framing::Crop,
            )),
            config,
        ),
    };
    let (preprocessing, framing) = outcome.map_err(|cause| Error::input(path, cause))?;
    preprocessing
        .validate()
        .map_err(|error| Error::input(path, error.message))?;
    Ok((preprocessing, framing))
}

struct Fields<'a>(&'a Value);

impl Fields<'_> {
    fn of_timm(&self, wanted: Option<u32>) -> Outcome<(Preprocessing, Framing)> {
        let size = match self.get::<[u32; 3]>("input_size")? {
            None => USUAL_SIZE,
            Some([3, height, width]) if height == width => height,
            Some(_) => return Err(self.refusal("input_size", "a square of three channels")),
        };
        let framing = match self.get::<String>("crop_mode")?.as_deref() {
            None | Some("center") => Framing::Crop,
            Some("squash") => Framing::Squash,
            Some(_) => return Err(self.refusal("crop_mode", "center or squash")),
        };
        let preprocessing = Preprocessing {
            filter: self.filter("interpolation", Filter::Bicubic)?,
            mean: self.channels("mean", TIMM_STATISTICS[0])?,
            deviation: self.channels("std", TIMM_STATISTICS[1])?,
            ..self.cropping(wanted.unwrap_or(size))?
        };
        Ok((preprocessing, framing))
    }

    fn of_transformers(
        &self,
        wanted: Option<u32>,
        is_ours: bool,
    ) -> Outcome<(Preprocessing, Framing)> {
        let names = ["image_processor_type", "feature_extractor_type"];
        let key = names
            .into_iter()
            .find(|&key| !self.0[key].is_null())
            .unwrap_or(names[0]);
        let class = self
            .get(key)?
            .unwrap_or("ConvNextImageProcessor".to_owned());
        let family = class.split("ImageProcessor").next().unwrap_or_default();
        let halves = [[0.5; 3]; 2];
        let ((mut result, mut framing), filter, statistics) =
            match family.trim_end_matches("FeatureExtractor") {
                "ConvNext" => (self.as_convnext(wanted)?, Filter::Bicubic, halves),
                "ViT" => (
                    self.resize_and_crop(wanted, false)?,
                    Filter::Bilinear,
                    halves,
                ),
                "Bit" | "CLIP" => (
                    self.resize_and_crop(wanted, true)?,
                    Filter::Bicubic,
                    CLIP_STATISTICS,
                ),
                _ => return Err(self.refusal(key, "the processor of ConvNeXt, ViT, BiT or CLIP")),
            };
        for (key, usual) in [
            ("do_resize", true),
            ("do_pad", false),
            ("use_square_size", false),
        ] {
            if self.get(key)? == Some(!usual) {
                return Err(self.refusal(key, &usual.to_string()));
            }
        }
        result.filter = self.filter("resample", filter)?;
        [result.mean, result.deviation] = match self.get("do_normalize")? {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [
                self.channels("image_mean", statistics[0])?,
                self.channels("image_std", statistics[1])?,
            ],
        };
        // Another scale than 1/255 is another mean and deviation.
        let scale = match self.get("do_rescale")? {
            Some(false) => 255.0,
            _ => self
                .get::<f64>("rescale_factor")?
                .map_or(1.0, |it| (255.0 * it) as f32),
        };
        for value in result.mean.iter_mut().chain(&mut result.deviation) {
            *value /= scale;
        }
        if is_ours && framing == Framing::FloorCrop && self.0[ROUNDS_DOWN] != true {
            framing = Framing::Crop;
        }
        Ok((result, framing))
    }

    fn as_convnext(&self, wanted: Option<u32>) -> Outcome<(Preprocessing, Framing)> {
        let stated = self
            .side("size")?
            .map_or(CONVNEXT_SQUASHES, |(side, _)| side);
        if self.get("do_center_crop")? == Some(true)
            && self.side("crop_size")?.is_some_and(|it| it.0 != stated)
        {
            return Err(self.refusal("crop_size", "the same as `size`"));
        }
        let size = wanted.unwrap_or(stated);
        Ok(match size < CONVNEXT_SQUASHES {
            true => (self.cropping(size)?, Framing::FloorCrop),
            false => (
                Preprocessing::imagenet(size).with_crop_fraction(1.0),
                Framing::Squash,
            ),
        })
    }

    /// A processor that `crops` by default also takes a plain number for the shorter side.
    fn resize_and_crop(
        &self,
        wanted: Option<u32>,
        crops: bool,
    ) -> Outcome<(Preprocessing, Framing)> {
        let (resize, is_square) = self.side("size")?.unwrap_or((USUAL_SIZE, None));
        let is_square = is_square.unwrap_or(!crops);
        let size = match self.get("do_center_crop")?.unwrap_or(crops) {
            true => self.side("crop_size")?.map_or(USUAL_SIZE, |(side, _)| side),
            false if is_square => resize,
            false => return Err(self.refusal("size", "a height and width, unless it is cropped")),
        };
        let wanted = wanted.unwrap_or(size);
        let preprocessing = Preprocessing {
            resize: (f64::from(resize) * f64::from(wanted) / f64::from(size)) as u32,
            ..Preprocessing::imagenet(wanted)
        };
        Ok((
            preprocessing,
            if is_square {
                Framing::Squash
            } else {
                Framing::FloorCrop
            },
        ))
    }

    fn cropping(&self, size: u32) -> Outcome<Preprocessing> {
        let usual = Preprocessing::imagenet(size);
        Ok(self
            .get("crop_pct")?
            .map_or(usual, |it| usual.with_crop_fraction(it)))
    }

    /// A length, and whether it is of both sides or the shorter one, where the field says.
    fn side(&self, key: &str) -> Outcome<Option<(u32, Option<bool>)>> {
        let mut value = self.0[key].clone();
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, length| !length.is_null());
        }
        let lengths = [&value, &value[0], &value["height"], &value["shortest_edge"]];
        let side = lengths
            .iter()
            .find_map(|it| u32::try_from(it.as_u64()?).ok())
            .unwrap_or_default();
        let is_square = match () {
            () if value.is_null() => return Ok(None),
            () if value == side => None,
            () if value == json!({"shortest_edge": side}) => Some(false),
            () if value == json!({"height": side, "width": side})
                || value == json!([side, side]) =>
            {
                Some(true)
            }
            () => return Err(self.refusal(key, "a square, or a `shortest_edge` alone")),
        };
        Ok(Some((side, is_square)))
    }

    fn filter(&self, key: &str, usual: Filter) -> Outcome<Filter> {
        match &self.0[key] {
            Value::Null => Ok(usual),
            value if *value == PILLOW_BILINEAR || value == "bilinear" => Ok(Filter::Bilinear),
            value if *value == PILLOW_BICUBIC || value == "bicubic" => Ok(Filter::Bicubic),
            _ => Err(self.refusal(key, "bilinear (2) or bicubic (3)")),
        }
    }

    fn channels(&self, key: &str, usual: [f32; 3]) -> Outcome<[f32; 3]> {
        match self.0[key].as_f64() {
            Some(all) => Ok([all as f32; 3]),
            None => Ok(self.get(key)?.unwrap_or(usual)),
        }
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Outcome<Option<T>> {
        serde_json::from_value(self.0[key].clone())
            .map_err(|cause| format!("`{key}`: {cause}; correct it"))
    }

    fn refusal(&self, key: &str, known: &str) -> String {
        format!(
            "`{key}` is {}, which is not implemented; use a model where it is {known}",
            self.0[key]
        )
    }
}

/// As ConvNeXt's processor, which ResNets have in transformers, or BiT's where that cannot say it.
pub fn write(preprocessing: &Preprocessing, framing: Framing, path: &Path) -> Result<()> {
    let Preprocessing { size, resize, .. } = *preprocessing;
    let square = |side| json!({"height": side, "width": side});
    let mut stated = match framing != Framing::Squash && size < CONVNEXT_SQUASHES {
        true => json!({
            "image_processor_type": "ConvNextImageProcessor",
            "size": {"shortest_edge": size},
            // Readers divide by it and round down, so it aims a little above `resize`.
            "crop_pct": f64::from(size) / (f64::from(resize) + 0.01),
        }),
        false => json!({
            "image_processor_type": "BitImageProcessor",
            "size": if framing == Framing::Squash { square(resize) } else { json!({"shortest_edge": resize}) },
            "crop_size": square(size),
        }),
    };
    stated["resample"] = json!(match preprocessing.filter {
        Filter::Bilinear => PILLOW_BILINEAR,
        Filter::Bicubic => PILLOW_BICUBIC,
    });
    stated["image_mean"] = json!(preprocessing.mean);
    stated["image_std"] = json!(preprocessing.deviation);
    if framing == Framing::FloorCrop {
        stated[ROUNDS_DOWN] = true.into();
    }
    files::write_atomically(path, format!("{stated:#}\n").as_bytes())
}
