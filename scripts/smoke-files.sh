#!/usr/bin/env bash
# Packs a suite's folder into a few small files beside it, or makes the folder again from those.
#
#   FOLDER.tar.gz             records, logs, profiles and the report
#   FOLDER.kernels.tar.xz.N   the kernel cache, in parts
#   FOLDER.wgpu.tar.xz.N      what the Vulkan drivers compiled
#   FOLDER.cuda.tar.xz.N      what CUDA's driver compiled from the kernels
set -euo pipefail
shopt -s nullglob

if [ $# -ne 2 ] || [[ $1 != pack && $1 != unpack ]]; then
    echo "usage: scripts/smoke-files.sh pack|unpack FOLDER" >&2
    exit 2
fi
part_bytes=${BURNMARK_PART_BYTES:-$((16 << 20))}
most_files=8
# What is left of 64 MiB beside the archive and a checkout.
carry_bytes=$((2 * part_bytes))
cache=.kernel-cache/default
shown=$2
name=$(basename -- "$2")
cd -- "$(dirname -- "$2")"
folder=$PWD/$name
stage=$(mktemp -d "$folder-packing.XXXXXX")
trap 'rm -rf "$stage"' EXIT

# The paths of a layer of the cache. A cell's mark of being compiled travels with its driver's
# layer, so that without that layer the driver is warmed again before anything is timed.
members() {
    local path
    for path in * drivers/* compiled/*; do
        case $path in
        drivers | compiled) ;;
        drivers/cuda | compiled/*-cuda-*) [ "$1" != cuda ] || echo "./$path" ;;
        drivers/* | compiled/*) [ "$1" != wgpu ] || echo "./$path" ;;
        *) [ "$1" != kernels ] || echo "./$path" ;;
        esac
    done
}

compress_layer() (
    cd "$folder/$cache"
    # Unpacking starts from the kernels' layer, so that one is written even when it is empty.
    [ "$1" = kernels ] || [ -n "$(members "$1")" ] || return 0
    # Kernels resemble each other, which a large window finds even at a fast preset.
    members "$1" | tar -cf - -T - | xz --threads=0 --lzma2=preset=1,dict=8MiB >"$stage/$1"
)

pack() {
    local layer size parts bytes files=1 jobs=()
    if [ -d "$folder/$cache" ]; then
        for layer in kernels wgpu cuda; do
            compress_layer "$layer" &
            jobs+=($!)
        done
    fi
    tar -czf "$stage/records" --exclude .kernel-cache --exclude .exports -- "$name"
    mv "$stage/records" "$folder.tar.gz"
    echo "the records and logs are in $shown.tar.gz"
    bytes=$(wc -c <"$folder.tar.gz")
    ((bytes <= part_bytes)) || echo "warning: that file is over $part_bytes bytes" >&2
    for job in ${jobs[@]+"${jobs[@]}"}; do wait "$job"; done

    rm -f "$folder".{kernels,wgpu,cuda}.tar.xz.[0-9]
    for layer in kernels wgpu cuda; do
        [ -f "$stage/$layer" ] || continue
        size=$(wc -c <"$stage/$layer")
        parts=$(((size + part_bytes - 1) / part_bytes))
        if ((files + parts > most_files)) || { [ $layer != kernels ] && ((bytes + size > carry_bytes)); }; then
            echo "warning: the cache's layer \`$layer\` ($size bytes) does not fit, and is left out" >&2
            continue
        fi
        split -d -a 1 -b "$part_bytes" "$stage/$layer" "$folder.$layer.tar.xz."
        files=$((files + parts)) bytes=$((bytes + size))
        echo "the cache's layer \`$layer\` is in $shown.$layer.tar.xz.*"
    done
    ((bytes <= carry_bytes)) ||
        echo "warning: these $bytes bytes may be too many to carry in again; $shown.tar.gz alone will do" >&2
}

unpack() {
    local layer parts
    mkdir "$stage/whole"
    # The name inside is dropped, so the files may have been renamed.
    if ! tar -xzf "$folder.tar.gz" -C "$stage/whole" --strip-components=1 || [ ! -f "$stage/whole/suite.json" ]; then
        echo "error: $shown.tar.gz is damaged or holds no suite; copy it again, or name another folder" >&2
        exit 2
    fi
    mkdir -p "$stage/whole/$cache"
    for layer in kernels wgpu cuda; do
        parts=("$folder.$layer".tar.xz.[0-9])
        mkdir "$stage/$layer"
        if ((${#parts[@]})) && cat "${parts[@]}" | xz --threads=0 -d | tar -xf - -C "$stage/$layer"; then
            cp -alf "$stage/$layer/." "$stage/whole/$cache"
            continue
        fi
        ((${#parts[@]} == 0)) ||
            echo "warning: $shown.$layer.tar.xz.* is damaged or lacks a part, and is compiled again" >&2
        # The drivers' layers would mark cells as compiled whose kernels are gone.
        [ $layer != kernels ] || break
    done
    mv "$stage/whole" "$folder"
    echo "continuing from $shown.tar.gz"
}

if [ "$1" = pack ]; then pack; else unpack; fi
