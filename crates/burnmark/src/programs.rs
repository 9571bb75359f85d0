//! The workloads' binaries, and the devices that they find.

use burnmark_core::{Error, Result};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// A folder of workload binaries.
#[derive(Clone, Debug)]
pub struct Programs {
    pub folder: PathBuf,
}

/// What `--list-devices --json` prints.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceList {
    pub devices: Vec<ListedDevice>,
    pub missing: Vec<MissingBackend>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ListedDevice {
    pub backend: String,
    pub index: u32,
    pub name: String,
    pub software: bool,
    pub precisions: Vec<String>,
    pub peaks: Peaks,
}

/// A device's measured limits; rates are by precision.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Peaks {
    pub flops_per_s: BTreeMap<String, f64>,
    pub matrix_flops_per_s: BTreeMap<String, f64>,
    pub bytes_per_s: Option<f64>,
    pub launch_s: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MissingBackend {
    pub backend: String,
    pub reason: String,
}

impl Programs {
    pub fn beside_this_one() -> Result<Self> {
        let mut folder = std::env::current_exe()
            .and_then(|path| path.canonicalize())
            .map_err(|cause| Error::internal(format!("cannot find burnmark's folder: {cause}")))?;
        folder.pop();
        Ok(Self { folder })
    }

    pub fn at(folder: &Path) -> Result<Self> {
        match folder.canonicalize() {
            Ok(folder) if folder.is_dir() => Ok(Self { folder }),
            _ => Err(Error::input(
                folder,
                "no such folder; name one that holds the workloads' binaries, like target/release",
            )),
        }
    }

    /// A workload's binary, if it has been built.
    pub fn path(&self, workload: &str) -> Result<PathBuf> {
        let path = self.folder.join(workload);
        if path.is_file() {
            return Ok(path);
        }
        Err(Error::unavailable(format!(
            "there is no program `{workload}` in {}; check its spelling, or build it with \
             `cargo build --release --workspace`",
            self.folder.display()
        )))
    }

    /// Asks a workload for this machine's devices. Every workload gives the same answer.
    pub fn devices(&self, workload: &str) -> Result<DeviceList> {
        self.list(workload, &[])
    }

    /// Like [`Self::devices`], after measuring each.
    pub fn devices_with_peaks(&self, workload: &str) -> Result<DeviceList> {
        self.list(workload, &["--peaks"])
    }

    fn list(&self, workload: &str, flags: &[&str]) -> Result<DeviceList> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("`{workload} --list-devices` failed: {cause}"))
        };
        let output = Command::new(self.path(workload)?)
            .args(["--list-devices", "--json"])
            .args(flags)
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| failed(&cause))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(failed(&format!("{} ({})", said.trim(), output.status)));
        }
        serde_json::from_slice(&output.stdout).map_err(|cause| failed(&cause))
    }
}

impl DeviceList {
    /// `cpu`, and each backend that has a device other than a software adapter.
    pub fn real_backends(&self) -> Vec<String> {
        let mut backends = vec!["cpu".to_owned()];
        for device in self.devices.iter().filter(|device| !device.software) {
            if !backends.contains(&device.backend) {
                backends.push(device.backend.clone());
            }
        }
        backends
    }
}
