//! The workloads' binaries, and the devices that they find.

use burnmark_core::{About, Error, Result, record::Record};
use serde::{Deserialize, de::DeserializeOwned};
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

    /// The folder and the name of a suite's workload, which may be a path to a program elsewhere.
    pub(crate) fn locate(&self, workload: &str) -> (Self, String) {
        match workload.rsplit_once('/') {
            Some((folder, name)) => {
                let folder = format!("{folder}/").into();
                (Self { folder }, name.into())
            }
            None => (self.clone(), workload.into()),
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
        self.ask(workload, &["--list-devices", "--json"])
    }

    /// Like [`Self::devices`], after measuring each.
    pub fn devices_with_peaks(&self, workload: &str) -> Result<DeviceList> {
        self.ask(workload, &["--list-devices", "--json", "--peaks"])
    }

    /// Who a workload says that it is. Of one that cannot say, what its records leave to assume.
    pub(crate) fn about(&self, workload: &str) -> About {
        (self.ask(workload, &["--describe"])).unwrap_or_else(|_| Record::default().about().clone())
    }

    /// The size and time of a workload's binary, which change when it is built again.
    pub(crate) fn stamp(&self, workload: &str) -> Option<String> {
        let metadata = self.path(workload).ok()?.metadata().ok()?;
        let modified = jiff::Timestamp::try_from(metadata.modified().ok()?).ok()?;
        Some(format!("{} bytes, {modified:.0}", metadata.len()))
    }

    fn ask<T: DeserializeOwned>(&self, workload: &str, flags: &[&str]) -> Result<T> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("`{workload} {}` failed: {cause}", flags[0]))
        };
        let output = Command::new(self.path(workload)?)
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
