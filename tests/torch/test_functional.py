"""The public ops on pictures, beside their namesakes in `torch.nn.functional`."""

import numpy as np
import pytest
import torch
from torch.nn import functional as f

import vkconv
from tests.support.values import normal
from tests.torch.support import assert_as_eager

X = normal(2, 4, 9, 12)


def assert_same(name, *args, **options):
    theirs = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in args]
    expected, op = getattr(f, name)(*theirs, **options), getattr(vkconv, name)
    for ours in op(*args, **options), vkconv.compile(op)(*args, **options):
        pairs = zip(ours, expected, strict=True) if isinstance(ours, tuple) else [(ours, expected)]
        for own, wanted in pairs:
            np.testing.assert_allclose(own.numpy(), wanted.numpy(), 0, 3e-5, strict=True)


@pytest.mark.parametrize(
    "how",
    [
        {"size": (4, 17)},
        {"size": (9, 1)},
        {"scale_factor": (0.4, 1.7)},
        {"scale_factor": (1.05, 0.6)},
        {"scale_factor": (0.4, 1.7), "recompute_scale_factor": True},
    ],
    ids=str,
)
def test_interpolate(how):
    assert_same("interpolate", X, mode="area", **how)
    for mode in "bilinear", "bicubic":
        for aligned, antialias in np.ndindex(2, 2):
            options = {"align_corners": bool(aligned), "antialias": bool(antialias)}
            assert_same("interpolate", X, mode=mode, **how, **options)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, aligned):
    for padding in "zeros", "border", "reflection":
        assert_same("grid_sample", X, normal(2, 5, 6, 2), mode, padding, aligned)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 5, 4), (2, 1, 1, 4), (2, 1, 3, 2, 4)])
def test_affine_grid(size, aligned):
    assert_same("affine_grid", normal(2, len(size) - 2, len(size) - 1), size, aligned)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pools_with_indices_and_back(rank):
    x = normal(2, 3, *[7, 6, 5][:rank])
    assert_same(f"max_pool{rank}d_with_indices", x.round(), 3, 2, 1, 1, True)
    y, places = getattr(f, f"max_pool{rank}d_with_indices")(torch.from_numpy(x), 2)
    assert_same(f"max_unpool{rank}d", y.numpy(), places.numpy(), 2, output_size=x.shape)


def test_patches():
    window = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": (1, 0), "stride": (2, 3)}
    assert_same("unfold", X, **window)
    assert_same("unfold", X[0], 2)
    assert_same("fold", normal(2, 12, 20), (9, 12), **window)
    assert_same("pixel_unshuffle", X, 3)
    assert_same("one_hot", np.array([[0, 3], [2, 2]]), 4)


def test_the_backend_resizes_integers_and_antialiases_with_aligned_corners():
    def resized(x, picture):
        smooth = f.interpolate(x, (4, 5), mode="bicubic", align_corners=True, antialias=True)
        return smooth, f.interpolate(picture, scale_factor=1.5)

    assert_as_eager(resized, torch.tensor(X, requires_grad=True), torch.tensor(X * 20).abs().byte())
