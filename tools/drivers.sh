#!/usr/bin/env bash
# Installs the drivers that need no GPU under .drivers/, and runs commands on them.
#
#   drivers.sh with NAME COMMAND...   NAME: mesa22 mesa26 swiftshader fastest glslang validation,
#                                     or a card in cards.sh, such as navi31
#   drivers.sh test PYTEST...         the tests on each driver, under the validation layer
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/apt.sh

drivers=$PWD/.drivers
conda=$drivers/conda
micromamba=$(command -v micromamba || command -v mamba || command -v conda || true)
. tools/cards.sh

install_conda() {
    [ -e "$conda/ready" ] && return
    [ -n "$micromamba" ] || die "Mesa 26 comes from conda-forge, which needs micromamba, mamba or conda."
    local packages=(mesa-lavapipe=26.2 glslang=16.6 spirv-tools vulkan-validation-layers)
    echo "Installing from conda-forge into .drivers/: ${packages[*]}" >&2
    "$micromamba" create -q -y -p "$conda" --override-channels -c conda-forge "${packages[@]}" >&2
    # The layer's manifest gives its library no path.
    mkdir -p "$conda/layers"
    sed "s|\"libVkLayer|\"$conda/lib/libVkLayer|" \
        "$conda/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" >"$conda/layers/validation.json"
    touch "$conda/ready"
}

# Prints the manifest of one of the system's Mesa drivers.
system_mesa() {
    local manifests=("/usr/share/vulkan/icd.d/$1_icd".*json)
    if [ ! -e "${manifests[0]}" ]; then
        apt_install "Install the Vulkan loader and Mesa's Vulkan drivers." libvulkan1 mesa-vulkan-drivers >&2
        manifests=("/usr/share/vulkan/icd.d/$1_icd".*json)
    fi
    (IFS=: && echo "${manifests[*]}")
}

install_swiftshader() {
    [ -e "$drivers/swiftshader/vk_swiftshader_icd.json" ] && return
    echo "Unpacking SwiftShader from Debian's chromium-common into .drivers/" >&2
    command -v apt-get >/dev/null || die "SwiftShader is taken from Debian's chromium-common package."
    as_root apt-get update -qq
    mkdir -p "$drivers/swiftshader"
    (
        cd "$drivers/swiftshader"
        apt-get download -qq chromium-common 2>/dev/null || die "apt has no chromium-common here."
        dpkg-deb --fsys-tarfile chromium-common*.deb | tar -x --strip-components=4 --wildcards '*swiftshader*'
        rm chromium-common*.deb
    )
}

with() (
    case $1 in
    mesa22) VK_ICD_FILENAMES=$(system_mesa lvp) ;;
    mesa26)
        install_conda
        VK_ICD_FILENAMES=$(echo "$conda"/share/vulkan/icd.d/lvp_icd.*json)
        ;;
    swiftshader)
        install_swiftshader
        VK_ICD_FILENAMES=$drivers/swiftshader/vk_swiftshader_icd.json
        ;;
    fastest) # The user's choice, else a GPU, else Mesa 26, else the system's CPU driver.
        local chosen=${VK_ICD_FILENAMES:-}${VK_DRIVER_FILES:-}${VKCONV_DEVICE:-}
        local family=(.venv/bin/python -c 'import vkconv; print(vkconv.device().info.architecture)')
        if [ -z "$chosen" ] && [ "$("${family[@]}")" = cpu ]; then
            if [ "$(tools/drivers.sh with mesa26 "${family[@]}")" = lavapipe ]; then
                with mesa26 "${@:2}"
                exit
            fi
            echo "There is no GPU and no Mesa 26, so this runs on the system's slower CPU driver." >&2
        fi
        ;;
    validation) # The layer, on whichever driver the command uses.
        install_conda
        export VKCONV_VALIDATE=1 VK_LAYER_PATH=$conda/layers
        ;;
    glslang) # conda-forge's release is the one that built the committed SPIR-V.
        if [ -n "$micromamba" ]; then
            install_conda
            PATH=$conda/bin:$PATH
        elif ! command -v glslangValidator >/dev/null || ! command -v spirv-val >/dev/null; then
            apt_install "Install glslang and SPIRV-Tools." glslang-tools spirv-tools
        fi
        ;;
    *)
        card_settings "$1" >/dev/null || die "There is no driver or card called $1."
        on_card "$@"
        ;;
    esac
    export VK_ICD_FILENAMES
    exec "${@:2}"
)

# on DRIVER VECTOR_BITS MARKERS. lavapipe's subgroups have a lane for each 32 bits.
on() {
    echo "== $1, subgroup size $(($2 / 32)): $3"
    LP_NATIVE_VECTOR_WIDTH=$2 with "$1" "${pytest[@]}" -m "$3" --expect "$1,$(($2 / 32))" "${@:4}"
}

# The layer compiles checks into each shader. Its sanitizer works only in safe mode.
instrumented() (
    export VK_LAYER_GPUAV_ENABLE=1 VK_LAYER_GPUAV_SAFE_MODE=1 VK_LAYER_VALIDATE_CORE=0
    export VK_LAYER_GPUAV_BUFFER_ADDRESS_OOB=1 VK_LAYER_GPUAV_SHADER_SANITIZER=1
    export VK_LAYER_MESSAGE_ID_FILTER=WARNING-Setting-Limit-Adjusted # The features that it adds.
    PATH=$conda/bin:$PATH on mesa26 256 instrumented
)

test_all() {
    pytest=("$@")
    system_mesa lvp >/dev/null # It brings the loader.
    install_conda
    export VKCONV_VALIDATE=1 VK_LAYER_PATH=$conda/layers
    export LD_PRELOAD=$conda/lib/libstdc++.so.6 # The layer needs a newer one than NumPy would load.
    on mesa26 256 "not download and not emulated and not instrumented and not models"
    instrumented
    on mesa26 128 subgroups --one-in=2
    on mesa26 512 subgroups --one-in=2
    on mesa22 256 "loop_cap or subgroups" --one-in=3
    on mesa22 512 subgroups --one-in=3
    on swiftshader 128 "kernels and not slow and not emulated" --one-in=3 \
        --ignore=tests/{onnx,compiler,functional/test_tensors.py}
}

case ${1:-} in
with) with "${@:2}" ;;
test) test_all "${@:2}" ;;
*) die "usage: drivers.sh with NAME COMMAND... | test PYTEST..." ;;
esac
