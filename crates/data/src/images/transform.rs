//! Crop, resize, flip and normalise, as torchvision does them.

use super::Rgb;
use burnmark_core::{
    Error, Result,
    random::{Generator, Seed},
};
use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedCroppedImage, TypedImage, TypedImageRef},
    pixels::U8x3,
};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::mem::MaybeUninit;

/// The longest side of a transformed image.
const MAX_SIZE: u32 = 4096;

/// How pixels are interpolated. Both are antialiased, as Pillow's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Bilinear,
    Bicubic,
}

/// What turns an image into a model's input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessing {
    /// The side of the square that the model sees.
    pub size: u32,
    /// The shorter side of the image before its centre is cropped.
    pub resize: u32,
    pub filter: Filter,
    /// Of red, green and blue, on a scale to 1.
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

/// Which part of each image is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The centre, for evaluation.
    Centre,
    /// A random crop and flip, a function of this seed and the example's index alone.
    Augmented(Seed),
}

/// How [`View::Centre`] gets its square from an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// As torchvision and timm: the shorter side is resized, and an odd margin is halved to the
    /// even pixel.
    #[default]
    Crop,
    /// As transformers: the same, with an odd margin halved downwards.
    FloorCrop,
    /// Both sides are resized alike, whatever the image's shape.
    Squash,
}

/// Where one example comes from in its image: `crop` is scaled to `scaled`, and the square at
/// `corner` of that is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Placement {
    /// Left, top, width and height.
    pub crop: [u32; 4],
    /// Width and height.
    pub scaled: [u32; 2],
    /// Left and top.
    pub corner: [u32; 2],
    pub flipped: bool,
}

impl Preprocessing {
    /// The usual ImageNet recipe: seven eighths of the shorter side, and ImageNet's statistics.
    pub fn imagenet(size: u32) -> Self {
        let whole = Self {
            size,
            resize: size,
            filter: Filter::Bilinear,
            mean: [123.68, 116.779, 103.939].map(|level| level / 255.0),
            deviation: [58.393, 57.12, 57.375].map(|level| level / 255.0),
        };
        whole.with_crop_fraction(0.875)
    }

    /// Sets `resize` from a checkpoint's `crop_pct`, rounding down as timm and transformers do.
    #[must_use]
    pub fn with_crop_fraction(mut self, fraction: f64) -> Self {
        self.resize = (f64::from(self.size) / fraction) as u32;
        self
    }

    /// The number of values in one transformed image.
    pub fn values(&self) -> usize {
        3 * self.size as usize * self.size as usize
    }

    /// Refuses settings that give no picture.
    pub fn validate(&self) -> Result<()> {
        let Self { size, resize, .. } = *self;
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::usage(format!(
                "the image size is {size}; give --image-size a value from 1 to {MAX_SIZE}"
            )));
        }
        if !(size..=4 * MAX_SIZE).contains(&resize) {
            return Err(Error::usage(format!(
                "images cannot be resized to {resize} and then cropped to {size}; \
                 the crop fraction must be between 0.25 and 1"
            )));
        }
        let scale = self.deviation.map(|deviation| 1.0 / deviation);
        if !self.mean.iter().chain(&scale).all(|x| x.is_finite()) {
            return Err(Error::usage(format!(
                "cannot normalise images by the mean {:?} and the deviation {:?}; \
                 both must be finite, and the deviation not zero",
                self.mean, self.deviation
            )));
        }
        Ok(())
    }

    /// The part of a `width` by `height` image that example `index` shows.
    pub fn place(&self, view: View, index: usize, width: u32, height: u32) -> Placement {
        self.place_in(Framing::Crop, view, index, [width, height])
    }

    pub(super) fn place_in(
        &self,
        framing: Framing,
        view: View,
        index: usize,
        [width, height]: [u32; 2],
    ) -> Placement {
        match view {
            View::Augmented(seed) => {
                let mut random = seed.at(index as u64).generator();
                Placement {
                    crop: random_crop(&mut random, width, height),
                    scaled: [self.size; 2],
                    corner: [0; 2],
                    flipped: random.random(),
                }
            }
            View::Centre => {
                let shorter = u64::from(width.min(height));
                let scaled = [width, height].map(|side| match framing {
                    Framing::Squash => self.resize,
                    _ => (u64::from(side) * u64::from(self.resize) / shorter) as u32,
                });
                let margin = |side: u32| match framing {
                    Framing::FloorCrop => (side - self.size) / 2,
                    _ => (f64::from(side - self.size) / 2.0).round_ties_even() as u32,
                };
                Placement {
                    crop: [0, 0, width, height],
                    scaled,
                    corner: scaled.map(margin),
                    flipped: false,
                }
            }
        }
    }
}

/// 8 to 100% of the area, at an aspect ratio from 3/4 to 4/3 (Szegedy et al., 2015).
fn random_crop(random: &mut Generator, width: u32, height: u32) -> [u32; 4] {
    const WIDEST: f64 = 4.0 / 3.0;
    let (full_width, full_height) = (f64::from(width), f64::from(height));
    for _ in 0..10 {
        let area = full_width * full_height * random.random_range(0.08..1.0);
        let aspect = WIDEST.powf(random.random_range(-1.0..1.0));
        let [w, h] = [area * aspect, area / aspect].map(|square| square.sqrt().round() as u32);
        if (1..=width).contains(&w) && (1..=height).contains(&h) {
            let left = random.random_range(0..=width - w);
            return [left, random.random_range(0..=height - h), w, h];
        }
    }
    // Long, thin images end here, with their largest central part of a permitted shape.
    let w = width.min((full_height * WIDEST).round() as u32);
    let h = height.min((full_width * WIDEST).round() as u32);
    [(width - w) / 2, (height - h) / 2, w, h]
}

/// One worker's scratch memory for transforming images.
pub(super) struct Transformer {
    preprocessing: Preprocessing,
    resizer: Resizer,
    square: Vec<u8>,
    /// The normalisation, repeated for each value of a row so that its loop is a vector one.
    scale: Vec<f32>,
    shift: Vec<f32>,
}

impl Transformer {
    pub fn new(preprocessing: Preprocessing) -> Self {
        let Preprocessing {
            size,
            mean,
            deviation,
            ..
        } = preprocessing;
        let channels = || (0..3 * size as usize).map(|value| value % 3);
        Self {
            preprocessing,
            resizer: Resizer::new(),
            square: vec![0; preprocessing.values()],
            scale: channels().map(|c| 1.0 / (255.0 * deviation[c])).collect(),
            shift: channels().map(|c| -mean[c] / deviation[c]).collect(),
        }
    }

    /// Writes every one of the `preprocessing.values()` values of `output`.
    pub fn transform(&mut self, image: &Rgb, place: Placement, output: &mut [MaybeUninit<f32>]) {
        assert_eq!(output.len(), self.square.len());
        self.resize(image, place)
            .expect("a placement lies inside its image");
        let row = self.scale.len();
        let rows = self.square.chunks_exact_mut(row);
        for (levels, output) in rows.zip(output.chunks_exact_mut(row)) {
            if place.flipped {
                levels.as_chunks_mut::<3>().0.reverse();
            }
            let terms = levels.iter().zip(&self.scale).zip(&self.shift);
            for (output, ((&level, scale), shift)) in output.iter_mut().zip(terms) {
                output.write(f32::from(level) * scale + shift);
            }
        }
    }

    /// Computes only the square that is kept, from the same source pixels as a whole resize.
    fn resize(&mut self, image: &Rgb, place: Placement) -> Result<(), Box<dyn std::error::Error>> {
        let size = self.preprocessing.size;
        let [left, top, width, height] = place.crop;
        let whole = TypedImageRef::<U8x3>::from_buffer(image.width, image.height, &image.bytes)?;
        let crop = TypedCroppedImage::from_ref(&whole, left, top, width, height)?;
        let mut square = TypedImage::<U8x3>::from_buffer(size, size, &mut self.square)?;
        let [(x, across), (y, down)] = [0, 1].map(|axis| {
            let side = f64::from(place.crop[2 + axis]);
            let source = |at: u32| f64::from(at) * side / f64::from(place.scaled[axis]);
            let (start, end) = (
                source(place.corner[axis]),
                source(place.corner[axis] + size),
            );
            // Rounding must not carry the far edge outside the image.
            let length = end - start;
            let fits = start + length <= side;
            (start, if fits { length } else { length.next_down() })
        });
        let options = |filter| ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        match self.preprocessing.filter {
            Filter::Bilinear => {
                let both = options(FilterType::Bilinear).crop(x, y, across, down);
                self.resizer.resize_typed(&crop, &mut square, &both)?;
            }
            // It overshoots, and each pass is clipped, so the passes keep Pillow's order.
            Filter::Bicubic => {
                let cubic = options(FilterType::CatmullRom);
                let mut narrowed = TypedImage::<U8x3>::new(size, height);
                let rows = cubic.crop(x, 0.0, across, f64::from(height));
                self.resizer.resize_typed(&crop, &mut narrowed, &rows)?;
                let columns = cubic.crop(0.0, y, f64::from(size), down);
                self.resizer
                    .resize_typed(&narrowed, &mut square, &columns)?;
            }
        }
        Ok(())
    }
}
