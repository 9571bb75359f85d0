//! A file's bytes to 8-bit RGB, as Pillow's `convert("RGB")` gives it: transparency is dropped, and
//! EXIF orientation and colour profiles are not applied.

use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use std::io::Cursor;
use zune_jpeg::{
    JpegDecoder,
    errors::DecodeErrors,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

/// The most pixels that an image may have. Decoded, that is 300 MB for each worker.
pub const MAX_PIXELS: u64 = 100_000_000;
/// The longest side that JPEG can state, applied to every format.
const MAX_SIDE: u32 = 65_535;

/// A decoded image, row by row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rgb {
    pub width: u32,
    pub height: u32,
    pub bytes: Vec<u8>,
}

impl Rgb {
    /// Replaces this image by the one in `file`, reusing its memory. An error is the cause in words.
    pub(super) fn decode(&mut self, file: &[u8]) -> Result<(), String> {
        use ImageFormat::{Bmp, Gif, Jpeg, Png, Pnm, Tiff, WebP};
        match image::guess_format(file) {
            Ok(Jpeg) => self.decode_jpeg(file),
            Ok(format @ (Png | Bmp | Gif | WebP | Tiff | Pnm)) => self.decode_other(file, format),
            _ if file.is_empty() => Err("the file is empty".into()),
            _ if file.starts_with(b"version https://git-lfs") => {
                Err("it is a Git LFS pointer, which `git lfs pull` replaces by the image".into())
            }
            _ => Err("its content is not JPEG, PNG, BMP, GIF, WebP, TIFF or PPM".into()),
        }
    }

    /// Calls the decoder itself, because `image` fills in what a damaged file lacks without a word.
    fn decode_jpeg(&mut self, file: &[u8]) -> Result<(), String> {
        let mut outcome = self.decode_jpeg_as(file, true);
        // Some cameras and editors leave padding between segments, which loses no pixel.
        if matches!(&outcome, Err(DecodeErrors::FormatStatic(why)) if why.contains("Extra bytes")) {
            outcome = self.decode_jpeg_as(file, false);
        }
        outcome.map_err(|cause| match cause {
            DecodeErrors::LargeDimensions(_) => too_large(self.width, self.height),
            cause if cause.is_recoverable_eof() => "the JPEG is cut short".into(),
            cause => format!("damaged JPEG ({})", cause.to_string().trim()),
        })
    }

    fn decode_jpeg_as(&mut self, file: &[u8], strict: bool) -> Result<(), DecodeErrors> {
        let options = DecoderOptions::default()
            .set_strict_mode(strict)
            .set_max_width(MAX_SIDE as usize)
            .set_max_height(MAX_SIDE as usize)
            .jpeg_set_out_colorspace(ColorSpace::RGB);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
        // Without this, the lenient mode would take a file that is cut short.
        decoder.set_incremental_mode(!strict);
        decoder.decode_headers()?;
        let (width, height) = decoder.dimensions().ok_or(DecodeErrors::ZeroError)?;
        (self.width, self.height) = (width as u32, height as u32);
        if width * height == 0 {
            return Err(DecodeErrors::ZeroError);
        }
        if !within_limits(self.width, self.height) {
            return Err(DecodeErrors::LargeDimensions(width * height));
        }
        self.bytes.resize(width * height * 3, 0);
        decoder.decode_into(&mut self.bytes)
    }

    fn decode_other(&mut self, file: &[u8], format: ImageFormat) -> Result<(), String> {
        let name = format!("{format:?}").to_uppercase();
        let damaged = |cause| match cause {
            ImageError::Unsupported(_) => format!("a kind of {name} that is not read ({cause})"),
            _ => format!("damaged {name} ({cause})"),
        };
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(MAX_PIXELS * 8);
        let mut reader = ImageReader::with_format(Cursor::new(file), format);
        reader.limits(limits);
        let decoder = reader.into_decoder().map_err(damaged)?;
        let (width, height) = decoder.dimensions();
        if width == 0 || height == 0 {
            return Err(format!("the {name} has no pixels"));
        }
        if !within_limits(width, height) {
            return Err(too_large(width, height));
        }
        if matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F) {
            return Err(format!(
                "the {name} holds floating-point values, whose range is not known"
            ));
        }
        let image = image::DynamicImage::from_decoder(decoder).map_err(damaged)?;
        *self = Self {
            width,
            height,
            bytes: image.into_rgb8().into_raw(),
        };
        Ok(())
    }
}

/// Whether a file's first bytes are an image's.
pub(super) fn starts_like_an_image(start: &[u8]) -> bool {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};
    match image::guess_format(start) {
        Ok(Jpeg | Png | Gif | WebP | Tiff) => true,
        // Its two letters also begin texts, which have no zero where a BMP's reserved bytes are.
        Ok(Bmp) => start.get(6..10) == Some(&[0; 4]),
        _ => false,
    }
}

fn within_limits(width: u32, height: u32) -> bool {
    width.max(height) <= MAX_SIDE && u64::from(width) * u64::from(height) <= MAX_PIXELS
}

fn too_large(width: u32, height: u32) -> String {
    format!(
        "its header claims {width} x {height} pixels, and the limit is {} million pixels and \
         {MAX_SIDE} a side",
        MAX_PIXELS / 1_000_000
    )
}
