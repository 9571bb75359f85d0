#!/usr/bin/env bash
# Runs all tests, after installing what they need. Arguments go to `cargo test`.
# Tests on real data read it from BURNMARK_DATA (docs/data.md); without it they are skipped, except in CI.
set -euo pipefail
if [[ -n ${BURNMARK_DATA:-} ]]; then
  BURNMARK_DATA=$(cd "$BURNMARK_DATA" && pwd)
fi
cd "$(dirname "$0")/.."

BURNMARK_PYTHON=$(scripts/install-test-tools.sh)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Cargo counts a test that returns early as passed, so such a test adds a line to this file.
BURNMARK_SKIPPED=$scratch/skipped
export BURNMARK_PYTHON BURNMARK_SKIPPED
touch "$BURNMARK_SKIPPED"

# Always the whole workspace in one profile: any other choice builds Burn again.
status=0
cargo test --release --locked --workspace --features "${BURNMARK_FEATURES-burnmark-harness/mpi}" \
  --no-fail-fast "$@" | tee "$scratch/printed" || status=$?
if (($# == 0)); then
  "$BURNMARK_PYTHON" -m unittest discover --start-directory scripts/peers/tests || status=$?
fi

sort -u -k1,1 "$BURNMARK_SKIPPED" | tee "$scratch/distinct" | sed 's/^/skipped /'
awk -v early="$(wc -l <"$scratch/distinct")" '
  /^test result:/ { passed += $4; failed += $6; ignored += $8; ran = 1 }
  END { if (ran) printf "%d passed, %d failed, %d skipped\n", passed - early, failed, ignored + early }
' "$scratch/printed"
exit "$status"
