//! Where the windows of a convolution or a pooling lie on channels-last maps.

use super::*;

/// Square windows, on maps that are padded by half a window. Pixels and windows are numbered
/// through all images, and the taps of a window row by row.
#[derive(CubeLaunch, CubeType)]
pub struct Windows {
    pub height: usize,
    pub width: usize,
    /// In vectors.
    pub channels: usize,
    #[cube(comptime)]
    pub kernel: usize,
    #[cube(comptime)]
    pub stride: usize,
}

#[cube]
impl Windows {
    fn down(&self) -> usize {
        self.height.div_ceil(self.stride)
    }

    fn across(&self) -> usize {
        self.width.div_ceil(self.stride)
    }

    pub fn padding(&self) -> comptime_type!(usize) {
        comptime!(self.kernel / 2)
    }

    /// A window's image, and its first row and column on the padded maps.
    pub fn corner(&self, window: usize) -> (usize, usize, usize) {
        let line = window / self.across();
        (
            line / self.down(),
            line % self.down() * self.stride,
            window % self.across() * self.stride,
        )
    }

    /// A pixel's image, and its row and column on the padded maps.
    pub fn place(&self, pixel: usize) -> (usize, usize, usize) {
        let line = pixel / self.width;
        (
            line / self.height,
            line % self.height + self.padding(),
            pixel % self.width + self.padding(),
        )
    }

    /// Whether a place on the padded maps is off the padding.
    pub fn is_pixel(&self, row: usize, column: usize) -> bool {
        let padding = self.padding();
        row >= padding
            && row < self.height + padding
            && column >= padding
            && column < self.width + padding
    }

    pub fn pixel(&self, image: usize, row: usize, column: usize) -> usize {
        (image * self.height + row - self.padding()) * self.width + column - self.padding()
    }

    /// The most windows along one axis that can hold a pixel.
    pub fn overlap(&self) -> comptime_type!(usize) {
        comptime!(self.kernel.div_ceil(self.stride))
    }

    /// Of the window that lies `up` and `back` from the last that begins at or before a place: whether
    /// it exists and holds that place, its number, and the place's tap in it.
    pub fn holder(
        &self,
        place: (usize, usize, usize),
        up: usize,
        back: usize,
    ) -> (bool, usize, usize) {
        let (image, row, column) = place;
        let tap_row = row % self.stride + up * self.stride;
        let tap_column = column % self.stride + back * self.stride;
        // Before the first window these wrap, and so fail the test as well.
        let window_row = row / self.stride - up;
        let window_column = column / self.stride - back;
        let holds = tap_row < self.kernel
            && tap_column < self.kernel
            && window_row < self.down()
            && window_column < self.across();
        (
            holds,
            (image * self.down() + window_row) * self.across() + window_column,
            tap_row * self.kernel + tap_column,
        )
    }
}
