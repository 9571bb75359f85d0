//! Notes where Burn came from, for the record's environment.

use std::fs;

fn main() {
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    if let Some((version, source)) = locked_burn() {
        println!("cargo::rustc-env=BUILT_BURN_VERSION={version}");
        println!("cargo::rustc-env=BUILT_BURN_SOURCE={source}");
    }
}

/// Burn's version, and its source without any address.
fn locked_burn() -> Option<(String, String)> {
    let lock = fs::read_to_string("../../Cargo.lock").ok()?;
    let mut packages = lock.split("[[package]]");
    let burn =
        packages.find(|package| package.trim_start().lines().next() == Some("name = \"burn\""))?;
    let field = |key: &str| {
        let value = burn.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim_matches([' ', '=', '"']))
    };
    let source = match field("source") {
        None => "path".to_string(),
        Some(source) if source.starts_with("git+") => format!("git {}", source.rsplit('#').next()?),
        Some(_) => "registry".to_string(),
    };
    Some((field("version")?.to_string(), source))
}
