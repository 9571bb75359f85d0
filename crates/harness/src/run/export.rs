//! `--export`: the folder that a Python twin replays, so that no loader is written twice.

use super::context::Run;
use burnmark_core::{
    Result,
    check::{Arithmetic, INT8_TOLERANCE},
    files,
};
use burnmark_ops::{parameters::Arrays, tensor_file};
use serde_json::{Value, json};

impl Run<'_> {
    /// Whether the workload is to write its export and time nothing.
    pub fn is_export(&self) -> bool {
        self.flags.export.is_some()
    }

    /// Writes `NAME.safetensors` into the export.
    pub fn export_arrays(&self, name: &str, arrays: &Arrays) -> Result<()> {
        let path = self.folder().join(format!("{name}.safetensors"));
        tensor_file::write(&path, arrays, Default::default())
    }

    /// Completes the export with `export.json`: the record so far, the bounds of timing, the
    /// tolerances, and the workload's own `details`.
    pub fn export(&self, details: Value) -> Result<()> {
        let bounds = self.flags.bounds();
        let manifest = json!({
            "record": self.recorder.record,
            "bounds": {"steps": bounds.steps, "seconds": bounds.time.map(|time| time.as_secs_f64())},
            "tolerances": {
                "f32": Arithmetic::F32.tolerances(),
                "tf32": Arithmetic::Tf32.tolerances(),
                "f16": Arithmetic::F16.tolerances(),
                "int8": {"output": INT8_TOLERANCE},
                "bf16": Arithmetic::Bf16.tolerances(),
            },
            "details": details,
        });
        files::write_atomically(
            &self.folder().join("export.json"),
            format!("{manifest:#}\n").as_bytes(),
        )
    }
}
