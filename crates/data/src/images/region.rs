//! One rectangle of an image, squashed to a square.

use super::{Placement, Preprocessing, Rgb, transform::Transformer};
use burnmark_core::{Error, Result};
use std::{fs, path::Path};

/// No photograph's file is larger.
const FILE_LIMIT: u64 = 256 << 20;

impl Rgb {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let fault = |cause: String| Error::input(path, format!("{cause}; fetch the image again"));
        if fs::metadata(path).is_ok_and(|it| it.len() > FILE_LIMIT) {
            return Err(fault("the file is over 256 MiB".into()));
        }
        let (file, mut image) = (
            fs::read(path).map_err(|cause| fault(cause.to_string()))?,
            Self::default(),
        );
        image.decode(&file).map(|()| image).map_err(fault)
    }

    /// With ImageNet's normalisation. The edges are left, top, right and bottom, and may lie
    /// beyond the image's. `None` if nothing of the image is between them.
    pub(crate) fn region(&self, edges: [u32; 4], size: u32) -> Option<Vec<f32>> {
        let [left, top, right, bottom] = edges;
        let extent = |far: u32, near, side| far.min(side).checked_sub(near).filter(|&it| it > 0);
        let crop = [
            left,
            top,
            extent(right, left, self.width)?,
            extent(bottom, top, self.height)?,
        ];
        let preprocessing = Preprocessing::imagenet(size);
        let (count, place) = (
            preprocessing.values(),
            Placement {
                crop,
                scaled: [size; 2],
                corner: [0; 2],
                flipped: false,
            },
        );
        let mut values = Vec::with_capacity(count);
        Transformer::new(preprocessing).transform(
            self,
            place,
            &mut values.spare_capacity_mut()[..count],
        );
        // SAFETY: `transform` writes every value.
        unsafe { values.set_len(count) };
        Some(values)
    }
}
