"""Arguments, packed weights and `out`."""

import pickle

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, assert_conv, normal
from vkconv import reference

X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"x": X[0, 0]},
            ValueError,
            r"x must be \(N, C, H, W\) or \(C, H, W\), got shape \(6, 6\)",
        ),
        (
            {"x": normal(1, 6, 6, 4)},
            ValueError,
            "expects 4 input .* Did you mean channels_last=True",
        ),
        ({"x": X[:, :, :2]}, ValueError, "covers 3×3, .* input of 2×6. Add padding"),
        ({"x": X + 0j}, TypeError, "real numbers, got complex64"),
        ({"x": "cat.png"}, TypeError, "real numbers, got str"),
        ({"x": None}, TypeError, "real numbers, got NoneType"),
        ({"x": [[1], [1, 2]]}, ValueError, "x is not an array"),
        ({"x": np.ma.masked_less(X, 0)}, TypeError, r"masked values: .*\.filled"),
        ({"weight": W[0]}, ValueError, r"weight must be \(K, C / groups, R, S\)"),
        ({"groups": 3}, ValueError, "groups=3 must divide"),
        ({"bias": [1, 2]}, ValueError, r"bias must have shape \(4,\)"),
        ({"residual": X}, ValueError, r"residual must have the result's shape \(1, 4, 4, 4\)"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": 1.0}, TypeError, "stride must be made of integers"),
        ({"stride": (1.0, 1)}, TypeError, "stride must be made of integers"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation must be one value or 2"),
        ({"padding": -1}, ValueError, "padding must be from 0"),
        ({"padding": "SAME"}, ValueError, "one of valid, same"),
        ({"padding_mode": "edge"}, ValueError, "one of zeros, reflect"),
        ({"activation": "swish"}, ValueError, "one of relu, "),
        ({"algorithm": "fastest"}, ValueError, "one of auto, gemm"),
        ({"precision": 16}, ValueError, "one of full, fast, half"),
        ({"channels_last": "no"}, TypeError, "must be a bool"),
        ({"out": X}, TypeError, "out must be a vkconv.Tensor"),
    ],
)
def test_a_bad_argument_is_named_before_any_work(device, changes, error, message):
    vkconv.conv2d(X, W, stride=(1, 1))  # A good call in the cache must not excuse a bad one.
    before = device.stats().dispatches
    with pytest.raises(error, match=f"^conv2d: .*{message}"):
        vkconv.conv2d(**{"x": X, "weight": W} | changes)
    assert device.stats().dispatches == before


def test_bad_arguments_of_a_transposed_conv():
    with pytest.raises(ValueError, match="output_padding must be less than the stride"):
        vkconv.conv_transpose2d(X, W, stride=2, output_padding=2)
    with pytest.raises(ValueError, match="crops away all of the output"):
        vkconv.conv_transpose2d(X, W, padding=4)


@pytest.mark.parametrize("padding", [[1, 1], np.array([1, 1]), np.int8(1), ((1, 1), 1), "same"])
def test_padding_as_people_write_it(padding):
    assert_close(vkconv.conv2d(X, W, padding=padding), reference.conv(X, W, padding=1))


def test_x_may_have_no_batch():
    assert np.array_equal(vkconv.conv2d(X[0], W), vkconv.conv2d(X, W).numpy()[0])


@pytest.mark.parametrize("algorithm", ["gemm", "register"])
def test_with_packed_weights_only_the_output_is_allocated(device, debug_log, algorithm):
    x, w = vkconv.asarray(X), vkconv.pack(W)
    vkconv.conv2d(x, w, algorithm=algorithm)
    before = device.stats()
    device.reset_peak()
    y = vkconv.conv2d(x, w, algorithm=algorithm)
    assert device.stats().peak_bytes - before.bytes_in_use == y.numpy().nbytes
    assert device.stats().dispatches == before.dispatches + 1
    assert debug_log.text.count("packed the weights") == 1


def test_disabling_repack_keeps_no_layout(open_device):
    device = open_device(disable=["repack"])
    w = vkconv.pack(W)
    assert_conv(X, w)
    assert device.stats().bytes_in_use == W.nbytes  # The plain weights alone.


def test_a_plain_weight_is_never_stale_and_a_packed_one_is_a_snapshot(device):
    array, tensor = W.copy(), vkconv.asarray(W)
    snapshots = [vkconv.pack(array), vkconv.pack(tensor)]
    early = [vkconv.conv2d(X, w) for w in (array, tensor)]
    array *= 2
    vkconv.conv2d(W, 2 * np.eye(4)[:, :, None, None], out=tensor)
    for y in early + [vkconv.conv2d(X, w) for w in snapshots]:
        assert_close(y, reference.conv(X, W))
    for w in (array, tensor):
        assert_close(vkconv.conv2d(X, w), reference.conv(X, 2 * W))


def test_weights_pickle_as_plain_values():
    assert np.array_equal(pickle.loads(pickle.dumps(vkconv.pack(W))), W)


@pytest.mark.parametrize("shared", ["x", "residual"])
def test_out_may_be_an_input(device, shared):
    tensors = {"x": vkconv.asarray(X), "residual": vkconv.asarray(-X)}
    out = tensors[shared].reshape(X.shape)
    assert vkconv.conv2d(weight=W, padding=1, out=out, **tensors) is out
    assert_close(out, reference.conv(X, W, padding=1, residual=-X))


def test_out_must_fit():
    with pytest.raises(ValueError, match="out must have the result's shape"):
        vkconv.conv2d(X, W, out=vkconv.asarray(X))
    with pytest.raises(TypeError, match="out must have the result's type"):
        vkconv.conv2d(X, W, padding=1, out=vkconv.asarray(X, np.float16))


def test_tensors_of_two_devices_are_refused(open_device):
    x, w = (vkconv.asarray(a, device=open_device()) for a in (X, W))
    with pytest.raises(ValueError, match=r"on two devices.*asarray"):
        vkconv.conv2d(x, w)
    assert_conv(x, vkconv.asarray(w, device=x.device))
