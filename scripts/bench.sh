#!/usr/bin/env bash
# Builds Burnmark, runs the quick suite on each real backend here, and prints its tables.
# Arguments go to `burnmark run`, for example --only ncf or --out DIR.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

cargo build --release --locked --workspace --manifest-path "$root/Cargo.toml"
exec "${CARGO_TARGET_DIR:-$root/target}/release/burnmark" run "$root/bench-configs/quick.toml" "$@"
