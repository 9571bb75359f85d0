//! Reading suites: ours, those that people save in other ways, and those with mistakes.

use crate::sandbox::Sandbox;
use burnmark_core::testing::repository;

/// The crates that have a binary and the harness.
fn workloads() -> Vec<String> {
    let crates = walkdir::WalkDir::new(repository().join("crates")).max_depth(2);
    let workloads = crates.into_iter().map(Result::unwrap).filter(|entry| {
        let manifest = std::fs::read_to_string(entry.path().join("Cargo.toml"));
        entry.path().join("src/main.rs").is_file() && manifest.unwrap().contains("burnmark-harness")
    });
    workloads
        .map(|entry| entry.file_name().to_str().unwrap().to_owned())
        .collect()
}

/// The commands of a built-in suite, with a stand-in for each workload and twin.
fn commands(arguments: &str) -> String {
    let sandbox = Sandbox::new();
    for workload in workloads() {
        sandbox.stand_in(&format!("bin/{workload}"));
        sandbox.stand_in(&format!(
            "scripts/peers/{}_twin.py",
            workload.replace('-', "_")
        ));
    }
    let arguments = format!("run {arguments} --dry-run --set real-devices-only=false --set data=x");
    sandbox
        .burnmark(&arguments)
        .expect(0, &[])
        .without("# ")
        .stdout
}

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
        (
            "ranks = [1, -1]",
            "line 3: `ranks`: give a whole number from 1 up",
        ),
        (
            "backend = 'cdua'",
            "line 3: `backend`: write one of cpu, wgpu, cuda",
        ),
        (
            "implementation = 'tunde'",
            "`alpha` has no implementation `tunde`; write stock, tuned",
        ),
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
            "two programs are called `alpha`",
        ),
        (
            "[[benchmark]]\nworkload = 'al pha'",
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
        sandbox.run(&suite, "--dry-run").expect(2, &[message]);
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
    let mut workloads = workloads();
    // It has no model of its own.
    workloads.retain(|it| it != "onnx");
    assert!(workloads.len() > 1);
    for suite in ["quick", "cpu", "gpu", "smoke"] {
        let commands = commands(suite);
        for workload in &workloads {
            assert!(
                commands.contains(&format!("bin/{workload} --")),
                "{suite} lacks {workload}"
            );
        }
    }
}

#[test]
fn the_smoke_suite_gives_each_row_a_run_in_order_of_worth_before_any_a_second() {
    let commands = commands("smoke");
    let timed = Vec::from_iter(commands.lines().filter(|line| line.contains(" --out ")));
    assert!(timed.iter().all(|line| line.contains("--profile-ops")));
    let first = Vec::from_iter(timed.iter().take_while(|line| line.ends_with("/1")));
    assert_eq!(first.len() * 3, timed.len());

    let rows = [
        ["matmul", "--precision bf16"],
        ["matmul", "--precision f32"],
        ["ncf", "--users 138493"],
        ["bert-glue", "--precision bf16"],
        ["resnet", "--precision bf16"],
        ["bert-glue", "--mode infer"],
        ["resnet", "--mode infer"],
    ];
    for ([workload, flag], lines) in rows.into_iter().zip(first.chunks(3)) {
        assert!(lines[0].contains(flag), "{}", lines[0]);
        for (line, implementation) in lines.iter().zip(["tuned", "pytorch", "stock"]) {
            assert!(
                line.contains(&format!("/{workload}-cuda-{implementation}-")),
                "{line}"
            );
        }
    }
    let compiled = first
        .iter()
        .skip(3 * rows.len())
        .filter(|line| line.contains("pytorch-compile"));
    assert_eq!(compiled.count(), 5, "one for each row of a model above");
    let on_cpu = first
        .iter()
        .rev()
        .take_while(|line| line.contains("--backend cpu"));
    assert_eq!(on_cpu.count(), 2 * 3 * 2);
}
