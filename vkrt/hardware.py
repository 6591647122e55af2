"""The GPUs that Linux knows of, whether or not Vulkan lists them."""

from pathlib import Path

ROOT = Path("/")

_NVIDIA = (
    "Install NVIDIA's driver with its Vulkan part. A container also needs the packages libegl1 and "
    "libxext6, and to be started with --gpus all -e NVIDIA_DRIVER_CAPABILITIES="
    "graphics,compute,utility"
)
_MESA = (
    "Install mesa-vulkan-drivers, and let this user open /dev/dri/renderD*, usually by the group "
    "render. A container also needs --device /dev/dri"
)
_WSL = "Under WSL, Vulkan reaches it only through Mesa's Dozen driver, or run on Windows itself"

_PCI_VENDORS = {
    "0x10de": f"an NVIDIA GPU. {_NVIDIA}",
    "0x1002": f"an AMD GPU. {_MESA}",
    "0x8086": f"an Intel GPU. {_MESA}",
}
_PCI_DISPLAY_CLASS = "0x03"
_OTHER_KERNEL_DRIVERS = ("asahi", "msm", "panfrost", "panthor", "v3d")  # Their GPUs are not on PCI.


def gpu_with_remedy() -> str | None:
    """Completes "This machine has ...", with what Vulkan needs to reach that GPU."""
    if (ROOT / "dev/dxg").exists():
        return f"a GPU. {_WSL}"
    vendors = {
        _read(device / "vendor")
        for device in ROOT.glob("sys/bus/pci/devices/*")
        if _read(device / "class").startswith(_PCI_DISPLAY_CLASS)
    }
    if any(ROOT.glob("dev/nvidia[0-9]*")):  # A sandboxed container shows no PCI bus.
        vendors.add("0x10de")
    for vendor, text in _PCI_VENDORS.items():
        if vendor in vendors:
            return text
    drivers = (link.resolve().name for link in ROOT.glob("sys/class/drm/renderD*/device/driver"))
    if any(name.startswith(_OTHER_KERNEL_DRIVERS) for name in drivers):
        return f"a GPU. {_MESA}"
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text("ascii").strip()
    except OSError:
        return ""
