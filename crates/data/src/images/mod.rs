//! Labelled images: found in a folder per class, then decoded, cropped, resized and normalised by
//! worker threads.

mod classes;
mod decode;
mod entries;
mod exports;
mod folder;
mod label_file;
mod loader;
mod model_classes;
mod pending;
mod reference;
mod region;
mod set;
mod splits;
mod synthetic;
mod transform;

pub use decode::{MAX_PIXELS, Rgb};
pub use loader::{Cost, ImageBatch, Loader, LoaderOptions};
pub use reference::reference_pixels;
pub use set::{ImageData, ImageSet};
pub use transform::{Filter, Framing, Placement, Preprocessing, View};
