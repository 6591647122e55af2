"""Faults that users of other GPU convolution libraries have met, each with its right value.

Those of size are in test_sizes.py, and those of the process in tests/runtime/.
"""

import numpy as np
import pytest

import vkconv
from tests.support.convolutions import by_onnxruntime
from tests.support.values import assert_close, assert_conv, normal
from vkconv import reference
from vkconv.ir import activations
from vkconv.measure import checks
from vkconv.measure.checks import Check

GENERAL = ("auto", "gemm", "register", "im2col")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["turing+", "gcn", "mali", "unknown"])
def test_every_kernel_fits_a_device_with_the_minimum_limits(open_device, architecture):
    device = open_device(
        guarded=True, architecture=architecture, max_shared_memory=16 << 10, max_invocations=128
    )
    prepare, invocations = device.runtime.prepare, []
    device.runtime.prepare = lambda d: invocations.append(d.invocations) or prepare(d)
    for check in (checks.CHECKS[0], Check("depthwise", (1, 4, 9, 9), (4, 1, 3, 3), {"groups": 4})):
        assert all(verdict.passed for verdict in checks.verdicts(device, check).values())
    assert 0 < max(invocations) <= 128


def _read_only(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize("staging", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.swapaxes(2, 3),
        lambda a: a[::-1, :, ::-1],
        lambda a: np.broadcast_to(a[:, :1], a.shape),
        _read_only,
        lambda a: a.astype(">f4"),
        lambda a: np.asfortranarray(a, np.float64),
        lambda a: a.tolist(),
    ],
    ids=["transposed", "reversed", "broadcast", "read-only", "big-endian", "fortran", "list"],
)
def test_a_view_gives_what_a_clean_copy_does(open_device, view, staging):
    open_device(staging=staging)
    x, w = view(normal(2, 3, 6, 6)), view(normal(4, 3, 3, 3))
    clean = [np.array(a, np.float32, order="C") for a in (x, w)]
    assert np.array_equal(vkconv.conv2d(x, w), assert_conv(*clean))


def test_same_padding_puts_the_extra_last(guarded):
    y = vkconv.conv2d(np.arange(16).reshape(1, 4, 4), np.ones((1, 1, 3, 3)), None, 2, "same")
    assert y.numpy().tolist() == [[[45, 39], [66, 50]]]


@pytest.mark.parametrize("algorithm", [*GENERAL, "depthwise"])
def test_padding_wider_than_the_input(guarded, algorithm):
    x, w = normal(1, 1, 1, 1), normal(1, 1, 3, 3)
    assert_conv(x, w, [0.5], padding=3, stride=4, algorithm=algorithm)


@pytest.mark.parametrize(
    "check",
    [
        Check("groups", (2, 4, 5, 5), (6, 2, 3, 3), {"groups": 2}),
        Check("transposed", (1, 3, 10), (3, 6, 3), {"padding": 1}, True),
        Check(
            "extended",
            (1, 3, 10),
            (3, 6, 3),
            {"padding": 1, "stride": 2, "output_padding": 1},
            True,
        ),
    ],
    ids=lambda check: check.name,
)
def test_against_onnxruntime_and_not_our_own_reference(guarded, check):
    arrays = check.operands()[0]
    for algorithm in GENERAL:
        assert_close(check.run(arrays, algorithm=algorithm), by_onnxruntime(check, arrays))


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 2)])
@pytest.mark.parametrize("algorithm", ["auto", "depthwise"])
def test_depthwise_has_no_hidden_condition(guarded, stride, dilation, algorithm):
    x, w = normal(1, 4, 9, 9), normal(4, 1, 3, 3)
    assert_conv(x, w, groups=4, stride=stride, dilation=dilation, algorithm=algorithm)


def test_each_activation_of_one_shape_is_its_own(device):
    x, w = normal(1, 2, 5, 5), vkconv.pack(normal(3, 2, 3, 3))
    for activation in ("relu", "sigmoid", "leaky_relu", ("leaky_relu", 0.2), None, "relu"):
        assert_conv(x, w, activation=activation)


@pytest.mark.parametrize("algorithm", GENERAL)
def test_stale_memory_does_not_show(device, algorithm):
    vkconv.asarray(np.full(1 << 20, np.nan))
    device.synchronize()
    assert_conv(normal(1, 5, 9, 9), normal(7, 5, 3, 3), stride=2, padding=1, algorithm=algorithm)


@pytest.mark.slow
def test_200_runs_give_the_same_bits(device):
    x, w = vkconv.asarray(normal(1, 48, 64, 64)), vkconv.pack(normal(168, 48, 1, 1))
    first = assert_conv(x, w).numpy()
    assert all(np.array_equal(vkconv.conv2d(x, w), first) for _ in range(200))


@pytest.mark.kernels
@pytest.mark.parametrize("activation", activations.NAMES)
def test_no_activation_overflows(guarded, activation):
    x = np.array([[-13.24, -89, 89, -1e4, 1e4, 0, 1e-4, -0.19, 2.5, np.nan]], np.float32)
    y = vkconv.conv1d(x, [[[1]]], activation=activation).numpy()
    expected = reference.activate(x[:, :-1].astype(float), activation)
    np.testing.assert_allclose(y[:, :-1], expected, rtol=1e-5, atol=2e-7)
    assert np.isnan(y[0, -1])


@pytest.mark.parametrize("algorithm", [*GENERAL, "coopmat"])
def test_a_sum_of_float16_products_does_not_overflow(guarded, algorithm):
    if algorithm == "coopmat" and not guarded.info.matrix_shapes:
        pytest.skip("this driver has no cooperative matrices; Mesa 26 does")
    x, w = np.full((1, 64, 3, 3), 16), np.full((16, 64, 3, 3), 8)
    assert (vkconv.conv2d(x, w, precision="half", algorithm=algorithm).numpy() == 73728).all()


def test_50_image_sizes_need_few_pipelines(device):
    w = vkconv.pack(normal(8, 4, 3, 3))
    for size in range(30, 80):
        assert_conv(normal(1, 4, size, size + 1), w, padding=1)
    assert device.stats().pipelines <= 8


@pytest.mark.parametrize("algorithm", ["gemm", "register", "depthwise"])
def test_a_31_by_31_filter_is_not_unrolled_whole(guarded, debug_log, algorithm):
    assert_conv(normal(1, 1, 33, 40), normal(2, 1, 31, 31), padding=15, algorithm=algorithm)
    assert algorithm == "gemm" or "'STEP_S': 16," in debug_log.text


def test_an_epilogues_numbers_are_not_built_into_its_pipeline(device):
    x, w, matrix = normal(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4, 5)
    counts = []
    for number in np.linspace(0.1, 0.9, 20).tolist():
        assert_conv(x, w, activation=("leaky_relu", number))
        scaled = vkconv.compile(lambda v, s: vkconv.relu(vkconv.linear(v, matrix)) * s)
        assert_close(scaled(x[0, 0, :1], number), np.maximum(x[0, 0, :1] @ matrix.T, 0) * number)
        counts.append(device.stats().pipelines)
    assert counts[0] == counts[-1]
