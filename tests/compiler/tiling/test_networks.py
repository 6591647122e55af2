"""Whole networks within a budget."""

import functools

import numpy as np
import pytest

import vkconv.onnx
from perf import networks
from tests.support.budgets import tile_count, with_peak
from tests.support.values import assert_close

NETWORKS = {
    "RRDB": (functools.partial(networks.esrgan, 16, 1), (1, 3, 67, 53)),
    "U-Net": (networks.unet, (1, 3, 172, 148)),
    "VAE decoder": (networks.vae_decoder, (1, 4, 51, 47)),
    "vocoder": (networks.vocoder, (3, 20, 301)),
    "3D U-Net": (networks.unet3d, (1, 1, 26, 38, 30)),
    "detector": (networks.yolo, (2, 3, 196, 164)),
}


def run(name, **options):
    build, shape = NETWORKS[name]
    session, feed = vkconv.onnx.InferenceSession(build(), **options), networks.seeded_input(shape)
    (result,), peak = with_peak(lambda: session.run(None, {"x": feed}))
    return result, peak, tile_count(session.explain({"x": feed}))


# Untiled, it stores no scores either. Each tile needs all of its attention's keys and values.
_DIVISORS = {"VAE decoder": [1.1, 2, 3]}
_LONG = [pytest.mark.slow, pytest.mark.thorough]


@pytest.mark.parametrize(
    ("name", "divisors"),
    [
        pytest.param("VAE decoder", [3], marks=pytest.mark.slow),
        *(
            pytest.param(name, _DIVISORS.get(name, [1.1, 2, 4, 9]), marks=_LONG)
            for name in NETWORKS
        ),
    ],
)
def test_tiles_give_the_untiled_result(device, name, divisors):
    whole, whole_peak, tiles = run(name)
    assert tiles == 0
    for divisor in divisors:
        result, peak, tiles = run(name, memory=(budget := int(whole_peak / divisor)))
        assert tiles > 1
        assert peak <= budget
        assert_close(result, whole, 1e-5)


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("name", ["RRDB", "U-Net"])
def test_half_precision(name):
    whole, whole_peak, _ = run(name, precision="half")
    result, peak, tiles = run(name, precision="half", memory=whole_peak // 3)
    assert tiles > 1
    assert peak <= whole_peak // 3
    assert_close(result, whole, 5e-3)


def test_inputs_and_results_may_pass_the_largest_allocation(open_device):
    b = networks.Builder()
    y = b.DepthToSpace(b.conv("x", 3, 12), blocksize=2)
    model, feed = (
        b.model({"x": [1, 3, "H", "W"]}, y),
        {"x": networks.seeded_input((1, 3, 301, 403))},
    )
    (whole,) = vkconv.onnx.InferenceSession(model).run(None, feed)
    assert open_device(max_allocation=1 << 20).info.max_allocation < feed["x"].nbytes
    (result,) = vkconv.onnx.InferenceSession(model).run(None, feed)
    assert_close(result, whole, 1e-5)


def test_what_waits_for_a_later_stage_counts_too(device):
    b = networks.Builder()
    kept = [b.conv("x", 4, 4) for _ in range(6)]
    count = b.Cast(b.Shape(b.NonZero(b.Greater("flags", 0.0))), to=1)
    y = b.Mul(b.Sum(*kept), b.ReduceProd(count, keepdims=0))
    model = b.model({"x": [1, 4, 96, 96], "flags": [3]}, y, *kept)
    feed = {"x": networks.seeded_input((1, 4, 96, 96)), "flags": np.float32([1, 0, 1])}
    whole = vkconv.onnx.InferenceSession(model).run(None, feed)
    session = vkconv.onnx.InferenceSession(model, memory=(budget := 3 * feed["x"].nbytes))
    results, peak = with_peak(lambda: session.run(None, feed))
    assert "Stage 2" in session.explain(feed)
    assert peak <= budget
    for pair in zip(results, whole, strict=True):
        assert_close(*pair, 1e-5)


def test_each_result_is_an_array_of_its_own():
    b = networks.Builder()
    model = b.model({"x": [1, 4, 64, 64]}, y := b.conv("x", 4, 4), b.Identity(y), b.Identity("x"))
    x = networks.seeded_input((1, 4, 64, 64))
    session = vkconv.onnx.InferenceSession(model, memory=x.nbytes)
    arrays = [x, *session.run(None, {"x": x}), *session.run([y, y], {"x": x})]
    assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)
