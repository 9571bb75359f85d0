//! The Python twins: where their scripts and their interpreter are, and how to install them.

use crate::programs::Programs;
use burnmark_core::{About, Error, Result, host};
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

const INTERPRETER_VARIABLE: &str = "BURNMARK_PYTHON";

/// What a twin can be written in.
#[derive(Clone, Copy)]
pub(crate) struct Library {
    pub implementation: &'static str,
    /// As its makers write it.
    pub name: &'static str,
    has_gpu: bool,
}

pub(crate) const LIBRARIES: [Library; 6] = {
    const fn library(implementation: &'static str, name: &'static str, has_gpu: bool) -> Library {
        Library {
            implementation,
            name,
            has_gpu,
        }
    }
    [
        library("pytorch", "PyTorch", true),
        library("pytorch-compile", "torch.compile", true),
        library("numpy", "NumPy", false),
        library("numba", "numba", false),
        library("onnxruntime", "ONNX Runtime", false),
        library("openvino", "OpenVINO", false),
    ]
};

pub(crate) fn library(implementation: &str) -> Option<Library> {
    (LIBRARIES.into_iter()).find(|library| library.implementation == implementation)
}

pub fn is_twin(implementation: &str) -> bool {
    library(implementation).is_some()
}

/// A workload may also declare a twin in a library that the runner has never heard of.
pub(crate) fn is_twin_of(about: &About, implementation: &str) -> bool {
    is_twin(implementation) || about.twins.iter().any(|twin| twin == implementation)
}

/// The twin's backend that uses the device of one of ours, if it has one.
pub fn backend_beside<'a>(implementation: &str, backend: &'a str) -> Option<&'a str> {
    let has_gpu = library(implementation).is_some_and(|library| library.has_gpu);
    match backend {
        "cpu" => Some(backend),
        "wgpu" => (has_gpu && cfg!(target_os = "macos")).then_some("mps"),
        _ => has_gpu.then_some(backend),
    }
}

/// scripts/peers in the checkout or archive around this binary, else in the one it was built from.
fn scripts_folder() -> Result<PathBuf> {
    let beside = Programs::beside_this_one()?.folder;
    let built_from = Path::new(env!("CARGO_MANIFEST_DIR"));
    let roots = beside
        .ancestors()
        .take(4)
        .chain(built_from.ancestors().nth(2));
    let mut folders = roots.map(|root| root.join("scripts/peers"));
    folders.find(|folder| folder.is_dir()).ok_or_else(|| {
        Error::unavailable(
            "the twins' folder scripts/peers is missing; run burnmark from a checkout or an archive",
        )
    })
}

pub fn script(workload: &str) -> Result<PathBuf> {
    let name = format!("{}_twin.py", workload.replace('-', "_"));
    let path = scripts_folder()?.join(&name);
    if path.is_file() {
        return Ok(path);
    }
    Err(Error::unavailable(format!(
        "`{workload}` has no twin; write scripts/peers/{name}, or take the twin out of the suite"
    )))
}

fn named_interpreter() -> Option<PathBuf> {
    let named = env::var_os(INTERPRETER_VARIABLE).filter(|value| !value.is_empty());
    named.map(PathBuf::from)
}

fn environment() -> PathBuf {
    host::cache_folder().join("venv")
}

pub fn interpreter() -> Result<PathBuf> {
    if let Some(named) = named_interpreter() {
        return Ok(named);
    }
    let python = environment().join("bin/python");
    python.is_file().then_some(python).ok_or_else(not_installed)
}

pub fn not_installed() -> Error {
    Error::unavailable(format!(
        "the twins are not installed; run `burnmark install-twins`, or set \
         {INTERPRETER_VARIABLE} to a Python that has their libraries"
    ))
}

/// Installs the twins' libraries, and returns the interpreter that has them.
pub fn install() -> Result<PathBuf> {
    let requirements = scripts_folder()?.join("requirements.txt");
    let python = match named_interpreter() {
        Some(named) => named,
        None => {
            let environment = environment();
            // An attempt that failed for want of `ensurepip` leaves a Python without pip.
            if !environment.join("bin/pip").is_file() {
                complete(
                    Command::new("python3")
                        .args(["-m", "venv"])
                        .arg(&environment),
                    "install Python 3 with its venv module (on Debian: python3-venv)",
                )?;
            }
            environment.join("bin/python")
        }
    };
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--requirement"]);
    complete(
        pip.arg(requirements),
        "deal with pip's message above, and run this again",
    )?;
    Ok(python)
}

fn complete(command: &mut Command, remedy: &str) -> Result<()> {
    let cause = match command.status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(cause) => cause.to_string(),
    };
    let program = command.get_program().display();
    Err(Error::unavailable(format!(
        "{program} failed ({cause}); {remedy}"
    )))
}
