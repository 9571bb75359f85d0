//! Writes the table of workloads from this crate's dependencies, so that they are named once.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=Cargo.toml");
    let manifest = fs::read_to_string("Cargo.toml")?;
    let names = manifest
        .lines()
        .filter_map(|line| line.split_once(" = { path"));
    let entry = |(name, _): (&str, _)| format!("({name:?}, {}::main),", name.replace('-', "_"));
    let table = format!("&[{}]", String::from_iter(names.map(entry)));
    let folder = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&folder).join("workloads.rs"), table)
}
