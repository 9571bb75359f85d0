//! Where the square windows of a convolution or a pooling lie.

use std::ops::Range;

/// Windows that slide over channels-last maps, which are padded by half a window on each side.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub images: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// The side of a window, which is odd.
    pub kernel: usize,
    pub stride: usize,
}

impl Windows {
    /// `shape` is `[images, height, width, channels]`.
    pub fn new(shape: [usize; 4], kernel: usize, stride: usize) -> Self {
        assert!(kernel % 2 == 1 && stride > 0 && !shape.contains(&0));
        let [images, height, width, channels] = shape;
        Self {
            images,
            height,
            width,
            channels,
            kernel,
            stride,
        }
    }

    /// The number of windows down one image.
    #[inline]
    pub fn down(&self) -> usize {
        self.height.div_ceil(self.stride)
    }

    /// The number of windows across one image.
    #[inline]
    pub fn across(&self) -> usize {
        self.width.div_ceil(self.stride)
    }

    /// The number of windows in all images.
    pub fn count(&self) -> usize {
        self.images * self.down() * self.across()
    }

    pub(super) fn input_length(&self) -> usize {
        self.images * self.height * self.width * self.channels
    }

    #[inline]
    pub(super) fn padding(&self) -> usize {
        self.kernel / 2
    }

    /// Along an axis of `size` pixels, the taps of one window that are not on the padding.
    #[inline]
    pub(crate) fn taps_inside(&self, window: usize, size: usize) -> Range<usize> {
        let start = window * self.stride;
        self.padding().saturating_sub(start)..self.kernel.min(size + self.padding() - start)
    }

    /// Along an axis of `size` pixels, the taps that some window has off the padding.
    pub(super) fn live_taps(&self, size: usize) -> Range<usize> {
        let last = size.div_ceil(self.stride) - 1;
        self.taps_inside(last, size).start..self.taps_inside(0, size).end
    }

    /// Along an axis of `size` pixels, the pixel under a tap that is not on the padding.
    #[inline]
    pub(crate) fn pixel(&self, window: usize, tap: usize) -> usize {
        window * self.stride + tap - self.padding()
    }

    /// The rows of windows that cover row `y` of an image, each with the tap that does.
    #[inline]
    pub(super) fn covering(&self, y: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (padded, stride) = (y + self.padding(), self.stride);
        let first = (padded + 1).saturating_sub(self.kernel).div_ceil(stride);
        (first..self.down().min(padded / stride + 1)).map(move |row| (row, padded - row * stride))
    }
}
