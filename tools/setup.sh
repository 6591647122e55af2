#!/usr/bin/env bash
# setup.sh venv     makes .venv
# setup.sh device   installs the Vulkan loader and lavapipe, but only if no device is found
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/apt.sh

venv() {
    local python=${PYTHON:-python3}
    [ -x .venv/bin/pip ] && return
    "$python" -c 'import ensurepip' 2>/dev/null ||
        apt_install "Install Python 3.11 or later, with its venv module." python3 python3-venv
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "vkconv needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 test"
    "$python" -m venv .venv
}

has_device() {
    .venv/bin/python -c 'import vkconv; vkconv.devices()' 2>/dev/null
}

device() {
    has_device && return
    echo "No Vulkan device was found." >&2
    apt_install "Install a Vulkan loader and a driver:
  Fedora  dnf install vulkan-loader mesa-vulkan-drivers
  Arch    pacman -S vulkan-icd-loader vulkan-swrast (or your GPU's driver)
  macOS   brew install vulkan-loader molten-vk" libvulkan1 mesa-vulkan-drivers
    has_device || .venv/bin/vkconv info
}

"$1"
