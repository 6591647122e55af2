"""How often a training step passes over its activations."""

import copy
import math
from collections import Counter

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from tests.torch.support import assert_as_eager, assert_same, compiled, error
from vkconv.compiler.placement import Placement
from vkconv.ir.movement import Movement

X = (4, 8, 6, 6)


def layer(size, *activation, **options):
    conv, norm = nn.Conv2d(8, 8, size, padding=size // 2, bias=False), nn.BatchNorm2d(8, **options)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return nn.Sequential(conv, norm, *activation)


class Block(nn.Module):
    def __init__(self, shortcut):
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(layer(3, nn.ReLU()), layer(1)), shortcut

    def forward(self, x):
        return torch.relu(self.layers(x) + self.shortcut(x))


def residual_net():
    blocks = Block(layer(1)), Block(nn.Identity())
    return nn.Sequential(layer(3, nn.ReLU()), *blocks, nn.Conv2d(8, 2, 1, bias=False))


@pytest.fixture
def plans(monkeypatch):
    """The placement of each pass that is planned."""
    found, original = [], Placement.described
    monkeypatch.setattr(Placement, "described", lambda self: found.append(self) or original(self))
    return found


def is_activation(value):
    return math.prod(value.shape) == math.prod(X)


def kinds(plan):
    """Its steps, but for copies of its results."""
    return Counter(type(n.op).__name__ for n in plan.nodes if not isinstance(n.op, Movement))


def passes(plan):
    values = [v for node in plan.nodes for v in (*node.inputs.values(), *node.outputs.values())]
    return sum(map(is_activation, values))


def test_a_residual_network_takes_two_passes_for_each_norm_each_way(plans):
    assert_as_eager(residual_net(), torch.randn(X, requires_grad=True))
    forward, backward = plans
    assert kinds(forward) == {"Conv": 7, "Moments": 6, "Elementwise": 5}
    assert kinds(backward) == {"Conv": 7, "WeightGradient": 7, "Sums": 6, "Elementwise": 5}
    assert (passes(forward), passes(backward)) == (31, 60)


@pytest.mark.parametrize("activation", [nn.SiLU, nn.ReLU6, nn.ReLU])
@pytest.mark.parametrize("affine", [True, False])
def test_a_norms_result_is_not_saved(plans, activation, affine):
    model = nn.Sequential(layer(1, activation(), affine=affine), nn.Conv2d(8, 8, 1))
    assert_as_eager(model, torch.randn(X), dynamic=affine)
    assert sum(map(is_activation, plans[0].results)) == 3


def test_the_mask_that_is_computed_again_is_that_of_the_forward_pass():
    """The bias puts each channel's first sample within a rounding error of the ReLU's corner."""
    x, norm = torch.randn(3, 500), nn.BatchNorm1d(500)
    with torch.no_grad():
        norm.weight.normal_()
        norm.bias.copy_(-norm(x)[0])
    y = compiled(nn.Sequential(norm, nn.ReLU()))(x)
    y.sum().backward()
    assert 50 < (y[0] > 0).sum() < 450
    assert torch.equal(norm.bias.grad, (y > 0).sum(0).float())


def test_a_bias_may_change_between_the_passes():
    model, x, found = layer(1, nn.ReLU()), torch.randn(X), []
    for each in (compiled(copy.deepcopy(model)), model):
        y = each(x)
        with torch.no_grad():
            [*each.parameters()][-1].neg_()
        each(x)
        found.append(torch.autograd.grad(y.square().sum(), each.parameters()))
    assert_same(*found)


def test_a_large_mean_costs_no_more_accuracy_than_in_eager_pytorch():
    norm, x = nn.BatchNorm2d(8), (torch.randn(16, 8, 20, 20) + 1000).requires_grad_()
    dy = torch.randn(x.shape)

    def results(model, dtype):
        y = model(x.to(dtype))
        gradients = torch.autograd.grad(y, [x, *model.parameters()], dy.to(dtype))
        return y, *gradients, model.running_mean, model.running_var

    ours, eager = (results(f(copy.deepcopy(norm)), x.dtype) for f in (compiled, lambda own: own))
    for own, theirs, exact in zip(ours, eager, results(norm.double(), torch.float64), strict=True):
        assert error(own, exact) < 2 * error(theirs, exact) + 3e-7


def test_autocast_adds_no_step_but_the_cast_of_the_input(plans):
    model, x = nn.Sequential(residual_net(), nn.Linear(6, 6)), torch.randn(X)
    for enabled in (False, True):
        with torch.autocast("cpu", torch.float16, enabled):
            compiled(model)(x).float().sum().backward()
    forward, backward, cast_forward, cast_backward = map(kinds, plans)
    assert (cast_forward, cast_backward) == (forward + Counter(Elementwise=1), backward)


def test_a_weight_may_change_between_the_passes_under_autocast():
    model, x, found = nn.Linear(6, 6), torch.randn(X, requires_grad=True), []
    for each in (compiled(copy.deepcopy(model)), model):
        with torch.autocast("cpu", torch.bfloat16):
            y = each(x)
        with torch.no_grad():
            each.weight.neg_()
        found.append(torch.autograd.grad(y.sum(), x))
    assert_same(*found, 1e-2)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.LayerNorm(X[1:])])
def test_the_statistics_of_float16_are_saved_in_float32(norm):
    """In float16 the mean would be off by up to a quarter of the deviation."""
    x, dy, found = (torch.randn(X) + 600).half(), torch.randn(X).half(), []
    for each, dtype in ((compiled(norm), x.dtype), (copy.deepcopy(norm).double(), torch.float64)):
        found.append(torch.autograd.grad(each(x.to(dtype)), each.weight, dy.to(dtype))[0])
    assert error(*found) < 1e-4


@pytest.mark.parametrize(
    ("norm", "reductions", "count"), [(nn.LayerNorm(6), 2, 8), (nn.GroupNorm(2, 8), 4, 5)]
)
def test_the_other_norms_gradients_take_one_pass_of_two_sums(plans, norm, reductions, count):
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    assert_as_eager(norm, torch.randn(X, requires_grad=True))
    assert kinds(plans[1]) == {"Sums": 1, "Elementwise": 1, "Reduce": reductions}
    assert passes(plans[1]) == count


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def test_a_checkpoint_saves_nothing_for_a_norm_within_it(plans):
    model = Checkpointed(layer(1, nn.ReLU(), track_running_stats=False), nn.Conv2d(8, 8, 1))
    assert_as_eager(model, torch.randn(X))
    assert sum(map(is_activation, plans[0].results)) == 1


@pytest.mark.filterwarnings("ignore:.*forward-mode")
def test_pytorch_can_run_a_backward_pass_that_computes_a_norm_again():
    model, x, found = layer(1, nn.ReLU()), torch.randn(X, requires_grad=True), []
    for each in (compiled(copy.deepcopy(model), strict=False), model):
        y = each(x)
        with forward_ad.dual_level():
            (dx,) = torch.autograd.grad(y, x, forward_ad.make_dual(x.detach(), x.detach().cos()))
            found.append(forward_ad.unpack_dual(dx))
    assert_same(*found)
