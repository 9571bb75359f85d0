//! What the tests of every crate share. Not part of the public interface.

mod ranks;
pub mod server;

pub use ranks::{
    assert_ranks_match_one_process, assert_stages_match_one_process, has_mpi,
    kill_a_rank_at_the_first_checkpoint, on_ranks,
};

use crate::{
    host,
    record::{self, CheckStatus, Record},
};
use std::{
    ffi::OsStr,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output},
};
use tempfile::TempDir;

/// A real data set under `BURNMARK_DATA`. Its absence skips the test, except in CI.
pub fn real_data(relative: &str) -> Option<PathBuf> {
    let path = std::env::var_os("BURNMARK_DATA").map(|root| Path::new(&root).join(relative));
    let path = path.filter(|path| path.exists());
    if path.is_none() {
        let missing = format!("BURNMARK_DATA holds no {relative}; see docs/data.md");
        assert!(std::env::var_os("CI").is_none(), "{missing}");
        skip(&missing);
    }
    path
}

/// Tells scripts/test.sh that the calling test will return without running.
pub fn skip(reason: &str) {
    let executable = std::env::current_exe().expect("a test has an executable");
    let executable = executable.file_name().unwrap_or_default().to_string_lossy();
    let suite = executable.split('-').next().unwrap_or_default();
    let line = format!(
        "{suite}::{}: {reason}\n",
        std::thread::current().name().unwrap_or("?")
    );
    match std::env::var_os("BURNMARK_SKIPPED") {
        Some(list) => File::options()
            .append(true)
            .open(list)
            .and_then(|mut it| it.write_all(line.as_bytes())),
        // Unlike `eprintln`, this is not hidden when the test passes.
        None => std::io::stderr().write_all(format!("skipped {line}").as_bytes()),
    }
    .expect("the skip is noted");
}

/// The twins' interpreter, which scripts/test.sh installs.
pub fn python() -> Command {
    let interpreter = std::env::var_os("BURNMARK_PYTHON").map(PathBuf::from);
    let mut command =
        Command::new(interpreter.unwrap_or_else(|| host::cache_folder().join("venv/bin/python")));
    command.env("PYTHONPATH", repository().join("scripts/peers"));
    command
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Writes a file, and makes the folders in its `name`.
pub fn write_under(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().expect("it is under a folder"))
        .and_then(|()| std::fs::write(path, content))
        .expect("the folder is writable");
}

/// Runs a command that must succeed, and gives its standard output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout
}

/// A workload's binary with blank-separated `flags`, and with kernel tuning off for speed.
pub fn workload(binary: &str, flags: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(flags.split_whitespace());
    command.env("BURNMARK_UNTUNED", "1");
    command
}

/// A twin from scripts/peers, set to replay `export`.
pub fn twin(script: &str, export: &Path) -> Command {
    let mut command = python();
    command.arg(repository().join("scripts/peers").join(script));
    command.arg("--from").arg(export);
    command
}

/// Holds outputs, loss, gradients and the weights after three updates to the PyTorch twin's,
/// for `stock` and `tuned` on `backend`.
pub fn assert_parity(binary: &str, flags: &str, backend: &str, script: &str) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let [stock, tuned] = ["stock", "tuned"].map(|implementation| {
        let (mut export, path) = (workload(binary, flags), folder.path().join(implementation));
        export.args(["--backend", backend, "--implementation", implementation]);
        succeed(
            export
                .args(["--export-updates", "3", "--export"])
                .arg(&path),
        );
        path
    });
    // Starting PyTorch takes longer than either comparison.
    succeed(
        twin(script, &stock)
            .arg("--from")
            .arg(tuned)
            .arg("--parity"),
    );
}

/// Runs one checked step of `tuned` on `wgpu`, and holds its launches to `budget`.
pub fn assert_launches_within(binary: &str, flags: &str, budget: u64) -> Record {
    let mut command = workload(
        binary,
        &format!("{flags} --backend wgpu --steps 1 --warmup-steps 0"),
    );
    // A graph has the same launches, and takes many steps to record.
    let record = Finished::run(command.env("BURNMARK_ARMS", "step=eager")).checked();
    let counts = record.measurements[0].counts.expect("a GPU counts");
    eprintln!("{flags}: {counts:?}");
    assert!(counts.launches.is_some_and(|it| it <= budget), "{counts:?}");
    record
}

/// A metric of the last evaluation of `split`.
#[track_caller]
pub fn metric(record: &Record, split: &str, name: &str) -> f64 {
    let last = record.evaluations.iter().rfind(|it| it.split == split);
    last.expect("that split was scored").metrics[name].expect("it is defined")
}

/// A folder with one recording stand-in under the names of the CUDA driver, NVTX and NVML.
pub fn nvidia_stand_in() -> TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let driver = folder.path().join("libcuda.so.1");
    let source = repository().join("crates/core/tests/nvidia_stand_in.c");
    succeed(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&driver, &source]),
    );
    for name in ["libnvtx3interop.so.1", "libnvidia-ml.so.1"] {
        std::fs::copy(&driver, folder.path().join(name)).expect("the folder is writable");
    }
    folder
}

/// A stand-in for a card with its driver, NVRTC, cuBLASLt and cuDNN, which computes on the host.
pub struct StandInCard(TempDir);

impl StandInCard {
    /// The test is skipped without NVIDIA's headers, which PyTorch's wheels bring.
    pub fn new() -> Option<Self> {
        let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
        let packages = PathBuf::from(succeed(python().args(["-c", script])).trim_end());
        let headers = ["nvidia/cu13", "nvidia/cudnn", "triton/backends/nvidia"];
        let headers = headers.map(|wheel| packages.join(wheel).join("include"));
        if !headers.iter().all(|folder| folder.is_dir()) {
            skip("the twins' PyTorch is no build for CUDA 13");
            return None;
        }
        let folder = tempfile::tempdir().expect("a temporary folder");
        let sources = repository().join("crates/core/tests/stand_in_card");
        let driver = folder.path().join("libcuda.so.1");
        let mut compile = Command::new("cc");
        compile.args("-shared -fPIC -O1 -w driver.c kernels.c cublas_lt.c cudnn.c -o".split(' '));
        compile.arg(&driver).current_dir(&sources);
        for folder in &headers {
            compile.arg("-I").arg(folder);
        }
        succeed(&mut compile);
        // Links, so that all share one state.
        for name in "libcuda.so libnvrtc.so libcublasLt.so.13 libcudnn.so.9".split(' ') {
            std::fs::hard_link(&driver, folder.path().join(name)).expect("the folder is writable");
        }
        for name in ["device.h", "device.sed"] {
            std::fs::copy(sources.join(name), folder.path().join(name)).expect("it is writable");
        }
        Some(Self(folder))
    }

    /// Makes it `command`'s card. What it compiles stays out of the user's kernel cache.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [self.0.path().into()].into_iter();
        let path = std::env::join_paths(folders.chain(std::env::split_paths(&inherited)));
        command.env("LD_LIBRARY_PATH", path.expect("a path without colons"));
        command.env("CUDA_PATH", self.0.path());
        command.env("BURNMARK_KERNEL_CACHE", self.0.path())
    }
}

/// A span of a `trace.json`, in microseconds.
#[derive(Clone, Debug)]
pub struct TraceSpan {
    pub name: String,
    pub category: String,
    pub track: String,
    pub start: f64,
    pub end: f64,
}

impl TraceSpan {
    /// Half of the trace's resolution.
    const SLACK: f64 = 0.0005;

    pub fn duration(&self) -> f64 {
        self.end - self.start
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.start <= other.start + Self::SLACK && other.end <= self.end + Self::SLACK
    }
}

/// All the weights of a folder's last checkpoint, in the order of their names.
pub fn last_weights(folder: &Path) -> Vec<f32> {
    let bytes = std::fs::read(folder.join("last.safetensors")).expect("a last checkpoint");
    let mut tensors = safetensors::SafeTensors::deserialize(&bytes)
        .expect("it is whole")
        .tensors();
    tensors.retain(|(name, _)| !name.contains('/'));
    tensors.sort_by(|one, other| one.0.cmp(&other.0));
    let values = tensors
        .iter()
        .flat_map(|(_, tensor)| tensor.data().as_chunks().0);
    values.map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// Puts NaN into one weight of a folder's best checkpoint, and drops the checksum that would show it.
pub fn put_nan_in_best(folder: &Path, weight: &str) {
    let path = folder.join("best.safetensors");
    let mut bytes = std::fs::read(&path).expect("a best checkpoint");
    let (header, metadata) = safetensors::SafeTensors::read_metadata(&bytes).expect("it is whole");
    let start = 8 + header + metadata.info(weight).expect("a weight").data_offsets.0;
    bytes[start..start + 4].copy_from_slice(&f32::NAN.to_le_bytes());
    let key = bytes.windows(8).position(|it| it == b"checksum");
    bytes[key.expect("it has a checksum")] = b'_';
    std::fs::write(path, bytes).expect("the folder is writable");
}

/// A finished run, in a folder of its own.
pub struct Finished {
    pub output: Output,
    pub folder: TempDir,
}

impl Finished {
    /// Runs a workload or a twin, adding `--out`.
    pub fn run(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        command.args([OsStr::new("--out"), folder.path().as_os_str()]);
        let output = command.output().expect("the command starts");
        Self { output, folder }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }

    pub fn record(&self) -> Record {
        Record::read(&self.folder.path().join(record::FILE_NAME)).expect("the run left a record")
    }

    /// The record of a run that must have ended well.
    #[track_caller]
    pub fn ok(&self) -> Record {
        assert_eq!(self.output.status.code(), Some(0), "{}", self.stderr());
        self.record()
    }

    /// The record of a run that must have ended well, with a passed check.
    #[track_caller]
    pub fn checked(&self) -> Record {
        let record = self.ok();
        assert_eq!(record.check.status, CheckStatus::Passed);
        record
    }

    /// Asserts a run that ended well, and said with `phrase` why it was not checked.
    #[track_caller]
    pub fn assert_unchecked(&self, phrase: &str) {
        assert_eq!(self.ok().check.status, CheckStatus::Skipped);
        assert!(self.stderr().contains(phrase), "{}", self.stderr());
    }

    /// The trace's spans, which must nest on each track, and the names of its counters.
    pub fn trace(&self) -> (Vec<TraceSpan>, Vec<String>) {
        let file = std::fs::read(self.folder.path().join("trace.json")).expect("a trace");
        let trace: serde_json::Value = serde_json::from_slice(&file).expect("valid JSON");
        let events = trace["traceEvents"].as_array().expect("a list of events");
        let of = |kind: &'static str| events.iter().filter(move |event| event["ph"] == kind);
        let text = |value: &serde_json::Value| value.as_str().expect("a text").to_owned();
        let span = |event: &serde_json::Value| {
            let track = of("M")
                .find(|name| name["tid"] == event["tid"])
                .expect("a named track");
            let [start, duration] = ["ts", "dur"].map(|key| event[key].as_f64().expect("a time"));
            TraceSpan {
                name: text(&event["name"]),
                category: text(&event["cat"]),
                track: text(&track["args"]["name"]),
                start,
                end: start + duration,
            }
        };
        let spans: Vec<_> = of("X").map(span).collect();
        for (index, a) in spans.iter().enumerate() {
            for b in spans[index + 1..].iter().filter(|b| b.track == a.track) {
                let apart = a.end.min(b.end) <= a.start.max(b.start) + TraceSpan::SLACK;
                assert!(apart || a.holds(b), "{a:?} and {b:?} overlap");
            }
        }
        let counters = std::collections::BTreeSet::from_iter(of("C").map(|it| text(&it["name"])));
        (spans, counters.into_iter().collect())
    }

    /// Asserts the exit code, and a message with each of `phrases` that is not a panic's.
    #[track_caller]
    pub fn assert_refused(&self, code: i32, phrases: &[&str]) {
        let message = self.stderr();
        assert_eq!(self.output.status.code(), Some(code), "{message}");
        assert!(!message.contains("panicked"), "{message}");
        for phrase in phrases {
            assert!(message.contains(phrase), "no {phrase:?} in: {message}");
        }
    }
}
