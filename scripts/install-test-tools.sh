#!/usr/bin/env bash
# Installs what the tests and linters need and this machine lacks. Without the rights to install a
# system package, it names the command. Prints the Python interpreter that has the libraries.
set -euo pipefail
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }

has_vulkan() {
  # macOS has Metal.
  [[ $(uname) == Darwin || -n ${VK_ICD_FILENAMES:-}${VK_DRIVER_FILES:-} ]] ||
    compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null
}

install_system_packages() {
  local missing=() as_root=()
  has_vulkan || missing+=(mesa-vulkan-drivers libvulkan1)
  has chromium || has chromium-browser || has google-chrome || missing+=(chromium)
  has shellcheck || missing+=(shellcheck)
  has xz || missing+=(xz-utils)
  has mpirun || missing+=(openmpi-bin)
  has mpicc || missing+=(libopenmpi-dev)
  [[ $(uname) == Darwin ]] || compgen -G '/usr/lib*/llvm*/lib/libclang.so*' >/dev/null || missing+=(libclang-dev)
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((${#missing[@]})) || return 0

  ((EUID == 0)) || as_root=(sudo --non-interactive)
  if ! has apt-get || ! "${as_root[@]}" true 2>/dev/null; then
    echo "The tests need more packages. On Debian, install them with this command; elsewhere, their equals:"
    echo "  sudo apt-get install ${missing[*]}"
    return 1
  fi
  "${as_root[@]}" apt-get update --quiet
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "${missing[@]}"
}

install_system_packages >&2

python=${BURNMARK_PYTHON:-}
if [[ -z $python ]]; then
  environment=${XDG_CACHE_HOME:-$HOME/.cache}/burnmark/venv
  python=$environment/bin/python
  [[ -x $python ]] || python3 -m venv "$environment"
  "$python" -m pip install --quiet --requirement scripts/peers/requirements-test.txt >&2
fi
echo "$python"
