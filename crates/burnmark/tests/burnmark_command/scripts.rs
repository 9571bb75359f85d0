//! The shell scripts that are built on `burnmark`, each run from a copy in a sandbox.

use crate::{
    records::steady,
    sandbox::{Output, Sandbox},
};
use burnmark_core::{random::Seed, testing::repository};
use rand::RngExt;
use serde_json::json;

fn script(sandbox: &Sandbox, name: &str, arguments: &str) -> Output {
    script_with(sandbox, "", name, arguments)
}

/// `variables` are as `env` takes them.
fn script_with(sandbox: &Sandbox, variables: &str, name: &str, arguments: &str) -> Output {
    for path in [name, "smoke-files.sh"].map(|name| format!("scripts/{name}")) {
        sandbox.write(&path, std::fs::read(repository().join(&path)).unwrap());
    }
    let line = format!("{variables} bash scripts/{name} {arguments}");
    let mut command = sandbox.program("/usr/bin/env", &line);
    command.env("BURNMARK_BIN", sandbox.path("bin"));
    command.env("BURN_REPOSITORY", "my burn");
    let search = format!(
        "{}:{}",
        sandbox.path("tools").display(),
        std::env::var("PATH").unwrap()
    );
    Output::of(command.env("PATH", search))
}

#[test]
fn tables_are_regenerated_byte_for_byte_and_stale_ones_are_found() {
    let sandbox = Sandbox::new();
    let tables = |arguments| script(&sandbox, "tables.sh", arguments);
    sandbox.write(
        "README.md",
        "Before\n<!-- headline -->\nold\n<!-- /headline -->\nAfter\n",
    );
    sandbox.add_runs("results/my laptop", &steady(400.0), json!({}));
    sandbox.add_runs(
        "results/my laptop",
        &steady(200.0),
        json!({"implementation": "pytorch"}),
    );
    tables("--check").expect(1, &["README.md is stale"]);
    assert!(sandbox.read("README.md").contains("old"));

    tables("").expect(0, &[]);
    let readme = sandbox.read("README.md");
    assert!(readme.starts_with("Before\n<!-- headline -->\n"));
    assert!(readme.ends_with("<!-- /headline -->\nAfter\n"));
    assert!(readme.contains("2.00× PyTorch") && !readme.contains("old"));
    assert!(
        sandbox
            .read("results/README.md")
            .contains("(my%20laptop/README.md)")
    );
    tables("--check").expect(0, &[]);

    sandbox.write("results/my laptop/README.md", "edited by hand");
    tables("--check").expect(1, &["results/my laptop/README.md is stale"]);
    sandbox.add_runs(
        "results/other",
        &[900.0],
        json!({"check": {"status": "skipped"}}),
    );
    tables("").expect(2, &["was not checked"]);
    assert_eq!(sandbox.read("README.md"), readme);
    assert_eq!(
        sandbox.read("results/my laptop/README.md"),
        "edited by hand"
    );
}

#[test]
fn the_smoke_script_leaves_an_archive_even_when_every_cell_fails() {
    let sandbox = Sandbox::new();
    sandbox.stand_in("bin/ncf");
    script(&sandbox, "smoke.sh", "").expect(2, &["usage"]);
    script(&sandbox, "smoke.sh", "5m gpu").expect(3, &["install a driver", "gpu.tar.gz"]);
    let expected = [
        "gpu/report.html",
        "/1/record.json",
        "/1.log",
        "gpu/smoke.log",
        "gpu/host.txt",
    ];
    Output::of(&mut sandbox.program("/usr/bin/env", "tar -tzf gpu.tar.gz")).expect(0, &expected);
}

/// The names of the files `PREFIX*`.
fn files(sandbox: &Sandbox, prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path("")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.starts_with(prefix)));
    names.sort();
    names
}

#[test]
fn a_later_visit_continues_from_the_files_alone_and_compiles_nothing_twice() {
    let sandbox = Sandbox::new();
    let visit = |repeats: u32| {
        std::fs::remove_dir_all(sandbox.path("my card")).ok();
        let suite = format!(
            "precompile = true\nrepeats = {repeats}\n[[benchmark]]\nworkload = 'alpha'\nbackend = 'wgpu'"
        );
        sandbox.write("small.toml", suite);
        script_with(
            &sandbox,
            "BURNMARK_SUITE=small.toml",
            "smoke.sh",
            "5m 'my card'",
        )
    };
    visit(1).expect(0, &["compiled alpha"]);
    visit(2)
        .expect(0, &["1 run kept, 1 to go"])
        .without("compiled alpha");
    assert_eq!(
        sandbox.read("my card/.kernel-cache/default/drivers/mesa/shaders"),
        "alpha\n"
    );

    sandbox.write("my card.wgpu.tar.xz.0", "cut short");
    visit(3).expect(
        0,
        &[
            "is damaged or lacks a part",
            "2 runs kept",
            "compiled alpha",
        ],
    );
    sandbox.write("my card.tar.gz", "cut short");
    visit(4).expect(2, &["my card.tar.gz is damaged"]);
    assert_eq!(sandbox.read("my card.tar.gz"), "cut short");
    assert_eq!(files(&sandbox, "my card").len(), 3);
}

#[test]
fn the_cache_is_cut_into_parts_and_the_drivers_layers_give_way() {
    let sandbox = Sandbox::new();
    let mut generator = Seed::new(1).generator();
    let mut add = |name: &str, bytes: usize| {
        let noise = Vec::from_iter((0..bytes).map(|_| generator.random::<u8>()));
        sandbox.write(&format!("card/.kernel-cache/default/{name}"), &noise);
        noise
    };
    let run = |verb: &str| {
        script_with(
            &sandbox,
            "BURNMARK_PART_BYTES=10000",
            "smoke-files.sh",
            &format!("{verb} card"),
        )
    };
    sandbox.write("card/suite.json", "");
    let kernels = add("kernels", 12_000);
    add("drivers/mesa/shaders", 2000);
    add("drivers/cuda/code", 9000);
    add("compiled/ncf-wgpu-tuned-1", 1);
    add("compiled/ncf-cuda-tuned-1", 1);
    run("pack").expect(0, &["`cuda`", "is left out"]);
    let parts = [
        "kernels.tar.xz.0",
        "kernels.tar.xz.1",
        "tar.gz",
        "wgpu.tar.xz.0",
    ];
    assert_eq!(
        files(&sandbox, "card."),
        parts.map(|part| format!("card.{part}"))
    );

    std::fs::remove_dir_all(sandbox.path("card")).unwrap();
    run("unpack").expect(0, &[]);
    let cache = sandbox.path("card/.kernel-cache/default");
    assert_eq!(std::fs::read(cache.join("kernels")).unwrap(), kernels);
    let is_marked = |backend| {
        cache
            .join(format!("compiled/ncf-{backend}-tuned-1"))
            .exists()
    };
    assert_eq!(["wgpu", "cuda"].map(is_marked), [true, false]);

    add("kernels", 65_000);
    run("pack").expect(0, &["too many to carry in again"]);
    assert_eq!(files(&sandbox, "card.").len(), 8);
    add("kernels", 75_000);
    run("pack").expect(0, &["`kernels`", "is left out"]);
    assert!(files(&sandbox, "card.kernels").is_empty());
}

#[test]
fn the_archive_has_each_workload_wherever_its_crate_lies_and_a_loader_with_its_licence() {
    let sandbox = Sandbox::new();
    let empty = [
        "crates/alpha/src/main.rs",
        "crates/workloads/beta/src/main.rs",
        "README.md",
        "docs/page.md",
        "bench-configs/one.toml",
        "scripts/smoke.sh",
        "scripts/peers/requirements.txt",
        "loader",
        "licence",
    ];
    empty.iter().for_each(|name| sandbox.write(name, ""));
    sandbox.write(
        "crates/bundle/Cargo.toml",
        "beta = { path = '../workloads/beta' }",
    );
    for program in ["alpha", "burnmark-bundle"].map(|name| sandbox.path(&format!("bin/{name}"))) {
        std::fs::remove_file(&program).ok();
        std::os::unix::fs::symlink("/bin/sh", program).unwrap();
    }
    let variables = "BURNMARK_VULKAN_LOADER=loader BURNMARK_VULKAN_LICENCE=licence";
    let packed = script_with(&sandbox, variables, "package.sh", "").expect(0, &[]);
    let archive = packed.stdout.split(':').next().unwrap();
    Output::of(&mut sandbox.program("/usr/bin/env", &format!("tar -tf {archive}"))).expect(
        0,
        &[
            "bin/alpha",
            "bin/beta",
            "lib/libvulkan.so.1",
            "lib/libvulkan-LICENSE",
            "scripts/smoke-files.sh",
        ],
    );
}

/// Does what `cargo build --target-dir DIR` would, with stand-ins. Those of `my burn` are slower.
const CARGO: &str = r#"#!/bin/sh
echo "$*" >>cargo.log
for target; do :; done
mkdir -p "$target/release" && ln -f bin/burnmark "$target/release/"
ln -sf "$PWD/bin/alpha" "$target/release/"
if grep -q 'my burn' "$target/../burnmark/Cargo.toml"; then echo 5 >"$target/../b/bin/pace"; fi
"#;

#[test]
fn two_versions_of_burn_are_built_apart_and_compared() {
    let sandbox = Sandbox::new();
    let ours = std::fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let files = [
        ("Cargo.toml", ours.as_str()),
        ("Cargo.lock", ""),
        ("crates/lib.rs", ""),
        (
            "bench-configs/one.toml",
            "[[benchmark]]\nworkload = 'alpha'",
        ),
        ("tools/cargo", CARGO),
        (
            "my burn/Cargo.toml",
            r#"cubecl = { git = "somewhere", default-features = false, rev = "12ab" }"#,
        ),
    ];
    files
        .iter()
        .for_each(|(name, text)| sandbox.write(name, text));
    let set_up = "-ec 'chmod +x tools/cargo; cd my*; git init -qb trunk; git add .; \
                  git -c user.name=test -c user.email=test@example.invalid commit -qm start'";
    Output::of(&mut sandbox.program("/bin/sh", set_up)).expect(0, &[]);
    sandbox.write("my burn/Cargo.toml", r#"cubecl = { version = "=0.12.0" }"#);

    let compare = |versions: &str| {
        let arguments = format!("{versions} bench-configs/one.toml --backend cpu --out out");
        script(&sandbox, "compare-burn.sh", &arguments)
    };
    compare("trunk 'my burn'").expect(1, &["5 0.500×", "fail: alpha train"]);
    assert!(
        sandbox
            .journal()
            .iter()
            .all(|line| line.contains("--implementation stock") && line.contains("--backend cpu"))
    );
    assert_eq!(
        sandbox
            .read("cargo.log")
            .matches("--no-default-features")
            .count(),
        2
    );
    let dependencies = |side: &str| {
        let text = sandbox.read(&format!("target/compare-burn/{side}/Cargo.toml"));
        text.parse::<toml::Table>().unwrap()["workspace"]["dependencies"].clone()
    };
    let (a, b) = (dependencies("a"), dependencies("b"));
    assert!(
        a["burn"]["path"]
            .as_str()
            .unwrap()
            .ends_with("a/burn/crates/burn")
    );
    assert!(
        b["burn-cubecl"]["path"]
            .as_str()
            .unwrap()
            .ends_with("my burn/crates/burn-cubecl")
    );
    assert_eq!(a["cubecl-cpp"]["rev"].as_str(), Some("12ab"));
    assert_eq!(b["cubecl"]["version"].as_str(), Some("=0.12.0"));
    assert!(
        b["burn"]["features"]
            .as_array()
            .unwrap()
            .contains(&"flex".into())
    );
    assert_eq!(sandbox.read("Cargo.toml"), ours);

    compare("released no-such-branch").expect(125, &["no branch, tag or commit"]);
    compare("released bin").expect(125, &["is it a checkout of Burn?"]);
}
