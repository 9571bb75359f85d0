#!/usr/bin/env bash
# Runs all tests, after installing what they need. Arguments go to `cargo test`.
# Tests on real data read it from BURNMARK_DATA (docs/data.md); without it they are skipped, except in CI.
set -euo pipefail
if [[ -n ${BURNMARK_DATA:-} ]]; then
  BURNMARK_DATA=$(cd "$BURNMARK_DATA" && pwd)
else
  echo "BURNMARK_DATA is not set, so the tests on real data are skipped." >&2
fi
cd "$(dirname "$0")/.."

BURNMARK_PYTHON=$(scripts/install-test-tools.sh)
export BURNMARK_PYTHON

# Always the whole workspace in one profile: any other choice builds Burn again.
cargo test --release --locked --workspace --no-fail-fast "$@"
