#!/usr/bin/env bash
# Runs a program where it can load ggml and its Vulkan backend, which are unpacked into .drivers/.
# They come from a later Debian, so the program gets that release's C library too.
#
#   ggml.sh PROGRAM ARGUMENT...
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
drivers=$root/.drivers
. "$root/tools/apt.sh"
. "$root/tools/cards.sh"

ggml=$drivers/ggml
if [ ! -e "$ggml/ready" ]; then
    echo "Unpacking ggml from trixie-backports into .drivers/" >&2
    rm -rf "$ggml"
    backports_apt "$ggml/apt" install --download-only libggml0 libggml0-backend-vulkan
    for package in "$ggml"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$ggml"; done
    rm -r "$ggml/apt"
    touch "$ggml/ready"
fi

libraries=$ggml/usr/lib/x86_64-linux-gnu
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:$libraries/ggml/backends0" "$@"
