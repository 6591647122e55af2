"""Telling a chip's maker, family and size from what its driver reports."""

from dataclasses import replace

import pytest

from perf.cards import CARDS
from vkconv import DeviceInfo
from vkconv.kernels.policy import Target
from vkrt import chips

MESA = 0x10005
LAVAPIPE, MOLTENVK, V3DV, VENUS, DOZEN, HONEYKRISP = 13, 14, 19, 22, 23, 26


@pytest.mark.parametrize(
    ("vendor_id", "driver_id", "name", "vendor", "family"),
    [
        (MESA, HONEYKRISP, "Apple M1 (G13G B1)", "apple", "apple"),
        (0x1002, HONEYKRISP, "Apple M1 (G13G B1)", "apple", "apple"),  # With force_vk_vendor.
        (MESA, VENUS, "Virtio-GPU Venus (Apple M2 Max (G14C B1))", "apple", "apple"),
        (0x106B, MOLTENVK, "Apple M3 Pro", "apple", "apple"),
        (0x1002, MOLTENVK, "AMD Radeon Pro 5500M", "amd", "rdna"),
        (0x4D4F4351, DOZEN, "Microsoft Direct3D12 (Adreno(TM) X1-85 GPU)", "qualcomm", "adreno"),
        (0x14E4, V3DV, "V3D 7.1.7.0", "broadcom", "videocore"),
        (MESA, LAVAPIPE, "llvmpipe (LLVM 15.0.6, 256 bits)", "mesa", "unknown"),
        (0x1234, 99, "A new GPU", "unknown", "unknown"),
    ],
)
def test_the_maker_and_the_family(vendor_id, driver_id, name, vendor, family):
    assert chips.vendor(vendor_id, driver_id, name) == vendor
    assert chips.architecture(vendor, "integrated", (32, 64), False) == family


def test_every_real_driver_is_in_a_family():
    assert CARDS["m1"].architecture == "apple"
    assert not [name for name, info in CARDS.items() if info.architecture == "unknown"]


@pytest.mark.parametrize(
    ("name", "cores"),
    [
        ("Apple M1 (G13G B1)", 8),
        ("Apple M1 Ultra (G13D C0)", 64),
        ("Apple M3 Pro", 18),
        ("Apple M12 Max", 40),
        ("Apple A17 Pro GPU", None),
        ("Intel(R) Arc(tm) A770 Graphics (DG2)", 32),
        ("Intel(R) Arc(TM) Pro B50 Graphics", 16),
        ("Intel(R) Arc(tm) Graphics (MTL)", None),
        ("Intel(R) UHD Graphics 630", None),
        ("Turnip Adreno (TM) 750", 6),
        ("Qualcomm(R) Adreno(TM) X1-85 GPU", 6),
    ],
)
def test_cores_by_name(name, cores):
    assert chips.cores(name) == cores


@pytest.mark.parametrize(
    ("device_id", "least_subgroup", "family", "cores"),
    [
        (0x3E9B, 8, "gen9", 3),  # UHD Graphics 630
        (0x3E90, 8, "gen9", 2),  # UHD Graphics 610
        (0x8A52, 8, "gen9", 8),  # Ice Lake's Iris Plus
        (0x9A49, 8, "xe-lp", 6),  # Iris Xe
        (0x4680, 8, "xe-lp", 2),  # UHD Graphics 770
        (0x7D55, 8, "xe-hpg", 8),  # Meteor Lake H
        (0x7D45, 8, "xe-hpg", 4),  # Meteor Lake U
        (0x64A0, 16, "xe2", 8),  # Lunar Lake
        (0xFFFF, 16, "xe2", None),
    ],
)
def test_intels_chips_by_id(device_id, least_subgroup, family, cores):
    assert (
        chips.architecture("intel", "integrated", (least_subgroup, 32), False, device_id) == family
    )
    assert chips.cores("Intel(R) Graphics", "intel", device_id) == cores
    assert chips.cores("A new GPU", "unknown", device_id) is None


@pytest.mark.parametrize(
    ("vendor", "family", "device_id", "generation"),
    [
        ("nvidia", "turing+", 0x1EB8, "turing"),  # T4
        ("nvidia", "turing+", 0x2204, "ampere"),  # RTX 3090
        ("nvidia", "turing+", 0x2684, "ada"),  # RTX 4090
        ("amd", "rdna", 0x731F, "rdna2"),  # RX 5700 XT
        ("amd", "rdna", 0x1586, "rdna3"),  # Radeon 8060S
        ("amd", "rdna", 0x743F, "rdna2"),  # RX 6500 XT
        ("amd", "cpu", 0x744C, "cpu"),
    ],
)
def test_the_generation_by_id(vendor, family, device_id, generation):
    assert chips.generation(vendor, family, device_id) == generation


@pytest.mark.parametrize(
    ("card", "byte_cost"),
    [("navi31", 32), ("phoenix", 46), ("turing", 8), ("bmg", 15), ("adreno750", 16)],
)
def test_each_card_has_its_own_cost_of_a_byte(card, byte_cost):
    assert round(Target(CARDS[card]).byte_cost) == byte_cost


def test_only_a_small_integrated_chip_has_cheaper_bytes():
    def cost(card, cores):
        return Target(replace(CARDS[card], cores=cores)).byte_cost

    assert cost("phoenix", 4) == pytest.approx(cost("phoenix", 12) / 3)
    assert cost("navi31", 32) == pytest.approx(cost("navi31", 96))
    assert cost("m1", 64) == pytest.approx(cost("m1", 8))


def test_the_work_budget_follows_the_size_of_the_chip():
    budgets = {name: info.work_budget for name, info in CARDS.items()}
    assert budgets["m1-64"] == 8 * budgets["m1"] > 8 * budgets["adreno750"]
    assert budgets["phoenix"] == pytest.approx(8.3e12 / 100)
    pi = DeviceInfo(kind="integrated", architecture="videocore")
    assert pi.work_budget < min(budgets.values())


@pytest.mark.parametrize("card", [name for name, info in CARDS.items() if info.peaks])
def test_a_submission_of_nothing_but_traffic_takes_under_a_second(card):
    """A byte counts as one FLOP of work."""
    assert CARDS[card].work_budget < 1e9 * CARDS[card].peaks.gigabytes
