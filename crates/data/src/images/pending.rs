//! A batch's pixels while several workers write them, each image in its place and none copied.

use burnmark_core::{Error, ErrorKind, Result};
use std::{mem::MaybeUninit, sync::Arc};

/// Owns the memory. Its length stays zero until every part is written.
pub(super) struct Pending {
    memory: Arc<Vec<f32>>,
    values: usize,
}

/// The sole right to write one image's values.
pub(super) struct Part {
    /// Keeps the memory alive if the batch is abandoned.
    _memory: Arc<Vec<f32>>,
    start: *mut MaybeUninit<f32>,
    values: usize,
}

// SAFETY: no other `Part` overlaps this one, and the memory lives as long as it does.
unsafe impl Send for Part {}

impl Pending {
    pub fn new(images: usize, values_each: usize) -> Result<(Self, Vec<Part>)> {
        let values = images.saturating_mul(values_each);
        let mut memory = Vec::<f32>::new();
        memory.try_reserve_exact(values).map_err(|_| {
            let message = format!(
                "a batch of {images} images does not fit in memory; \
                 lower --batch-size or --image-size"
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let start = memory.as_mut_ptr().cast::<MaybeUninit<f32>>();
        let memory = Arc::new(memory);
        let part = |image| Part {
            _memory: Arc::clone(&memory),
            start: start.wrapping_add(image * values_each),
            values: values_each,
        };
        let parts = (0..images).map(part).collect();
        Ok((Self { memory, values }, parts))
    }

    /// # Safety
    /// Every value of every part must have been written.
    pub unsafe fn finish(self) -> Vec<f32> {
        let mut pixels = Arc::into_inner(self.memory).expect("the parts have been dropped");
        // SAFETY: the capacity was reserved in `new`, and the caller vouches for the values.
        unsafe { pixels.set_len(self.values) };
        pixels
    }
}

impl Part {
    pub fn values(&mut self) -> &mut [MaybeUninit<f32>] {
        // SAFETY: the range lies in the reserved capacity, and only this part refers to it.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.values) }
    }
}
