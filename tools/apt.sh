# shellcheck shell=bash
# Sourced by the other scripts: installs system packages on Debian and Ubuntu.

die() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install ADVICE PACKAGE...: the advice is for systems without apt.
apt_install() {
    local advice=$1
    shift
    command -v apt-get >/dev/null || die "$advice"
    echo "Installing with apt: $*" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}
