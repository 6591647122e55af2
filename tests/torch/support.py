import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import vkconv


def compiled(model, dynamic=None, **options):
    """All of it runs on the device, unless `strict` is turned off."""
    options = {"strict": True} | options
    return torch.compile(model, backend="vkconv", options=options, dynamic=dynamic, fullgraph=True)


def tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def cloned(tree):
    return tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), tree
    )


def error(found, expected):
    """The largest difference, as a share of the largest value."""
    found, expected = found.detach().double(), expected.detach().double()
    return float((found - expected).abs().max() / expected.abs().max().clamp_min(1e-30))


def assert_same(found, expected, tolerance=1e-4):
    """In type, shape and values. The tolerance is a share of each tensor's largest finite value."""
    for own, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor) and theirs.is_complex():
            assert_same(*[torch.view_as_real(z.resolve_conj()) for z in (own, theirs)], tolerance)
        elif isinstance(theirs, torch.Tensor) and theirs.is_floating_point() and theirs.numel():
            peak = float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
            atol = tolerance * max(peak, 0.01)
            torch.testing.assert_close(own, theirs, rtol=0, atol=atol, equal_nan=True)
        else:
            torch.testing.assert_close(own, theirs, equal_nan=True)


def both_passes(function, *args, **kwargs):
    """The results, the gradients of a seeded sum of them, and the state that is left."""
    args, kwargs = cloned((args, kwargs))
    results = function(*args, **kwargs)
    state = function.state_dict(keep_vars=True).values() if isinstance(function, nn.Module) else ()
    sources = [each for each in (*tensors((args, kwargs)), *state) if each.requires_grad]
    outputs = [each for each in tensors(results) if each.requires_grad]
    seeded = torch.Generator().manual_seed(1)

    def seeded_like(y):
        dtype = y.dtype if y.is_complex() else None
        return torch.randn(y.shape, generator=seeded, dtype=dtype).to(y.device, y.dtype)

    dys = [*map(seeded_like, outputs)]
    gradients = outputs and torch.autograd.grad(outputs, sources, dys, materialize_grads=True)
    return results, gradients, [each for each in state if not each.requires_grad]


def assert_as_eager(function, *args, tolerance=1e-4, **options):
    expected = both_passes(copy.deepcopy(function), *args)
    assert_same(both_passes(compiled(function, **options), *args), expected, tolerance)


def dispatches(function):
    """Of a second call, until its result has been read."""
    function().cpu()
    before = vkconv.device().stats().dispatches
    function().cpu()
    return vkconv.device().stats().dispatches - before


def small_net():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )
