#!/usr/bin/env bash
# Did my branch of Burn slow or break anything? Builds the workloads against two versions of Burn, and
# puts `stock` on both through `burnmark gate`, whose exit code it gives.
set -Eeuo pipefail

if [ $# -lt 2 ] || [[ $1 == -* || $2 == -* ]]; then
    cat >&2 <<'END'
usage: scripts/compare-burn.sh A B [SUITE] [--backend cpu|wgpu|cuda] [FLAGS OF `burnmark gate`]
A and B are each a checkout of Burn, a revision of $BURN_REPOSITORY (by default Burn's own on
GitHub), or `released` for the version in Cargo.lock. SUITE is `quick` by default.
With --backend, only that backend is built and run.
END
    exit 2
fi
# A version that does not build has not been judged, and `git bisect run` should skip it.
trap 'exit 125' ERR

root=$(cd "$(dirname "$0")/.." && pwd)
work=$root/target/compare-burn
repository=${BURN_REPOSITORY:-https://github.com/tracel-ai/burn}

# Prints the folder that holds version $2 for side $1.
checkout() {
    if [ -d "$2" ]; then
        cd "$2" && pwd
        return
    fi
    local clone=$work/$1/burn commit
    [ -d "$clone" ] || git init --quiet "$clone"
    git -C "$clone" fetch --quiet --force --prune "$(checkout_or_url "$repository")" \
        'refs/heads/*:refs/remotes/origin/*' 'refs/tags/*:refs/tags/*' || return
    commit=$(git -C "$clone" rev-parse --quiet --verify "origin/$2^{commit}" ||
        git -C "$clone" rev-parse --quiet --verify "$2^{commit}") || {
        echo "error: $2 is no folder, and no branch, tag or commit of $repository" >&2
        return 1
    }
    git -C "$clone" checkout --quiet --force --detach "$commit" && echo "$clone"
}

checkout_or_url() {
    if [ -d "$1" ]; then (cd "$1" && pwd); else echo "$1"; fi
}

# Prints where the checkout $1 gets CubeCL, as TOML keys, for our dependency on its crate $2.
# Our kernels must be built with the very CubeCL that Burn uses.
cubecl_source() {
    local keys
    keys=$(grep -E '^cubecl *=' "$1/Cargo.toml" |
        grep -oE '\b(git|rev|branch|tag|version|path) *= *"[^"]*"' | paste -sd, -) || {
        echo "error: $1/Cargo.toml has no line for cubecl; is it a checkout of Burn?" >&2
        return 1
    }
    if [[ $keys =~ path\ *=\ *\"([^\"]*)\" ]]; then
        keys="path = '$(cd "$1" && cd "${BASH_REMATCH[1]}/../$2" && pwd)'"
    fi
    echo "$keys"
}

# Prints our manifest with Burn and CubeCL taken from the checkout $1.
manifest() {
    local line source
    while IFS= read -r line; do
        if [[ $line =~ ^(burn|cubecl)(-[a-z]+)?\ =\ \{\ version\ =\ \"[^\"]*\"(.*) ]]; then
            local crate=${BASH_REMATCH[1]}${BASH_REMATCH[2]} rest=${BASH_REMATCH[3]}
            case $crate in
            burn*) source="path = '$1/crates/$crate'" ;;
            *) source=$(cubecl_source "$1" "$crate") || return ;;
            esac
            line="$crate = { $source$rest"
        fi
        printf '%s\n' "$line"
    done <"$root/Cargo.toml"
}

# Builds a copy of the project, so that this checkout's manifest and lock file stay as they are.
# Both sides share one target folder, and so whatever does not depend on Burn.
build() {
    local copy=$work/burnmark side=$work/$1 burn
    rm -rf "$copy" "${side:?}/bin"
    mkdir -p "$copy" "$side/bin"
    cp -Rp "$root"/{Cargo.toml,crates,bench-configs} "$copy/"
    # With a new time, since a build script reads from it which Burn this is.
    cp "$root/Cargo.lock" "$copy/"
    if [ "$2" != released ]; then
        burn=$(checkout "$1" "$2")
        manifest "$burn" >"$copy/Cargo.toml"
    fi
    echo "building $1 against $2" >&2
    cargo build --release --workspace --exclude burnmark-bundle ${features[@]+"${features[@]}"} \
        --manifest-path "$copy/Cargo.toml" --target-dir "$work/target"
    find "$work/target/release" -maxdepth 1 ! -type d -perm -u+x -exec cp -p {} "$side/bin/" \;
    cp "$copy"/Cargo.{toml,lock} "$side/"
}

a=$1 b=$2 suite=quick features=() flags=()
shift 2
if [ $# -gt 0 ] && [[ $1 != -* ]]; then
    suite=$1 && shift
fi
while [ $# -gt 0 ]; do
    case $1 in
    --backend=*) set -- --backend "${1#*=}" "${@:2}" && continue ;;
    --backend)
        case ${2-} in
        cpu) features=(--no-default-features) ;;
        wgpu | cuda) features=(--no-default-features --features "ncf/$2") ;;
        *) echo "error: --backend takes cpu, wgpu or cuda" >&2 && exit 2 ;;
        esac
        flags+=(--set "backend=$2") && shift
        ;;
    *) flags+=("$1") ;;
    esac
    shift
done

build a "$a"
build b "$b"
exec "$work/a/bin/burnmark" gate "$work/a/bin" "$work/b/bin" \
    --suite "$suite" --set implementation=stock ${flags[@]+"${flags[@]}"}
