"""The shaders that navi31 does not choose by itself, on a device that poses as another."""

import dataclasses

import numpy as np
import pytest

import vkrt
from tests.support.values import assert_check, assert_close
from tools import rdna3
from vkconv.kernels.schedule import shader
from vkconv.measure import checks
from vkconv.measure.gradient_checks import Gradients

LAYER = checks.Check(
    "", (2, 40, 7, 9), (56, 40, 3, 3), {"padding": 1, "activation": "relu"}, fused=True
)
WAVE64 = {"subgroup_range": (64, 64)}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("name", "lanes", "dtype", "algorithm", "pose"),
    [
        ("coopmat", 32, "float16", "coopmat", {}),
        ("coopmat", 64, "float16", "coopmat", WAVE64),
        ("dot", 32, "float16", "gemm", {}),
        ("dot", 64, "float16", "gemm", WAVE64),
        ("gemm-half", 32, "float16", "gemm", {"packed_dot": False}),
        ("gemm-shuffle", 32, "float32", "gemm", {"force": ["collectives"]}),
        (
            "gemm-half-shuffle",
            64,
            "float16",
            "gemm",
            {"force": ["collectives"], "packed_dot": False} | WAVE64,
        ),
    ],
    ids=lambda each: "" if isinstance(each, dict) else str(each),
)
def test_each_unit(open_device, name, lanes, dtype, algorithm, pose, channels_last):
    open_device(cores=1, **pose)
    options = LAYER.options | {"channels_last": channels_last}
    gradients = Gradients(
        checks.Check("", LAYER.x, LAYER.w, {"channels_last": channels_last}, dtype=dtype)
    )
    with rdna3.counting() as found:
        assert_check(dataclasses.replace(LAYER, options=options, dtype=dtype), algorithm)
        assert_close(gradients.run("weight", algorithm=algorithm), gradients.expected["weight"])
    assert (name, lanes) in {(each.shader, each.wave_size) for each in found}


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
