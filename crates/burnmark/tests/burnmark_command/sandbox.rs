//! A folder laid out like an unpacked archive, whose workloads are stand-ins.

use burnmark_core::record::{FILE_NAME, Record};
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};
use tempfile::TempDir;

pub const CPU_AND_SOFTWARE: &str = r#"{"devices": [
    {"backend": "cpu", "index": 0, "name": "CPU", "software": false},
    {"backend": "wgpu", "index": 0, "name": "llvmpipe", "software": true}], "missing": []}"#;

pub struct Sandbox(TempDir);

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("waited for 30 s");
}

pub fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id());
    Output::of(Command::new("sh").args(["-c", &kill])).expect(0, &[]);
}

impl Sandbox {
    /// Has the workloads `alpha`, with a twin, and `beta`, without.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        for name in ["bin/alpha", "bin/beta", "scripts/peers/alpha_twin.py"] {
            sandbox.stand_in(name);
        }
        // Not a symbolic link, since burnmark looks for workloads beside its real path.
        fs::hard_link(env!("CARGO_BIN_EXE_burnmark"), sandbox.path("bin/burnmark")).unwrap();
        sandbox.write("devices.json", CPU_AND_SOFTWARE);
        sandbox.write("journal", "");
        sandbox
    }

    pub fn stand_in(&self, name: &str) {
        let script = "tests/burnmark_command/stand_in.sh";
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(
            Path::new(env!("CARGO_MANIFEST_DIR")).join(script),
            self.path(name),
        )
        .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A program run in the sandbox, with `arguments` split as a shell would.
    pub fn program(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(self.0.path().join(program));
        command.args(shlex::split(arguments).unwrap());
        command.current_dir(self.0.path());
        command.env("JOURNAL", self.path("journal"));
        command.env("DEVICES", self.path("devices.json"));
        command.env("BURNMARK_PYTHON", "/bin/sh");
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command.env_remove("BURNMARK_DATA");
        command.env_remove("BURNMARK_KERNEL_CACHE");
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.program("bin/burnmark", arguments)
    }

    pub fn burnmark(&self, arguments: &str) -> Output {
        Output::of(&mut self.command(arguments))
    }

    /// Writes `suite.toml` and runs it into `out`.
    pub fn run(&self, suite: &str, arguments: &str) -> Output {
        self.write("suite.toml", suite);
        self.burnmark(&format!("run suite.toml --out out {arguments}"))
    }

    /// The command line of each stand-in that has started.
    pub fn journal(&self) -> Vec<String> {
        self.read("journal").lines().map(str::to_owned).collect()
    }

    /// The value after `flag` in each line of the journal that has one.
    pub fn values(&self, flag: &str) -> Vec<String> {
        let value = |line: &String| {
            let mut words = line.split(' ').skip_while(|word| *word != flag);
            words.nth(1).map(str::to_owned)
        };
        self.journal().iter().filter_map(value).collect()
    }

    pub fn record_files(&self) -> Vec<PathBuf> {
        let files = walkdir::WalkDir::new(self.path("out")).sort_by_file_name();
        let files = files.into_iter().map(|entry| entry.unwrap().into_path());
        files.filter(|path| path.ends_with(FILE_NAME)).collect()
    }

    pub fn records(&self) -> Vec<Record> {
        let files = self.record_files();
        files
            .iter()
            .map(|path| Record::read(path).unwrap())
            .collect()
    }
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts the exit code, and that each phrase is in one of the outputs, whatever its spacing.
    #[track_caller]
    pub fn expect(self, code: i32, phrases: &[&str]) -> Self {
        let all = format!("{}\n{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{all}");
        let squeezed = all.split_whitespace().collect::<Vec<_>>().join(" ");
        for phrase in phrases {
            assert!(squeezed.contains(phrase), "no {phrase:?} in:\n{all}");
        }
        self
    }

    #[track_caller]
    pub fn without(self, phrase: &str) -> Self {
        let all = format!("{}\n{}", self.stdout, self.stderr);
        assert!(!all.contains(phrase), "{phrase:?} is in:\n{all}");
        self
    }
}
