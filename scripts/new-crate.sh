#!/usr/bin/env bash
# Makes a crate of your own that benchmarks a Burn module. docs/own-model.md explains it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)

refuse() {
    echo "error: $1" >&2
    exit 2
}

[ $# = 2 ] || refuse "usage: scripts/new-crate.sh FOLDER URL, where URL is Burnmark's git repository"
folder=$1 url=$2 name=$(basename -- "$1")
[[ $name =~ ^[a-z][a-z0-9_-]*$ ]] || refuse "$name cannot name a crate; use a-z, digits, - and _, with a letter first"
[[ $url =~ ^[a-z]+://[^\"\\[:space:]]+$ ]] || refuse "$url is no URL; write it as https://…, ssh://… or file:///…"
[ ! -e "$folder" ] || refuse "$folder exists; name a new folder"

mkdir -p -- "$folder/src"
sed -e '1,2d' -e "s/\"my-mlp\"/\"$name\"/" "$checkout/crates/harness/examples/own_module.rs" >"$folder/src/main.rs"
# The stand-in below is written for the versions of CubeCL that this names.
cp -- "$checkout/Cargo.lock" "$folder/"
cat >"$folder/Cargo.toml" <<TOML
[package]
name = "$name"
version = "0.1.0"
edition = "2024"

[workspace]

[dependencies]
burn = { version = "0.22.1", default-features = false }
burnmark-harness = { git = "$url" }

# Cargo reads no dependency's patches. Without this one, the cuda backend downloads LLVM as it builds.
[patch.crates-io]
cubecl-llvm = { git = "$url" }
TOML
echo "wrote $folder; put your module into src/main.rs, and run it with: cargo run --release"
