# shellcheck shell=bash
# Sourced by drivers.sh: Mesa 26's GPU drivers, run on DRM shims. A shim stands in for the kernel,
# so the driver reports a card's properties and compiles for it, but nothing executes.

cards=${drivers:?}/cards
libraries=$cards/usr/lib/x86_64-linux-gnu

# The address of the system's own Debian mirror.
debian_mirror() {
    apt-get update --print-uris | sed -nE "s|^'(.*/debian)/dists/.*|\1|p" | sed -n 1p
}

# backports_apt FOLDER ARGUMENT...: apt-get on trixie-backports, with all of its state in that folder.
backports_apt() {
    local keys=/usr/share/keyrings/debian-archive-keyring.gpg state=$1 mirror
    command -v apt-get >/dev/null && [ "$(uname -m)" = x86_64 ] ||
        die "The GPU drivers are taken from Debian's packages for x86-64, with apt."
    [ -e $keys ] || apt_install "" debian-archive-keyring
    mirror=${DEBIAN_MIRROR:-$(debian_mirror)}
    [ -n "$mirror" ] || die "apt uses no Debian mirror here. Give one's address in DEBIAN_MIRROR."
    mkdir -p "$state"/{lists/partial,archives/partial,sources}
    cat >"$state/sources/debian.list" <<END
deb [signed-by=$keys] $mirror trixie main
deb [signed-by=$keys] $mirror trixie-backports main
deb-src [signed-by=$keys] $mirror trixie-backports main
END
    cat >"$state/config" <<END
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$state/sources";
Dir::State "$state";
Dir::State::Status "/dev/null";
Dir::Cache "$state";
APT::Sandbox::User "$(id -un)";
APT::Default-Release "trixie-backports";
APT::Install-Recommends "false";
Debug::NoLocking "true";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
    apt-get -qq -c "$state/config" update >&2
    apt-get -qq -c "$state/config" "${@:2}" >&2
}

# The packages are for a later Debian, so they come with all that they depend on, C library included.
install_cards() {
    [ -e "$cards/ready" ] && return
    echo "Unpacking Mesa's GPU drivers and DRM shims from trixie-backports into .drivers/" >&2
    rm -rf "$cards"
    backports_apt "$cards/apt" install --download-only mesa-vulkan-drivers mesa-drm-shim
    local package
    for package in "$cards"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$cards"; done
    rm -r "$cards/apt"
    touch "$cards/ready"
}

# Debian ships no shim for Intel, so it is built from Debian's source package of Mesa.
install_intel_shim() (
    local shim=libintel_noop_drm_shim.so work=$cards/mesa
    [ -e "$libraries/$shim" ] && return
    echo "Building Mesa's DRM shim for Intel in .drivers/. This takes a few minutes." >&2
    apt_install "" g++ pkg-config flex bison libdrm-dev libexpat1-dev zlib1g-dev xz-utils
    rm -rf "$work"
    mkdir "$work"
    cd "$work" || exit
    backports_apt "$work/apt" source --download-only mesa
    tar -xf mesa_*.orig.tar.xz --strip-components=1
    "${PYTHON:-python3}" -m venv venv
    venv/bin/pip install --quiet meson ninja mako pyyaml packaging >&2
    PATH=$work/venv/bin:/usr/bin:/bin # The system's compiler, even if conda's is active.
    meson setup build -Dbuildtype=plain -Dtools=intel,drm-shim -Dgallium-drivers= -Dvulkan-drivers= \
        -Dplatforms= -Dopengl=false -Dglx=disabled -Dllvm=disabled -Dzstd=disabled \
        -Dspirv-tools=disabled >log 2>&1 &&
        ninja -C build "src/intel/tools/$shim" >log 2>&1 || die "$(tail -n 30 log)"
    mv "build/src/intel/tools/$shim" "$libraries"
    rm -r "$work"
)

# Prints a card's Vulkan driver, its shim, and the settings that make the shim pose as that card.
card_settings() {
    local nvk="nouveau nouveau NVK_I_WANT_A_BROKEN_VULKAN_DRIVER=1 NOUVEAU_CHIPSET"
    case $1 in
    polaris10 | vega20 | vangogh | navi21 | navi31 | phoenix | gfx1201) echo "radeon amdgpu AMDGPU_GPU_ID=$1" ;;
    skl | tgl | dg2 | mtl | bmg) echo "intel intel INTEL_STUB_GPU_PLATFORM=$1" ;;
    pascal) echo "$nvk=134" ;;
    turing) echo "$nvk=164" ;;
    ampere) echo "$nvk=172" ;;
    adreno750) echo "freedreno freedreno FD_GPU_ID=750" ;;
    m1) echo "asahi asahi" ;;
    *) return 1 ;;
    esac
}

# on_card CARD COMMAND...: becomes the command. Only that process gets the newer C library.
on_card() {
    local driver shim settings program interpreter
    install_cards
    read -r driver shim settings <<<"$(card_settings "$1")"
    [ "$shim" != intel ] || install_intel_shim
    program=$(type -P "$2") || die "There is no program called $2."
    local command=("$program" "${@:3}")
    if [ "$(head -c 2 "$program")" = '#!' ]; then # The dynamic linker cannot start a script.
        read -r interpreter <"$program"
        command=("${interpreter#\#!}" "${command[@]}")
    fi
    # shellcheck disable=SC2086
    exec env -u VK_DRIVER_FILES -u VKCONV_DEVICE $settings MESA_SHADER_CACHE_DISABLE=true \
        VK_ICD_FILENAMES="$(echo "$cards/usr/share/vulkan/icd.d/${driver}_icd".*json)" \
        "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
        --preload "$libraries/lib${shim}_noop_drm_shim.so" "${command[@]}"
}
