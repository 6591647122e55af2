"""Rounding, denormals and special values, which Vulkan leaves open unless a shader asks."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import vkconv
from vkconv.kernels.schedule import SPIRV
from vkrt import Instance, binding, float_controls, spirv
from vkrt.binding import ffi, lib
from vkrt.float_controls import SAFE_MATH

SPECIAL, NEAREST, DENORMALS = "SignedZeroInfNanPreserve", "RoundingModeRTE", "DenormPreserve"
EVERY = [(mode, bits) for mode in (SPECIAL, NEAREST, DENORMALS) for bits in (16, 32)]
NUMBERS = {4459: DENORMALS, 4461: SPECIAL, 4462: NEAREST}
APART = lib.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL
TIED = lib.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
MOLTENVK = lib.VK_DRIVER_ID_MOLTENVK


def controls(offered, independence, driver=0):
    properties = binding.struct(
        "VkPhysicalDeviceVulkan12Properties",
        driverID=driver,
        roundingModeIndependence=independence,
        denormBehaviorIndependence=independence,
        **{f"shader{mode}Float{bits}": True for mode, bits in offered},
    )
    return float_controls.listed(properties)


@pytest.mark.parametrize(
    ("offered", "independence", "expected"),
    [
        ([], APART, []),
        (EVERY, APART, [(SPECIAL, 16), (SPECIAL, 32), (NEAREST, 16), (DENORMALS, 16)]),
        (EVERY, TIED, EVERY),
        ([(SPECIAL, 32), (NEAREST, 32), (DENORMALS, 16)], TIED, [(SPECIAL, 32)]),
    ],
)
def test_only_what_the_device_allows_is_asked_for(offered, independence, expected):
    assert list(controls(offered, independence)) == expected


def test_the_driver_is_given_the_modes(device, faults):
    given = []

    def read(_, info, *rest):
        code = bytes(ffi.buffer(info.pCode, info.codeSize))
        modes = [i.operands for i in spirv.declarations(code) if i.opcode == spirv.EXECUTION_MODE]
        given.append([(NUMBERS[mode], bits) for _, mode, bits, *_ in modes if mode in NUMBERS])

    faults.after["vkCreateShaderModule"] = read
    vkconv.conv1d([[2]], [[[3]]])
    assert given
    for modes in given:
        assert (SPECIAL, 32) in modes
        assert set(modes) == set(device.runtime.physical.float_controls()) - {SAFE_MATH}


@pytest.mark.parametrize(
    ("users", "seen"), [({}, "2"), ({"MVK_CONFIG_FAST_MATH_ENABLED": "0"}, "0")]
)
def test_moltenvk_is_told_to_heed_the_modes(monkeypatch, users, seen):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os, "environ", environment := users.copy())
        Instance().close()
    assert environment == {"MVK_CONFIG_FAST_MATH_ENABLED": seen}


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="SPIRV-Tools is not installed")
@pytest.mark.parametrize("driver", [0, MOLTENVK])
def test_every_shader_is_valid_with_the_modes(driver):
    for path in SPIRV.glob("*.spv"):
        code = float_controls.added(path.read_bytes(), controls(EVERY, TIED, driver))
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=code, check=True)


def precise_results(code):
    decorations = (i.operands for i in spirv.declarations(code) if i.opcode == spirv.DECORATE)
    return {target for target, kind, *_ in decorations if kind == spirv.NO_CONTRACTION}


def test_metal_gets_no_operation_that_would_become_a_call():
    """SPIRV-Cross wraps these opcodes too, in functions that it marks `optnone`."""
    wrapped = {116, 151, 152}  # QuantizeToF16, UMulExtended and SMulExtended.
    for path in SPIRV.glob("*.spv"):
        code = float_controls.added(path.read_bytes(), controls(EVERY[:2], TIED, MOLTENVK))
        assert not precise_results(code), path.name
        assert wrapped.isdisjoint(each.opcode for each in spirv.instructions(code)), path.name


@pytest.mark.parametrize(
    ("offered", "driver", "fast_math"),
    [(EVERY, lib.VK_DRIVER_ID_MESA_RADV, "2"), ([], MOLTENVK, "2"), (EVERY, MOLTENVK, "1")],
)
def test_without_safe_math_the_decorations_stay(monkeypatch, offered, driver, fast_math):
    monkeypatch.setenv("MVK_CONFIG_FAST_MATH_ENABLED", fast_math)
    code = (SPIRV / "chain.spv").read_bytes()
    patched = float_controls.added(code, controls(offered, TIED, driver))
    assert precise_results(patched) == precise_results(code) != set()


def test_no_precise_product_is_added_to_in_the_same_statement():
    """Metal's safe math would fuse the two. A variable between them makes two statements."""
    add, subtract, negate, multiply, scale = 129, 131, 127, 133, 142
    for path in SPIRV.glob("*.spv"):
        code, products = path.read_bytes(), set()
        precise = precise_results(code)
        for opcode, operands, _ in spirv.instructions(code):
            if opcode in (multiply, scale) or (opcode == negate and operands[2] in products):
                products.add(operands[1])
            elif opcode in (add, subtract) and operands[1] in precise:
                assert products.isdisjoint(operands[2:]), path.name


def test_no_shader_narrows_with_pack_half():
    """RADV and NVK truncate in `packHalf2x16`, whatever the rounding mode."""
    extended_with_one_operand, pack_half = 6 << 16 | 12, 58
    for path in SPIRV.glob("*.spv"):
        words = np.fromfile(path, np.uint32)
        found = (words[:-4] == extended_with_one_operand) & (words[4:] == pack_half)
        assert not found.any(), path.name


@pytest.mark.kernels
def test_conversion_rounds_to_nearest_even_around_every_float16():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    extremes = np.float32([1e-45, 1e-30, 1e5, 3e38, np.inf])
    values = np.concatenate([halves, ties, *(np.nextafter(ties, to) for to in (0, 1e9)), extremes])
    values = np.concatenate([values, -values, np.float32([np.nan])])
    narrowed = vkconv.asarray(vkconv.asarray(values), np.float16).numpy()
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    assert np.array_equal(narrowed[:-1].view(np.uint16), expected[:-1].view(np.uint16))
    assert np.isnan(narrowed[-1])
