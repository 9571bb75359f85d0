#!/usr/bin/env bash
# Rehearses two visits to a bare GPU host, with lavapipe for the card. The first is cut off by its
# budget, and the second has only the archive and the files that the first gave back.
set -euo pipefail
shopt -s nullglob

if [ $# -gt 1 ] || [[ ${1:-} == -* ]]; then
    echo "usage: scripts/rehearse-smoke.sh [ARCHIVE]; without one, it runs scripts/package.sh" >&2
    exit 2
fi
root=$(cd "$(dirname "$0")/.." && pwd)
fail() { echo "rehearsal failed: $*" >&2 && exit 1; }
lack() { echo "error: $*" >&2 && exit 2; }

adapters=(/usr/share/vulkan/icd.d/lvp_icd*.json)
((${#adapters[@]})) || lack "install lavapipe (on Debian: mesa-vulkan-drivers)"

python=${BURNMARK_PYTHON:-}
if [ -z "$python" ]; then
    environment=${XDG_CACHE_HOME:-$HOME/.cache}/burnmark/venv-bare
    python=$environment/bin/python
    [ -x "$python" ] || python3 -m venv "$environment"
    "$python" -m pip install --quiet 'torch==2.11.*' torchvision numpy safetensors
fi
"$python" -c 'import importlib.metadata as m, importlib.util as u
exit(not m.version("torch").startswith("2.11.") or any(map(u.find_spec, ["hdrh", "transformers"])))' ||
    lack "$python must have PyTorch 2.11, torchvision, numpy and safetensors alone; unset BURNMARK_PYTHON"
python_folder=$(cd "$(dirname "$(command -v "$python")")" && pwd)

archive=${1:-}
if [ -z "$archive" ]; then
    archive=$("$root/scripts/package.sh")
    archive=$root/${archive%%: *}
fi
[ -f "$archive" ] || lack "$archive: no such file; scripts/package.sh makes one"

isolated=(unshare --map-root-user --net --mount)
if ! "${isolated[@]}" true 2>/dev/null; then
    echo "warning: unshare is not allowed here, so the network and the system's Vulkan loader stay in reach" >&2
    isolated=()
fi

work=$(mktemp -d)
echo "rehearsing in $work, which is kept if that fails"

# Runs smoke.sh for the budget $2, in the folder $1 with a new home and none of our variables.
visit() (
    mkdir -p "$work/$1/"{home,host}
    cd "$work/$1/host"
    xz --threads=0 -d <"$archive_path" | tar -xf - --strip-components=1
    local loader=
    if [ -e lib/libvulkan.so.1 ] && ((${#isolated[@]})); then
        loader=$(PATH=$PATH:/sbin ldconfig -p | awk '$1 == "libvulkan.so.1" { print $NF; exit }')
    fi
    # The mount hides the system's loader from this visit alone.
    # shellcheck disable=SC2016
    ${isolated[@]+"${isolated[@]}"} env -i HOME="$work/$1/home" PATH="$python_folder:/usr/bin:/bin" \
        VK_ICD_FILENAMES="${adapters[0]}" BURNMARK_UNTUNED=1 BURNMARK_SUITE=bench-configs/rehearsal.toml \
        sh -ec '[ -z "$1" ] || mount --bind /dev/null "$1"; exec scripts/smoke.sh "$2" visit' sh "$loader" "$2" \
        2>&1 | tee "$work/$1/output"
)

archive_path=$(realpath "$archive")
first=$work/first/host/visit second=$work/second/host/visit
visit first 32s || fail "the first visit ended with an error"
grep -q "the time budget has ended" "$work/first/output" || fail "the budget did not cut the first visit off"
grep -q "^compiled " "$work/first/output" || fail "the first visit compiled nothing"
returned=("$first".*)
((${#returned[@]} <= 8)) || fail "more than eight files came back"
[ -z "$(find "${returned[@]}" -size +16384k)" ] || fail "a file of over 16 MiB came back"

mkdir -p "$work/second/host"
cp "${returned[@]}" "$work/second/host"
visit second 170s || fail "the second visit ended with an error"
grep -q "^resuming: " "$work/second/output" || fail "the second visit began afresh"
! grep "^preparing .*, so its run" "$second/smoke.log" || fail "a compile or an export failed"

twice=$(sed -n 's/^compiled \(.*\) in [0-9].*/\1/p' "$second/smoke.log" | sort | uniq -d)
[ -z "$twice" ] || fail "compiled twice: $twice"
# Mesa keeps a file for each shader. One that it compiled again would be younger in the second visit.
shaders() { (cd "$1/.kernel-cache" && find . -path '*/drivers/*/??/*' -type f ! -name '*.tmp' -printf '%p %Ts\n' | sort); }
[ -n "$(shaders "$first")" ] || fail "lavapipe kept no shader in the kernel cache"
twice=$(comm -23 <(shaders "$first") <(shaders "$second"))
[ -z "$twice" ] || fail "shaders were lost or compiled twice: $twice"

"$python" - "$first" "$second" <<'END' || fail "the records are not those of a whole suite"
import json, pathlib, sys

def records(folder):
    return {path.relative_to(folder): json.loads(path.read_text()) for path in folder.glob("*/*/record.json")}

first, second = (records(pathlib.Path(folder)) for folder in sys.argv[1:])
assert len(second) == 12, f"{len(second)} runs in place of 12"
for path, record in second.items():
    assert record["status"] == "ok", f"{path}: {record['error']}"
    assert record["check"]["status"] in ("passed", "reference"), f"{path} was not checked"
    assert record.get("operator_profile"), f"{path} has no profile"
    if record["implementation"] == "pytorch":
        assert record["environment"]["libraries"]["torch"].startswith("2.11."), f"{path} ran on another PyTorch"
    if first.get(path, {}).get("status") == "ok":
        assert record == first[path], f"{path} was run twice"
END
grep -q 'id="operators"' "$second/report.html" || fail "the report shows no operators"

echo "rehearsal passed in $SECONDS s; the second visit kept $(shaders "$first" | wc -l) shaders of the first"
rm -rf "$work"
