"""PyTorch's tensors in vkconv's own ops, and its autograd as the judge of our reference."""

import numpy as np
import pytest
import torch
from hypothesis import given

import vkconv
from tests.support.convolutions import convolutions
from tests.support.values import seeded
from tests.torch.support import assert_same
from vkconv.measure.gradient_checks import Gradients


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_an_op_takes_tensors_that_require_gradients(dtype):
    x = torch.randn(2, 3, 6, 8, dtype=dtype, requires_grad=True)
    layer = torch.nn.Conv2d(3, 4, 3, dtype=dtype)
    y = vkconv.conv2d(x.transpose(2, 3), layer.weight, layer.bias)
    assert_same(torch.from_dlpack(y), layer.float()(x.float().transpose(2, 3)).detach())


def test_a_tensor_can_still_be_resized():
    vkconv.relu(x := torch.ones(3))
    assert x.resize_(100).shape == (100,)


def test_a_compiled_function_sees_a_change_in_place():
    double, x = vkconv.compile(lambda x: x * 2), torch.ones(3, dtype=torch.bfloat16)
    assert double(x).numpy().tolist() == [2] * 3
    assert double(x.add_(1)).numpy().tolist() == [4] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.bool])
def test_dlpack_both_ways(dtype):
    x = torch.arange(12).reshape(3, 4).t().to(dtype)
    assert_same(torch.from_dlpack(vkconv.from_dlpack(x)), x, 0)


@seeded(60)
@given(convolutions())
def test_the_reference_gradients_are_autograds(check):
    own, options = Gradients(check), check.options
    leaves = [
        torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (own.x, own.w)
    ]
    (x, w), dy, pads = leaves, torch.tensor(own.dy).double(), np.ravel(options["padding"][::-1])
    if options["channels_last"]:
        x, dy = x.movedim(-1, 1), dy.movedim(-1, 1)
    # PyTorch pads both ends alike, so the padding is an op of its own.
    x = x if check.transposed else torch.constant_pad_nd(x, pads.tolist())
    none = [0] * (x.dim() - 2)
    geometry = options["stride"], none, options["dilation"], check.transposed
    y = torch.convolution(
        x, w, None, *geometry, options.get("output_padding", none), options["groups"]
    )
    y = torch.constant_pad_nd(y, (-pads).tolist()) if check.transposed else y
    for ours, theirs in zip(own.expected.values(), torch.autograd.grad(y, leaves, dy), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_compiled_function_follows_a_module(dtype):
    model, x = torch.nn.Sequential(torch.nn.Linear(2, 1, dtype=dtype)), np.ones((1, 2))
    function = vkconv.compile(lambda x: vkconv.linear(x, model[0].weight * 2))
    for value in (1, 2):
        torch.nn.init.constant_(model[0].weight, value)
        assert function(x).item() == 4 * value
