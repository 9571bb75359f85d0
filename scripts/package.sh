#!/usr/bin/env bash
# Writes one archive under dist/ that runs, unpacked, on a host without the checkout or Rust.
set -euo pipefail
cd "$(dirname "$0")/.."

limit_mib=60
[ $# -eq 0 ] || { echo "usage: scripts/package.sh" >&2 && exit 2; }
command -v xz >/dev/null || { echo "error: install xz (on Debian: xz-utils)" >&2 && exit 2; }

if [ -z "${BURNMARK_BIN:-}" ]; then
    cargo build --locked --release --workspace
    BURNMARK_BIN=${CARGO_TARGET_DIR:-target}/release
fi

version=$("$BURNMARK_BIN/burnmark" --version)
name=$(echo "burnmark-${version##* }-$(uname -s)-$(uname -m)" | tr '[:upper:]' '[:lower:]')
archive=dist/$name.tar.xz
stage=$(mktemp -d)
trap 'rm -rf "$stage" "$archive.partial"' EXIT
mkdir -p dist "$stage/$name/bin" "$stage/$name/scripts/peers"

for main in crates/*/src/main.rs; do
    program=$(basename "${main%/src/main.rs}")
    cp "$BURNMARK_BIN/$program" "$stage/$name/bin/"
    strip "$stage/$name/bin/$program"
done
cp -R README.md docs bench-configs "$stage/$name/"
cp scripts/smoke.sh "$stage/$name/scripts/"
cp scripts/peers/*.py scripts/peers/requirements.txt "$stage/$name/scripts/peers/"

# The workloads are mostly the same copy of Burn. One thread, and a dictionary larger than any of
# them, let xz store it once.
echo "compressing $(du -sh "$stage" | cut -f1), which takes some minutes" >&2
tar -cf - -C "$stage" "$name" | xz --threads=1 --lzma2=preset=6,dict=192MiB >"$archive.partial"

bytes=$(wc -c <"$archive.partial")
mv "$archive.partial" "$archive"
echo "$archive: $((bytes >> 20)).$(((bytes * 10 >> 20) % 10)) MiB"
if [ "$bytes" -ge $((limit_mib << 20)) ]; then
    echo "error: that is over $limit_mib MiB; has a binary outgrown xz's dictionary?" >&2
    exit 1
fi
