#!/usr/bin/env bash
# Builds Burnmark, runs the quick suite on each real backend here, and prints its tables.
# Arguments go to `burnmark run`, for example --only ncf or --out DIR.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

# NVIDIA's driver, any other on Linux, or Windows' under WSL. Every Mac has a GPU.
has_gpu() {
  [[ $(uname) != Linux || -e /dev/nvidiactl || -e /dev/dxg ]] || compgen -G '/dev/dri/renderD*' >/dev/null
}

build=(cargo build --release --locked --workspace --manifest-path "$root/Cargo.toml")
if ! has_gpu; then
  echo "This machine has no GPU, so only the cpu backend is built." >&2
  build+=(--no-default-features)
fi
"${build[@]}"
exec "${CARGO_TARGET_DIR:-$root/target}/release/burnmark" run "$root/bench-configs/quick.toml" "$@"
