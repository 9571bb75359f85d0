#!/usr/bin/env bash
# Writes one archive under dist/ that runs, unpacked, on a host without the checkout or Rust.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

limit_mib=60
[ $# -eq 0 ] || { echo "usage: scripts/package.sh" >&2 && exit 2; }
command -v xz >/dev/null || { echo "error: install xz (on Debian: xz-utils)" >&2 && exit 2; }

if [ -z "${BURNMARK_BIN:-}" ]; then
    # The other host has no checkout to ask.
    ! commit=$(git rev-parse --short=12 HEAD 2>/dev/null) || export BURNMARK_COMMIT=${BURNMARK_COMMIT:-$commit}
    cargo build --locked --release --workspace
    BURNMARK_BIN=${CARGO_TARGET_DIR:-target}/release
fi

version=$("$BURNMARK_BIN/burnmark" --version)
name=$(echo "burnmark-${version##* }-$(uname -s)-$(uname -m)" | tr '[:upper:]' '[:lower:]')
archive=dist/$name.tar.xz
stage=$(mktemp -d)
trap 'rm -rf "$stage" "$archive.partial"' EXIT
mkdir -p dist "$stage/$name/bin" "$stage/$name/scripts/peers"

# Each workload is mostly Burn. Those in the bundle are links to one file, which tar stores once.
strip -o "$stage/bundle" "$BURNMARK_BIN/burnmark-bundle"
for main in crates/*/src/main.rs crates/workloads/*/src/main.rs; do
    program=$(basename "${main%/src/main.rs}")
    if grep -q "^${program}[ .]" crates/bundle/Cargo.toml; then
        ln "$stage/bundle" "$stage/$name/bin/$program"
    else
        strip -o "$stage/$name/bin/$program" "$BURNMARK_BIN/$program"
    fi
done
cp -R README.md LICENSE* docs bench-configs "$stage/$name/"
cp scripts/smoke.sh scripts/smoke-files.sh "$stage/$name/scripts/"
cp scripts/peers/*.py scripts/peers/requirements.txt "$stage/$name/scripts/peers/"

# A bare GPU host may have a Vulkan driver and no loader. The loader travels only with its licence.
loader=${BURNMARK_VULKAN_LOADER-/usr/lib/$(uname -m)-linux-gnu/libvulkan.so.1}
licence=${BURNMARK_VULKAN_LICENCE:-/usr/share/doc/libvulkan1/copyright}
if [ -f "$loader" ] && [ -f "$licence" ]; then
    mkdir "$stage/$name/lib"
    cp -L "$loader" "$stage/$name/lib/libvulkan.so.1"
    # Debian's notice only points to the licence's text.
    cat "$licence" /usr/share/common-licenses/Apache-2.[0] >"$stage/$name/lib/libvulkan-LICENSE"
else
    echo "packing no Vulkan loader; docs/shipping.md says how to add one" >&2
fi

echo "compressing $(du -sh "$stage" | cut -f1), which takes a minute or two" >&2
tar -cf - -C "$stage" "$name" | xz --threads=0 >"$archive.partial"

bytes=$(wc -c <"$archive.partial")
mv "$archive.partial" "$archive"
echo "$archive: $((bytes >> 20)).$(((bytes * 10 >> 20) % 10)) MiB"
if [ "$bytes" -ge $((limit_mib << 20)) ]; then
    echo "error: that is over $limit_mib MiB; add any new workload to crates/bundle" >&2
    exit 1
fi
