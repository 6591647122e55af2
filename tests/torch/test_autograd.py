"""What autograd may do with a compiled graph, and what it must refuse."""

import contextlib
import copy

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian

import vkconv
from tests.torch.support import assert_same, compiled, small_net


def test_a_graph_is_retained_at_any_size_and_at_any_time():
    model = small_net()
    ours = compiled(copy.deepcopy(model))
    for batch in (2, 3, 4):
        x = torch.randn(batch, 3, 8, 8, requires_grad=True)
        (expected,) = torch.autograd.grad(model(x).square().sum(), x)
        ours(x).square().sum().backward()
        loss = ours(x).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        assert_same(x.grad, 3 * expected)


def two_results(x):
    return (x.sin() @ x.T).tanh(), x.exp().sum(0)


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x: jacobian(f, x, vectorize=True),
        lambda f, x: jacobian(lambda x: f(x)[1], x, vectorize=True),
        lambda f, x: torch.autograd.grad(f(x)[1], x, torch.eye(3), is_grads_batched=True),
    ],
)
def test_a_batch_of_gradients(use):
    x = torch.randn(2, 3, requires_grad=True)
    assert_same(use(compiled(two_results), x), use(two_results, x))


@pytest.mark.parametrize(
    "transform",
    [func.vmap, func.jacrev, func.jacfwd, lambda f: func.hessian(lambda x: f(x).sum())],
)
def test_a_transform_inside_the_compiled_function(transform):
    function, x = transform(lambda x: (x.sin() * x).sum(-1).tanh()), torch.randn(2, 3)
    assert_same(compiled(function)(x), function(x))


@pytest.mark.filterwarnings("ignore:.*forward-mode")
def test_the_tangents_of_inputs_are_kept():
    """From release 2.14 on, Dynamo itself leaves such a call uncompiled."""
    x, found = torch.randn(2, 3), []
    for function in (torch.compile(two_results, backend="vkconv"), two_results):
        with forward_ad.dual_level():
            found.append([*map(forward_ad.unpack_dual, function(forward_ad.make_dual(x, x + 1)))])
    assert_same(*found)


def test_the_tangents_of_gradients_are_kept():
    def tangents(function):
        y = function(x)[1]
        with forward_ad.dual_level():
            (dx,) = torch.autograd.grad(
                y, x, forward_ad.make_dual(torch.ones(3), torch.arange(3.0))
            )
            return forward_ad.unpack_dual(dx)

    x = torch.randn(2, 3, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="forward-mode"):
        assert_same(tangents(compiled(two_results, strict=False)), tangents(two_results))
    with pytest.raises(vkconv.UnsupportedError, match="strict, and lacks forward-mode"):
        tangents(compiled(two_results))


@pytest.mark.parametrize("function", [lambda x: (x.sin() * x).sum(), lambda x: (2 * x).exp().sum()])
def test_a_second_derivative_is_an_error_and_not_zero(function):
    with pytest.raises(RuntimeError, match="double backward"):
        hessian(compiled(function), torch.ones(2))


def test_compiled_autograd():
    model, x = small_net(), torch.randn(2, 3, 8, 8, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x).square().sum(), x)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: model(x).square().sum().backward(), backend="vkconv")()
    assert_same(x.grad, expected)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(2, 2, 3), nn.Linear(2, 3)

    def forward(self, image, offset):
        y = self.linear(self.conv(image[1:]) * (offset + 1).sin())
        return y.sigmoid(), y + 1


def gradient_after_changing(name, wrap, hooks=contextlib.nullcontext):
    torch.manual_seed(0)
    model, x = Layers(), torch.randn(3, 2, 4, 4, requires_grad=True)
    function = wrap(model)
    function(x * 1, x[0, 0, 0, :2] * 1)
    with hooks():
        image, offset = x * 1, x[0, 0, 0, :2] * 1
        sigmoid, other = function(image, offset)
        loss = (sigmoid + other).sum()
        tensors = {"image": image, "offset": offset, "sigmoid": sigmoid, "other": other}
        with torch.no_grad():
            (tensors | dict(model.named_parameters()))[name][0].mul_(2)
        return torch.autograd.grad(loss, x)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["conv.weight", "linear.weight", "image", "sigmoid"])
def test_changing_a_tensor_that_eager_saves_is_an_error(name, dynamic):
    for wrap in (lambda model: model, lambda model: compiled(model, dynamic)):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient_after_changing(name, wrap)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["conv.bias", "linear.bias", "offset", "other"])
def test_changing_any_other_tensor_is_none(name, dynamic):
    found = gradient_after_changing(name, lambda model: compiled(model, dynamic))
    assert_same(found, gradient_after_changing(name, lambda model: model))


def test_a_hook_that_copies_allows_the_change():
    def hooks():
        return torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x)

    found = gradient_after_changing("image", compiled, hooks)
    assert_same(found, gradient_after_changing("offset", lambda model: model))
