//! The shell scripts that are built on `burnmark`, each run from a copy in a sandbox.

use crate::{
    records::steady,
    sandbox::{Output, Sandbox},
};
use burnmark_core::testing::repository;
use serde_json::json;

fn script(sandbox: &Sandbox, name: &str, arguments: &str) -> Output {
    let path = format!("scripts/{name}");
    sandbox.write(&path, std::fs::read(repository().join(&path)).unwrap());
    let mut command = sandbox.program("/usr/bin/env", &format!("bash {path} {arguments}"));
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

/// Does what `cargo build --target-dir DIR` would, with stand-ins. Side b's are slower.
const CARGO: &str = r#"#!/bin/sh
for target; do :; done
mkdir -p "$target/release" && ln -f bin/burnmark "$target/release/"
ln -sf "$PWD/bin/alpha" "$target/release/"
case $target in */b/target) echo 5 >"$target/release/pace" ;; esac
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
        let arguments = format!("{versions} bench-configs/one.toml --out out --set repeats=2");
        script(&sandbox, "compare-burn.sh", &arguments)
    };
    compare("trunk 'my burn'").expect(1, &["2, 2 0.500×", "fail: alpha train"]);
    assert!(
        sandbox
            .journal()
            .iter()
            .all(|line| line.contains("--implementation stock"))
    );
    let dependencies = |side: &str| {
        let text = sandbox.read(&format!("target/compare-burn/{side}/burnmark/Cargo.toml"));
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
