"""Which chip is behind a driver: its maker, its family, its generation and its cores."""

import platform
import re
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")

_VENDOR_IDS = {
    0x1002: "amd",
    0x1010: "imagination",
    0x106B: "apple",
    0x10DE: "nvidia",
    0x13B5: "arm",
    0x144D: "samsung",
    0x14E4: "broadcom",
    0x1AE0: "google",
    0x5143: "qualcomm",
    0x8086: "intel",
    0x10005: "mesa",
}

# By VkDriverId. These serve one maker's chips, whichever vendor id they are set to report.
_DRIVER_VENDORS = {3: "amd", 6: "intel", 18: "qualcomm", 19: "broadcom", 24: "nvidia", 26: "apple"}

# A driver on top of another passes on the name, and an id that may be Mesa's or not PCI's.
_NAMED_VENDORS = {"Apple": "apple", "Adreno": "qualcomm", "Mali": "arm", "V3D": "broadcom"}

_FAMILIES = {
    "apple": "apple",
    "arm": "mali",
    "broadcom": "videocore",
    "qualcomm": "adreno",
    "samsung": "rdna",
}

# The tables of PCI device ids give each id by its first hexadecimal digits. The longest match wins.

# Gen8 and Gen11 count as Gen9, and Meteor Lake's Xe-LPG as Xe-HPG. Xe2 is known by its subgroups.
_INTEL_FAMILIES = {
    "gen9": "0a 16 19 1a 22 31 3e 45 4e 59 5a 87 8a 9b",
    "xe-lp": "46 49 4c 9a a7",
    "xe-hpg": "56 7d b6",
}

# For each family, its usual generation, and the ids of the others.
_GENERATIONS = {
    "gcn": ("gcn", {"vega20": "66a"}),
    "rdna": (
        "rdna2",
        {
            "rdna2": "742 743",  # Navi 24, among RDNA3's ids.
            "rdna3": "1114 150e 1586 15bf 15c8 190 73f0 74",  # Its integrated chips, then Navi 3x.
            "rdna4": "75",
        },
    ),
    "pre-turing": ("pascal", {}),
    "turing+": (
        "ampere",
        {
            "volta": "1d",
            "turing": "1e 1f 21",
            "ga100": "20",
            "hopper": "23",
            "ada": "26 27 28",
            "blackwell": "2b 2c 2d 2f",
        },
    ),
}

# Subslices of 8 execution units up to Gen11, of 16 in Xe-LP, and Xe cores from then on. The ids
# are those of Mesa's iris_pci_ids.h. Chips that differ only in disabled cores share an id.
_INTEL_CORES = {
    2: "190 590 3e90 3e93 3e99 3e9c 3ea1 3ea4 9b2 9ba 468 469 46d 4c 9a6 9a70 a78 fd8",
    3: "19 1921 1a 31 3e 59 5921 5a 87 9a78 9b",
    4: "45 46 4e 7d 8a56 8a58 a7 b0 b6",
    6: "192 592 3ea5 3ea6 3ea8 46a6 46a8 46aa 49 8a5 9a a7a0 a7a1",
    8: "64 7d5 7dd 8a51 8a52 8a53",
    9: "193 593",
    12: "b08",
    20: "e20 e21",
    32: "e22",
}

# GPU cores by generation, from Apple's published configurations. A name does not tell a chip
# with some cores switched off from a whole one, so these are the whole ones.
_APPLE_CORES = {
    "": (8, 10),
    "Pro": (16, 19, 18, 20),
    "Max": (32, 38, 40),
    "Ultra": (64, 76, 80),
}

# Xe cores, from Intel's published configurations.
_ARC_MODELS = {
    6: "A310 A310E A350E A350M",
    8: "A30M A370E A370M A380 A380E A40 A50",
    10: "B370",
    12: "A530M",
    16: "A550M A570M A60 A60M B50",
    18: "B570",
    20: "B580 B60 B65",
    24: "A580 A580E",
    28: "A730M A750 A750E",
    32: "A770 A770M B70",
}

# The `num_ccu` of each in Mesa's freedreno_devices.py.
_ADRENO_MODELS = {
    1: "605 608 610 612 613 615 616 618 619 620 621 623 810",
    2: "630 640 643",
    3: "644 650 660 663 735 X1-45",
    4: "680 725 730 829",
    6: "740 750 830 840 A32 X1-85 X2-85",
    8: "690 X2-90",
}


def vendor(vendor_id: int, driver_id: int, name: str) -> str:
    """The maker of the chip. "mesa" is left for Mesa's CPU driver."""
    known = _DRIVER_VENDORS.get(driver_id) or _VENDOR_IDS.get(vendor_id, "unknown")
    if known not in ("mesa", "unknown"):
        return known
    return next((maker for word, maker in _NAMED_VENDORS.items() if word in name), known)


def architecture(
    vendor: str, kind: str, subgroup_range: tuple[int, int], has_matrices: bool, device_id: int = 0
) -> str:
    """The family of devices that share a row of the kernel policy."""
    if kind == "cpu":
        return "cpu"
    if vendor == "nvidia":
        return "turing+" if has_matrices else "pre-turing"
    if vendor == "amd":
        return "gcn" if subgroup_range[0] == 64 else "rdna"
    if vendor == "intel":
        newest = "xe2" if subgroup_range[0] == 16 else "xe-lp"
        return _by_id(_INTEL_FAMILIES, device_id) or newest
    return _FAMILIES.get(vendor, "unknown")


def generation(vendor: str, family: str, device_id: int) -> str:
    """The chips that share a row of the peak rates. Other makers' ids mean something else."""
    if vendor not in ("amd", "nvidia") or family not in _GENERATIONS:
        return family
    usual, others = _GENERATIONS[family]
    return _by_id(others, device_id) or usual


def processor() -> str:
    """A CPU's generation. x86 has 16 vector registers before AVX-512, and else 32, as Arm does."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "cpu"
    simd = np.show_config(mode="dicts").get("SIMD Extensions", {})  # It omits empty entries.
    found = {*simd.get("baseline", ()), *simd.get("found", ())}
    return "cpu" if {"X86_V4", "AVX512F"} & found else "avx2"


def cores(name: str, vendor: str = "unknown", device_id: int = 0) -> int | None:
    """The cores of a chip whose drivers have no way to report them."""
    if apple := re.search(r"Apple M([1-9]\d*) ?(Pro|Max|Ultra|)", name):
        return _APPLE_CORES[apple[2]][: int(apple[1])][-1]  # A later chip counts as the last.
    words = set(re.findall(r"[\w-]+", name))
    for brand, table in (("Arc", _ARC_MODELS), ("Adreno", _ADRENO_MODELS)):
        for count, models in table.items():
            if brand in words and words.intersection(models.split()):
                return count
    return _by_id(_INTEL_CORES, device_id) if vendor == "intel" else None


def _by_id(table: Mapping[_T, str], device_id: int) -> _T | None:
    rows = {prefix: row for row, prefixes in table.items() for prefix in prefixes.split()}
    digits = f"{device_id:04x}"
    return next((rows[digits[:n]] for n in (4, 3, 2) if digits[:n] in rows), None)
