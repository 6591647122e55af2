"""Both gradients against the float64 reference, with each dispatch held to its spans."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.convolutions import convolutions
from tests.support.values import assert_close, normal, seeded
from vkconv import grad, reference
from vkconv.kernels.gradient import base, choice
from vkconv.kernels.matmul import divide
from vkconv.measure import checks, gradient_checks
from vkconv.measure.gradient_checks import Gradients

pytestmark = pytest.mark.kernels

_LAYER = checks.Check("layer", (3, 9, 11, 12), (10, 9, 3, 3), {"padding": 1})


def assert_gradient(check, of, **options):
    gradients = Gradients(check)
    assert gradients.bounded[of].error(gradients.run(of, **options)) <= check.tolerance


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.name)
def test_boundaries(guarded, check):
    assert_gradient(check, "input")
    found = gradient_checks.verdicts(guarded, check, "weight")
    assert found.keys() >= {"auto", "gemm", "register"}
    assert {algorithm: v for algorithm, v in found.items() if not v.passed} == {}


@pytest.mark.subgroups
@pytest.mark.parametrize("algorithm", choice.KERNELS)
@seeded(3)
@given(data=st.data())
def test_random_weight_gradients(guarded, algorithm, data):
    if algorithm == "coopmat" and not guarded.info.matrix_shapes:
        pytest.skip("this driver has no cooperative matrices; Mesa 26 does")
    depthwise = {"kind": "depthwise", "transposed": [False]} if algorithm == "depthwise" else {}
    check = data.draw(convolutions(**depthwise))
    if algorithm == "coopmat":
        check = dataclasses.replace(check, dtype="float16")
    assert_gradient(check, "weight", algorithm=algorithm)


@seeded(4)
@given(convolutions())
def test_random_input_gradients(guarded, check):
    assert_gradient(check, "input")


@seeded(30)
@given(convolutions(kind="plain"))
def test_the_reference_is_the_adjoint_of_the_convolution(check):
    """A convolution is linear in each operand, so <y, dy> = <x, dx> = <w, dw>."""
    options = {name: each for name, each in check.options.items() if name != "padding_mode"}
    check = dataclasses.replace(check, options=options)
    own, y = Gradients(check), check.operands()[1]
    assert np.vdot(own.x, own.expected["input"]) == pytest.approx(np.vdot(y, own.dy))
    assert np.vdot(own.w, own.expected["weight"]) == pytest.approx(np.vdot(y, own.dy))


@pytest.mark.parametrize("of", gradient_checks.OPERANDS)
def test_outputs_past_the_last_tap_of_a_transposed_filter_count_for_nothing(guarded, of):
    options = {"dilation": 3, "output_padding": 2}
    assert_gradient(checks.Check("", (2, 3, 5), (3, 2, 2), options, transposed=True), of)


@pytest.mark.parametrize("algorithm", ["gemm", "register"])
@pytest.mark.parametrize("limit", ["terms", "spans"])
def test_pixels_past_a_limit_go_in_parts(guarded, monkeypatch, algorithm, limit):
    if limit == "terms":
        monkeypatch.setattr(divide, "MAX_REDUCTION", 64)
        monkeypatch.setattr(base, "_MOST_SPLITS", 2)
    else:
        monkeypatch.setattr(base, "SPAN_LIMIT", 4 * 2 * 32 * 128)
    check = dataclasses.replace(_LAYER, x=(3 if limit == "terms" else 15, *_LAYER.x[1:]))
    before = guarded.stats().dispatches
    assert_gradient(check, "weight", algorithm=algorithm)
    assert guarded.stats().dispatches - before >= 5


@pytest.mark.slow
@pytest.mark.loop_cap
@pytest.mark.parametrize("algorithm", ["gemm", "register"])
def test_a_sum_over_a_million_pixels_is_whole(device, algorithm):
    x = np.ones((4, 1, 1 << 18), np.float32)
    assert grad.conv1d_weight(x, (1, 1, 1), x, algorithm=algorithm).item() == 1 << 20


@pytest.mark.parametrize("algorithm", ["gemm", "register"])
def test_every_run_gives_the_same_bits(device, algorithm):
    gradients = Gradients(dataclasses.replace(_LAYER, x=(40, *_LAYER.x[1:])))
    runs = {gradients.run("weight", algorithm=algorithm).numpy().tobytes() for _ in range(5)}
    assert len(runs) == 1


def test_an_infinity_stays_in_its_own_channel(device):
    x, dy = normal(1, 5, 6, 7), normal(1, 3, 6, 7)
    x[0, 0, 0, 0] = dy[0, 0, 0, 0] = np.inf
    for algorithm in ("gemm", "register"):
        dw = grad.conv2d_weight(x, (3, 5, 3, 3), dy, padding=1, algorithm=algorithm).numpy()
        assert np.isfinite(dw[1:, 1:]).all()


def test_a_size_may_be_an_array(device):
    x, dy = np.ones((1, 1, 5)), np.ones((1, 2, 3))
    assert vkconv.grad.conv1d_weight(x, np.array([2, 1, 3]), dy).numpy().tolist() == [[[3] * 3]] * 2


def test_an_empty_batch_has_a_gradient_of_zeros(guarded):
    dw = grad.conv2d_weight(np.zeros((0, 2, 4, 4)), (3, 2, 3, 3), np.zeros((0, 3, 2, 2)))
    assert dw.numpy().tolist() == np.zeros((3, 2, 3, 3)).tolist()


def test_a_compiled_function_takes_both_from_views(guarded):
    x, w, dy = normal(2, 12, 6, 7), normal(8, 4, 3, 3), normal(2, 8, 1, 1)

    @vkconv.compile
    def both(x, dy):
        x, dy = vkconv.relu(x)[:, 3:7], dy + np.zeros((6, 7))
        dx = grad.conv2d_input(x.shape, w, dy, padding=1)
        return dx, grad.conv2d_weight(x, w.shape, dy, padding=1)

    spread = np.broadcast_to(dy, (2, 8, 6, 7))
    expected = reference.gradients(np.maximum(x, 0)[:, 3:7], w, spread, padding=1)
    for result, wanted in zip(both(x, dy), expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_gradient_of_the_wrong_shape_is_refused(transposed):
    x, w, dy = normal(1, 2, 5, 5), normal(2, 2, 3, 3), normal(1, 2, 4, 4)
    wanted = r"\(1, 2, 7, 7\)" if transposed else r"\(1, 2, 3, 3\)"
    with pytest.raises(ValueError, match=f"conv2d_input: grad_output must have the shape {wanted}"):
        grad.conv2d_input(x.shape, w, dy, transposed=transposed)
    with pytest.raises(ValueError, match=f"conv2d_weight: grad_output must have .* {wanted}"):
        grad.conv2d_weight(x, w.shape, dy, transposed=transposed)
    with pytest.raises(TypeError, match="weight_size must be a shape"):
        grad.conv2d_weight(x, w, dy)
