//! `--calibration`: the activations' ranges, and the model that they belong to.

use burnmark_core::{Error, Result, files};
use burnmark_ops::int8::Ranges;
use serde::{Deserialize, Serialize};
use std::path::Path;

const VERSION: u32 = 1;
/// BERT-large takes 2.
const LARGEST_MIB: u64 = 64;
const REMEDY: &str = "give another file, or add --calibrate 10 to replace this one";

#[derive(Serialize, Deserialize)]
struct Stored {
    calibration_format: u32,
    model: String,
    /// Of the weights' names and values.
    weights_checksum: u32,
    ranges_checksum: u32,
    ranges: Ranges,
}

fn checksum(ranges: &Ranges) -> u32 {
    crc32c::crc32c(&serde_json::to_vec(ranges).unwrap_or_default())
}

pub(super) fn write(
    path: &Path,
    model: &str,
    weights_checksum: u32,
    ranges: &Ranges,
) -> Result<()> {
    let stored = Stored {
        calibration_format: VERSION,
        model: model.into(),
        weights_checksum,
        ranges_checksum: checksum(ranges),
        ranges: ranges.clone(),
    };
    path.parent().map(files::create_folder).transpose()?;
    let text = serde_json::to_string(&stored).map_err(|cause| Error::output(path, cause))?;
    files::write_atomically(path, (text + "\n").as_bytes())
}

pub(super) fn read(path: &Path, weights_checksum: u32) -> Result<Ranges> {
    let stored: Stored = serde_json::from_str(&files::read_text_up_to(path, LARGEST_MIB)?)
        .map_err(|cause| {
            Error::input(path, format!("it holds no calibration ({cause}); {REMEDY}"))
        })?;
    let cause = if stored.calibration_format > VERSION {
        "its format is newer than this build's".into()
    } else if stored.weights_checksum != weights_checksum {
        format!(
            "these scales belong to other weights, of {:?}",
            stored.model
        )
    } else if stored.ranges_checksum != checksum(&stored.ranges) {
        "its scales were changed after it was written".into()
    } else {
        return Ok(stored.ranges);
    };
    Err(Error::input(path, format!("{cause}; {REMEDY}")))
}
