#!/usr/bin/env bash
# Runs the GPU smoke suite within a time budget, and leaves all that it gave in the files FOLDER.*.
# Beside those files, the same FOLDER continues it. It needs no network. The exit code is that of
# `burnmark run`.
set -uo pipefail

if [ $# -lt 1 ] || [ $# -gt 2 ] || [[ $1 == -* ]]; then
    echo "usage: scripts/smoke.sh BUDGET [FOLDER], as in: scripts/smoke.sh 9m" >&2
    exit 2
fi
budget=$1
out=${2:-smoke-$(date -u +%Y%m%d-%H%M%S)}
out=${out%/}
root=$(dirname "$0")/..
bin=${BURNMARK_BIN:-$root/bin}
[ -d "$bin" ] || bin=${CARGO_TARGET_DIR:-$root/target}/release

# Without Burnmark's own environment, the twins use whatever PyTorch the host has.
if [ ! -x "${XDG_CACHE_HOME:-${HOME:-}/.cache}/burnmark/venv/bin/python" ]; then
    export BURNMARK_PYTHON=${BURNMARK_PYTHON:-python3}
fi

# Trials of arms must not use up the visit. A cell's next run goes on with them.
export BURNMARK_TUNING_SECONDS=${BURNMARK_TUNING_SECONDS:-45}

if [ ! -e "$out" ] && [ -e "$out.tar.gz" ]; then
    bash "$root/scripts/smoke-files.sh" unpack "$out" || exit 2
fi

log=$(mktemp)
trap 'rm -f "$log"' EXIT
# Ctrl-C stops the suite, and what has run is still packed.
trap : INT
"$bin/burnmark" run "${BURNMARK_SUITE:-smoke}" --budget "$budget" --out="$out" 2>&1 | tee -i "$log"
status=${PIPESTATUS[0]}
# Exit code 2: the budget or the folder was refused, so nothing there is ours to pack.
[ "$status" -ne 2 ] && [ -f "$out/suite.json" ] || exit "$status"

cat "$log" >>"$out/smoke.log"
{
    date -u
    uname -srm
    "$bin/ncf" --list-devices
    ! command -v nvidia-smi >/dev/null || nvidia-smi
} >>"$out/host.txt" 2>&1
bash "$root/scripts/smoke-files.sh" pack "$out" || exit 1
exit "$status"
