//! Reading suites: ours, those that people save in other ways, and those with mistakes.

use crate::sandbox::Sandbox;

const WORKLOADS: [&str; 9] = [
    "matmul",
    "mandel",
    "ncf",
    "bert-glue",
    "squad",
    "bert-pretrain",
    "bert-distill",
    "resnet",
    "io-test",
];

#[test]
fn a_mistake_is_named_with_its_line_and_remedy() {
    let cases = [
        (
            "repeats = 0",
            "line 3: `repeats`: give a whole number from 1 to 1000",
        ),
        (
            "repeats = [1, 2]",
            "line 3: `repeats`: it cannot be an axis",
        ),
        (
            "time-limit = 'soon'",
            "line 3: `time-limit`: write a time above zero",
        ),
        ("time-limit = -1", "write a time above zero"),
        ("backend = []", "line 3: `backend`: it is empty"),
        ("backend = cpu", "line 3: not valid TOML"),
        (
            "out = 'here'",
            "line 3: `out`: the suite runner owns this flag",
        ),
        (
            "batch-size = 1\nbatch_size = 2",
            "line 4: `batch_size`: it is given twice",
        ),
        (
            "[flags]\nsteps = 1",
            "line 3: `flags`: a suite's only sections are named",
        ),
        (
            "rising = 'batch-size'",
            "line 1: `rising` names batch-size; give this benchmark that",
        ),
        ("rising = 'steps'\nsteps = [10, 9]", "from small to large"),
        (
            "[[benchmark]]\nsteps = 1",
            "line 3: this benchmark names no workload",
        ),
        (
            "[[benchmark]]\nworkload = '../alpha'",
            "line 4: `workload`: give the name of a binary",
        ),
        (
            "backend = 'cuda'\nimplementation = 'numba'",
            "no cell is left",
        ),
    ];
    let sandbox = Sandbox::new();
    for (mistake, message) in cases {
        let suite = format!("[[benchmark]]\nworkload = 'alpha'\n{mistake}\n");
        sandbox.run(&suite, "").expect(2, &[message]);
    }
    sandbox
        .run("batch-size = 8", "")
        .expect(2, &["not a suite", "--config"]);
    sandbox
        .burnmark("run quik")
        .expect(2, &["no such suite", "quick, cpu, gpu"]);
    sandbox
        .burnmark("run quick --set repeats=many")
        .expect(2, &["give a whole number"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_suite_of_absurd_size_is_refused() {
    let axes = (0..40).map(|axis| format!("flag{axis} = [1, 2, 3, 4]\n"));
    let suite = format!(
        "[[benchmark]]\nworkload = 'alpha'\n{}",
        String::from_iter(axes)
    );
    Sandbox::new()
        .run(&suite, "")
        .expect(2, &["more than 10000 cells"]);
}

#[test]
fn a_suite_saved_on_windows_gives_the_same_commands() {
    let suite = "# Größe\n[[benchmark]]\nworkload = 'alpha'\nmodel = 'größe'\n";
    let sandbox = Sandbox::new();
    let expected = sandbox.run(suite, "--dry-run").expect(0, &["größe"]).stdout;
    let marked = format!("\u{feff}{}", suite.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 3] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        suite.chars().map(|character| character as u8).collect(),
        marked.into_bytes(),
    ];
    for bytes in saved {
        sandbox.write("suite.toml", bytes);
        assert_eq!(
            sandbox
                .burnmark("run suite.toml --out out --dry-run")
                .stdout,
            expected
        );
    }
}

#[test]
fn the_general_suites_cover_every_workload() {
    let sandbox = Sandbox::new();
    for workload in WORKLOADS {
        sandbox.stand_in(&format!("bin/{workload}"));
    }
    for suite in ["quick", "cpu", "gpu", "smoke"] {
        let arguments = format!("run {suite} --dry-run --set real-devices-only=false --set data=x");
        let expected = WORKLOADS.map(|workload| format!("bin/{workload} --"));
        sandbox
            .burnmark(&arguments)
            .expect(0, &expected.each_ref().map(String::as_str));
    }
}
