import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from tests.torch.support import assert_same, both_passes

LONG = [pytest.mark.slow, pytest.mark.thorough]


def long(*values):
    return [pytest.param(value, marks=LONG) for value in values]


def moved(tree, device):
    def move(x):
        return x.detach().to(device).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, move, tree)


def assert_as_on_the_cpu(function, *args, tolerance=1e-4, **kwargs):
    """In both passes."""
    own = copy.deepcopy(function).to("vk") if isinstance(function, nn.Module) else function
    found = both_passes(own, *moved(args, "vk"), **moved(kwargs, "vk"))
    assert_same(moved(found, "cpu"), both_passes(function, *args, **kwargs), tolerance)
