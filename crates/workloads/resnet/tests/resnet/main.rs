//! `resnet` as its users run it, and against PyTorch.

mod int8;
mod parity;
mod refusals;
mod runs;

use burnmark_core::{
    record::Record,
    testing::{self, Finished},
};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

const BINARY: &str = env!("CARGO_BIN_EXE_resnet");

/// On `cpu`.
fn resnet(flags: &str) -> Command {
    testing::workload(BINARY, &format!("--backend cpu {flags}"))
}

/// On `cpu`, with the model and the data at paths that may hold blanks.
fn run(model: &Path, data: Option<&Path>, flags: &str) -> Finished {
    let mut command = resnet(flags);
    command.arg("--model").arg(model);
    command.args(data.iter().flat_map(|data| [Path::new("--data"), data]));
    Finished::run(&mut command)
}

fn outside(action: &str) -> Command {
    let mut command = testing::python();
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/resnet/outside.py"));
    command.arg(action);
    command
}

/// A small model that transformers saved: `bottleneck`, with 12 classes; `bare`, with no head; or
/// `deep`, a narrow ResNet-50 with no head. Beside them, `pictures` has one image in two classes.
fn small(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("small-resnets");
        testing::succeed(outside("save").arg(&folder));
        folder
    });
    FOLDER.join(name)
}

/// Fills `folder` with a class of images of one colour for each name: blue, green, then red.
fn colours(folder: &Path, classes: &[&str], images: u8) {
    for (channel, class) in classes.iter().enumerate() {
        fs::create_dir_all(folder.join(class)).unwrap();
        for image in 0..images {
            let mut pixel = [3 * image; 3];
            pixel[channel] = 220;
            // A BMP of 4x4 pixels, with the format's shortest header.
            let header = b"BM\x4a\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\x04\0\x04\0\x01\0\x18\0";
            let file = [&header[..], &pixel.repeat(16)].concat();
            fs::write(folder.join(class).join(format!("{image}.bmp")), file).unwrap();
        }
    }
}

/// Of the last evaluation.
fn metric(record: &Record, name: &str) -> f64 {
    record.evaluations.last().unwrap().metrics[name].unwrap()
}
