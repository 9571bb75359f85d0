//! `burnmark run`: what it starts, in which order, and what it makes of each ending.

use crate::sandbox::{CPU_AND_SOFTWARE, Output, Sandbox};
use burnmark_core::record::Status;

const ALPHA: &str = "[[benchmark]]\nworkload = 'alpha'\n";

#[test]
fn rivals_take_turns_and_each_run_is_marked_with_its_round() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 3\nimplementation = ['stock', 'tuned']\n{ALPHA}\
         [[benchmark]]\nworkload = 'beta'\nimplementation = 'tuned'\nrepeats = 2"
    );
    let expected = [
        "[1/8]",
        "left)",
        "alpha train cpu tuned, batch 8 2,000 samples/s 10.0 ms* 4.00×",
    ];
    sandbox.run(&suite, "").expect(0, &expected);

    let starts = sandbox
        .journal()
        .into_iter()
        .zip(sandbox.values("--implementation"));
    let starts: Vec<_> = starts
        .map(|(line, how)| format!("{}:{how}", &line[..1]))
        .collect();
    assert_eq!(
        starts.join(" "),
        "a:stock a:tuned b:tuned a:tuned a:stock b:tuned a:stock a:tuned"
    );
    let rounds = sandbox
        .records()
        .into_iter()
        .map(|record| record.suite.unwrap().round);
    assert_eq!(Vec::from_iter(rounds), [1, 2, 3, 1, 2, 3, 1, 2]);
    let text = std::fs::read_to_string(&sandbox.record_files()[0]).unwrap();
    assert!(
        text.contains("from_the_future"),
        "an unknown field was lost"
    );
    assert!(sandbox.read("out/report.html").contains("2,000"));
}

#[test]
fn every_way_to_fail_becomes_a_row_and_the_rest_goes_on() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 2\n{ALPHA}behave = ['crash', 'killed', 'damaged', 'wrong', 'usage']\n\
         {ALPHA}behave = ['hang', 'deaf']\ntime-limit = 0.5\n\
         {ALPHA}backend = 'cuda'\n{ALPHA}data = '$BURNMARK_DATA/glue/SST-2'\n\
         [[benchmark]]\nworkload = ['gamma', 'beta']"
    );
    sandbox.run(&suite, "").expect(
        1,
        &[
            "No score (failed): ended without a result (signal: 6",
            "something broke",
            "No score (out of memory): killed, most likely for lack of memory; lower the batch",
            "ended without a result (exit status: 0)",
            "No score (wrong result): the logits differ",
            "No score (failed): unexpected argument in flags.toml",
            "No score (timed out): stopped at its time limit",
            "No score (unavailable): install a driver",
            "the data set glue/SST-2 is missing",
            "there is no program `gamma`",
            "beta train cpu tuned, batch 8 2,000 samples/s",
        ],
    );
    let records = sandbox.records();
    let count = |status| records.iter().filter(|r| r.status == status).count();
    let statuses = [
        Status::Ok,
        Status::Failed,
        Status::Timeout,
        Status::Unavailable,
    ];
    assert_eq!(
        statuses.map(count),
        [2, 5, 2, 3],
        "a cell that fails is not repeated"
    );
    let root = sandbox.path("").display().to_string();
    assert!(
        records
            .iter()
            .all(|record| !record.to_json().contains(&root))
    );
}

#[test]
fn a_suite_in_which_nothing_is_available_exits_with_3() {
    let suite = format!("{ALPHA}backend = 'cuda'");
    Sandbox::new()
        .run(&suite, "")
        .expect(3, &["install a driver"]);
}

#[test]
fn twins_share_one_export_which_is_then_removed() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 2\nbatch-size = 32\nimplementation = ['tuned', 'PyTorch', 'numpy']\n{ALPHA}\
         [[benchmark]]\nworkload = 'beta'"
    );
    let expected = [
        "batch 32 2,000 samples/s 10.0 ms* 2.00× PyTorch",
        "`beta` has no twin",
    ];
    sandbox.run(&suite, "").expect(0, &expected);
    let exports = sandbox.values("--export");
    assert_eq!(exports.len(), 1);
    assert_eq!(sandbox.values("--from"), vec![exports[0].clone(); 4]);
    assert!(!sandbox.path(&exports[0]).exists());
}

#[test]
fn a_twin_that_runs_apart_keeps_its_place_in_the_file_and_its_row_in_the_table() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 1\n{ALPHA}batch-size = [2, 1]\n\
         {ALPHA}batch-size = 2\nimplementation = 'pytorch-compile'\napart = true"
    );
    sandbox.run(&suite, "").expect(0, &["2.00× torch.compile"]);
    assert_eq!(
        sandbox.values("--implementation"),
        ["tuned", "tuned", "pytorch-compile"]
    );
}

#[test]
fn missing_twins_name_the_command_that_installs_them() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "suite.toml",
        format!("{ALPHA}implementation = ['tuned', 'pytorch']"),
    );
    let mut command = sandbox.command("run suite.toml");
    Output::of(command.env_remove("BURNMARK_PYTHON")).expect(
        0,
        &[
            "run `burnmark install-twins`",
            "the full report is runs/suite-",
        ],
    );
}

#[test]
fn install_twins_gives_the_requirements_to_pip() {
    let sandbox = Sandbox::new();
    let install = |python| {
        Output::of(
            sandbox
                .command("install-twins")
                .env("BURNMARK_PYTHON", python),
        )
    };
    install("echo").expect(
        0,
        &["-m pip install --requirement /", "peers/requirements.txt"],
    );
    install("false").expect(3, &["false failed", "run this again"]);
}

#[test]
fn real_backends_leave_out_software_adapters() {
    let backends = |devices: &str, suite: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("devices.json", devices);
        let output = sandbox.run(&format!("repeats = 1\n{ALPHA}{suite}"), "");
        (sandbox.values("--backend"), output.expect(0, &[]))
    };
    assert_eq!(backends(CPU_AND_SOFTWARE, "").0, ["cpu"]);
    assert_eq!(
        backends(&CPU_AND_SOFTWARE.replace("true", "false"), "").0,
        ["cpu", "wgpu"]
    );
    assert_eq!(backends(CPU_AND_SOFTWARE, "backend = 'wgpu'").0, ["wgpu"]);
    let only_real = "backend = ['cpu', 'wgpu']\nreal-devices-only = true";
    let (ran, output) = backends(CPU_AND_SOFTWARE, only_real);
    assert_eq!(ran, ["cpu"]);
    output.expect(0, &["wgpu has only a software adapter"]);
}

#[test]
fn a_rising_axis_stops_where_memory_ends() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 2\nrising = 'batch-size'\n{ALPHA}batch-size = [8, 64, 512, 4096]\n\
         memory = [100, 1000]"
    );
    sandbox.run(&suite, "").expect(0, &["out of memory"]);
    let first_round = ["8", "8", "64", "64", "512", "512", "4096"];
    let second_round = ["8", "8", "64", "64", "512"];
    assert_eq!(
        sandbox.values("--batch-size"),
        [&first_round[..], &second_round].concat()
    );
    sandbox.run(&suite, "").expect(0, &["0 to go"]);
}

#[test]
fn a_rising_axis_stops_without_failure_at_a_tensor_that_the_device_refuses() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 1\nrising = 'batch-size'\n{ALPHA}batch-size = [8, 64, 512]\nbuffer = 10"
    );
    sandbox
        .run(&suite, "")
        .expect(0, &["No score (unavailable)"]);
    assert_eq!(sandbox.values("--batch-size"), ["8", "64"]);
}

#[test]
fn a_twin_gets_the_device_warm_up_and_profile_of_its_cell() {
    let twin = |keys: &str| {
        let suite = format!("repeats = 1\n{ALPHA}implementation = 'pytorch'\n{keys}");
        let commands = Sandbox::new().run(&suite, "--dry-run").stdout;
        let (export, twin) = commands.split_once('\n').unwrap();
        assert!(
            !export.contains("--device") && !export.contains("--profile-ops"),
            "{export}"
        );
        let (_, flags) = twin.split_once(" --backend ").unwrap();
        flags.split(" --out").next().unwrap().to_owned()
    };
    assert_eq!(
        twin("backend = 'cuda'\ndevice = 1\nprofile-ops = true"),
        "cuda --device 1 --implementation pytorch --profile-ops --warmup-steps 6"
    );
    assert_eq!(
        twin("backend = 'cuda'\nwarmup-steps = 9"),
        "cuda --implementation pytorch --warmup-steps 9"
    );
    assert_eq!(twin("backend = 'cpu'"), "cpu --implementation pytorch");
}

#[test]
fn builds_are_interleaved_with_their_own_kernel_caches() {
    let sandbox = Sandbox::new();
    sandbox.stand_in("branch/alpha");
    sandbox.write("branch/pace", "8");
    let arguments = "--build base=bin --build branch=branch --set implementation=stock";
    sandbox
        .run(ALPHA, arguments)
        .expect(0, &["stock build base stock build branch"]);
    let journal = sandbox.journal();
    let caches = journal.iter().map(|line| line.rsplit('/').next().unwrap());
    assert_eq!(
        Vec::from_iter(caches)[..4],
        ["base", "branch", "branch", "base"]
    );
    (sandbox.burnmark("compare --in out base branch --fail-if-slower 5%"))
        .expect(1, &["0.800×", "slower"])
        .without("interleaved");
}

#[test]
fn a_dry_run_prints_commands_that_a_shell_can_run() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "repeats = 1\n{ALPHA}implementation = ['tuned', 'pytorch']\npipelined = true\n\
         trace = false\nnote = \"it's $(here); too\"\nshift = -2\nlayers = [[64, 32]]\n\
         [[benchmark]]\nworkload = 'gamma'"
    );
    let output = sandbox
        .run(&suite, "--dry-run")
        .expect(0, &["# gamma cpu tuned: there is no"]);
    assert!(!sandbox.path("out").exists() && sandbox.journal().is_empty());

    sandbox.write("commands.sh", output.stdout);
    Output::of(&mut sandbox.program("/bin/sh", "-e commands.sh")).expect(0, &[]);
    let journal = sandbox.journal();
    let flags = "--layers 64,32 --note it's $(here); too --pipelined --shift=-2 --out";
    assert!(journal[0].contains(flags), "{journal:?}");
    assert_eq!((journal.len(), sandbox.records().len()), (3, 2));
}

#[test]
fn only_keeps_the_cells_that_match_any_selector() {
    let sandbox = Sandbox::new();
    let suite = "repeats = 1\n[[benchmark]]\nworkload = ['alpha', 'beta']\nbatch_size = [1, 2, 4]";
    sandbox
        .run(suite, "--only alpha,batch-size=2 --only beta,4,f32")
        .expect(0, &[]);
    assert_eq!(sandbox.values("--batch-size"), ["2", "4"]);
    sandbox
        .run(suite, "--only aplha")
        .expect(2, &["--only aplha matches no cell"]);
}

#[test]
fn the_budget_ends_a_run_and_lists_what_never_started() {
    let sandbox = Sandbox::new();
    let suite = format!("repeats = 1\n{ALPHA}behave = ['ok', 'hang', 'last']");
    sandbox.run(&suite, "--only ok").expect(0, &[]);
    sandbox.run(&suite, "--budget 0.3s").expect(
        0,
        &["the time budget ended first", "behave hang", "behave last"],
    );
    assert!(!sandbox.values("--behave").contains(&"last".into()));
    sandbox
        .run(&suite, "--only last")
        .expect(0, &["behave=last, run 1 of 1: 2,000"]);
}

#[test]
fn it_gives_its_version_and_completions() {
    let sandbox = Sandbox::new();
    sandbox
        .burnmark("--version")
        .expect(0, &[env!("CARGO_PKG_VERSION")]);
    sandbox
        .burnmark("--completions bash")
        .expect(0, &["--fail-if-slower", "complete -F"]);
}

#[test]
fn escapes_in_names_reach_the_workload_and_never_the_terminal() {
    let sandbox = Sandbox::new();
    let suite = format!("repeats = 1\n{ALPHA}model = \"a\\u001b[2Jb\\u009b\"");
    let commands = sandbox
        .run(&suite, "--dry-run")
        .without("\u{1b}")
        .without("\u{9b}");
    sandbox.write("commands.sh", commands.stdout);
    Output::of(&mut sandbox.program("/bin/sh", "-e commands.sh")).expect(0, &[]);
    assert_eq!(sandbox.values("--model"), ["a\u{1b}[2Jb\u{9b}"]);
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox
        .run(&suite, "")
        .expect(0, &["a [2Jb"])
        .without("\u{1b}")
        .without("\u{9b}");
}

#[test]
fn a_suite_goes_on_when_nobody_reads_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("suite.toml", format!("repeats = 2\n{ALPHA}"));
    for (arguments, code) in [
        ("run suite.toml --out out", 0),
        ("report nowhere", 2),
        ("run --wrong", 2),
    ] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(arguments);
        let status = command
            .stdout(closed.try_clone().unwrap())
            .stderr(closed)
            .status();
        assert_eq!(status.unwrap().code(), Some(code), "{arguments}");
    }
    assert_eq!(sandbox.records().len(), 2);
}
