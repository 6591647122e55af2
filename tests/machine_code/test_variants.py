"""The shaders that navi31 does not choose by itself, on a device that poses as another."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given

import vkconv
import vkrt
from tests.functional.test_teams import ROW_OPS
from tests.kernels.test_attention import CASES, Heads
from tests.kernels.test_exact import assert_requantized
from tests.kernels.test_lavapipe import IN_BYTES, assert_chain_in_words, assert_in_bytes
from tests.support.convolutions import convolutions
from tests.support.values import assert_check, assert_close, normal, seeded
from tools import rdna3
from vkconv.functional.attention import Scoring, attended
from vkconv.kernels.schedule import shader
from vkconv.measure import checks
from vkconv.measure.gradient_checks import Gradients
from vkconv.reference import ops as reference_ops

WAVE64 = {"subgroup_range": (64, 64)}
PLAIN, SHUFFLING = {"packed_dot": False}, {"force": ["collectives"], "packed_dot": False}

# A shader and its wave size, with the type, the algorithm and the pose that lead to it.
UNITS = {
    ("coopmat", 32): ("float16", "coopmat", {}),
    ("coopmat", 64): ("float16", "coopmat", WAVE64),
    ("dot", 32): ("float16", "gemm", {}),
    ("dot", 64): ("float16", "gemm", WAVE64),
    ("gemm-half", 32): ("float16", "gemm", PLAIN),
    ("gemm-shuffle", 32): ("float32", "gemm", SHUFFLING),
    ("gemm-half-shuffle", 64): ("float16", "gemm", SHUFFLING | WAVE64),
}
each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: "{} on {}".format(*unit))


@each_unit
@pytest.mark.parametrize("channels_last", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_each_unit(open_device, unit, channels_last):
    dtype, algorithm, pose = UNITS[unit]
    open_device(cores=1, **pose)
    options = {"padding": 1, "channels_last": channels_last}
    layer = checks.Check("", (2, 40, 7, 9), (56, 40, 3, 3), options, dtype=dtype)
    gradients = Gradients(layer)
    with rdna3.counting() as found:
        assert_check(dataclasses.replace(layer, fused=True), algorithm)
    assert unit in {(each.shader, each.wave_size) for each in found}
    assert_close(gradients.run("weight", algorithm=algorithm), gradients.expected["weight"])


@pytest.mark.thorough
@each_unit
def test_each_unit_on_random_problems(open_device, unit):
    dtype, algorithm, pose = UNITS[unit]
    open_device(cores=1, **pose)

    @seeded(2)
    @given(convolutions())
    def right(check):
        assert_check(dataclasses.replace(check, dtype=dtype), algorithm)

    right()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "pose", [{}, WAVE64, {"disable": ["collectives"]}], ids=["32 lanes", "64 lanes", "no shuffles"]
)
def test_teams(open_device, pose, dtype):
    open_device(**pose)
    with rdna3.counting() as found:
        for definition, shape in ROW_OPS.values():
            x = normal(*shape, dtype=dtype)
            expected = definition(reference_ops, x.astype(float))
            assert_close(definition(vkconv, vkconv.asarray(x)), expected)
    sizes = {each.wave_size for each in found if each.shader.endswith("-shuffle")}
    assert sizes == (set() if "disable" in pose else {64 if pose else 32})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("stem", "c", "groups"), [("panel", 12, 1), ("strip", 1, 40)])
def test_lavapipes_kernels(open_device, stem, c, groups, dtype):
    open_device(architecture="lavapipe", subgroup_size=32)
    options = {"padding": 1, "groups": groups, "channels_last": True}
    layer = checks.Check("", (1, c * groups, 3, 3), (40, c, 2, 2), options, fused=True, dtype=dtype)
    with rdna3.counting() as found:
        assert_check(layer)
    assert shader(stem, half=dtype == "float16").stem in {each.shader for each in found}


STORING_BYTES = {
    "coopmat-bytes": UNITS["coopmat", 32],
    "dot-bytes": UNITS["dot", 32],
    "gemm-bytes": UNITS["gemm-half", 32],
    "gemm-bytes-shuffle": UNITS["gemm-shuffle", 32],
    "thin-bytes": ("float16", "thin", {}),
    "stencil-bytes": ("float32", "stencil", {}),
}


@pytest.mark.parametrize("name", STORING_BYTES)
def test_a_cast_to_bytes_after_a_prologue(open_device, name):
    dtype, algorithm, pose = STORING_BYTES[name]
    open_device(cores=1, **pose)
    x, gate, w = (
        np.round(normal(*shape, dtype=dtype))
        for shape in ((2, 3, 5, 12), (2, 1, 1, 12), (7, 12, 3, 3))
    )
    w = w[:3] if algorithm == "thin" else w

    def layer(ops, x, gate, **options):
        return ops.conv2d(x * gate + 1, w, padding=1, channels_last=True, **options)

    with rdna3.counting() as found:
        y = vkconv.compile(
            lambda *given: layer(vkconv, *given, algorithm=algorithm).astype("int8")
        )(x, gate).numpy()
    assert name in {each.shader for each in found}
    assert np.array_equal(y, layer(reference_ops, x, gate).astype(int).astype("int8"))


@pytest.mark.parametrize("stem", IN_BYTES)
def test_lavapipes_stores_of_bytes(open_device, stem):
    open_device(architecture="lavapipe", subgroup_size=32)
    with rdna3.counting() as found:
        assert_in_bytes(stem)
    assert f"{stem}-bytes" in {each.shader for each in found}


def test_lavapipes_stores_of_words(open_device):
    open_device(architecture="lavapipe", subgroup_size=32)
    with rdna3.counting() as found:
        assert_chain_in_words()
        assert_requantized(c=12, k=36)
    assert {"chain-words", "panel-bytes"} <= {each.shader for each in found}


def test_exact_splits_are_finished_into_bytes(device):
    with rdna3.counting() as found:
        assert_requantized(c=1024, k=8)
    assert {"packing-bytes", "finish-bytes"} <= {each.shader for each in found}


ATTENTIONS = {
    ("attend-matrices", 32): (Heads(130, 70, 64, 40, 1, 1, lead=4, dtype="float16"), {"cores": 1}),
    ("attend-matrices", 64): (CASES["windows"], WAVE64),
    ("attend-dots", 32): (CASES["turned"], {"disable": ["coopmat"]}),
    ("attend-half", 32): (CASES["windows"], {"disable": ["coopmat"], **PLAIN}),
    ("attend_merge", 64): (CASES["one query"], {}),
    ("attend_merge-half", 64): (Heads(2, 1030, dtype="float16"), {}),
    ("attend_lanes", 64): (Heads(9, 11, masks="B"), {"architecture": "cpu"}),
    ("attend_lanes-half", 64): (Heads(9, 11, lead=0, dtype="float16"), {"architecture": "cpu"}),
}


@pytest.mark.parametrize("unit", ATTENTIONS, ids=lambda unit: "{} on {}".format(*unit))
def test_each_unit_of_attention(open_device, unit):
    problem, pose = ATTENTIONS[unit]
    open_device(**pose)
    with rdna3.counting() as found:
        problem.assert_right()
    assert unit in {(each.shader, each.wave_size) for each in found}


def test_attention_rounds_float32_operands_and_traps_their_overflow(device):
    q, k, v = Heads(20, 40, 24, 24).arrays()
    expected = reference_ops.attention(*map(np.float64, (q, k, v)))
    k[1, 3, 0] = 1e5
    given = map(vkconv.asarray, (q, k, v))
    y = attended(*given, Scoring(), rounds=True, traps_overflow=True)[0].numpy()
    assert_close(y[0], expected[0], 2e-3)
    assert np.isnan(y[1]).all()


def test_a_cumulative_sum_of_float16(device):
    x = normal(5, 70, dtype="f2")
    assert_close(vkconv.asarray(x).cumsum(1), x.astype(float).cumsum(1))


@pytest.mark.parametrize("steps", [0, 3])
def test_the_ceiling_shader(device, steps):
    runtime, x = device.runtime, np.random.default_rng(0).uniform(-1, 1, 1024).astype("f4")
    buffers = {"x": runtime.upload(x, "f4"), "y": runtime.allocate(x.nbytes)}
    dispatch = vkrt.Dispatch(
        shader=shader("ceiling"),
        constants={"STEPS": steps, "UNROLL": 2, "CHAINS": 4},
        invocations=64,
        arguments={},
        reads={"x": vkrt.Span("x", 0, x.nbytes)},
        writes={"y": vkrt.Span("y", 0, x.nbytes)},
        grid=(1, 1, 1),
        work=0,
    )
    runtime.run([runtime.prepare(dispatch)], buffers)
    chains = np.arange(4.0)[:, None]
    for _ in range(2 * steps):
        chains = chains * x[:128:2] + x[1:128:2]
    expected = chains.sum(0) if steps else x
    assert_close(runtime.download(buffers["y"]).view("f4")[: expected.size], expected)
