"""The ops of `nn.SyncBatchNorm`, which PyTorch has only for CUDA.

The statistics are vectors over the channels, in float32 at least. A `scale` is the reciprocal of a
standard deviation.
"""

import torch
from torch import Tensor

from vkconv.torch.device.composites import kernel
from vkconv.torch.device.state import State

aten = torch.ops.aten


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along(x: Tensor, vector: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (x.dim() - 2))


def _weighted(scale: Tensor, weight: Tensor | None) -> Tensor:
    return scale if weight is None else scale * weight


@kernel(aten.batch_norm_stats.default)
def own_statistics(state: State, x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


@kernel(aten.batch_norm_gather_stats_with_counts.default)
def joint_statistics(
    state: State,
    x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`means` and `scales` have a row for each process."""
    count = _wide(counts).sum()
    shares = _wide(counts)[:, None] / count
    mean = (shares * means).sum(0)
    with_eps = (shares * (scales.square().reciprocal() + (means - mean).square())).sum(0)
    unbiased = (with_eps - eps) * count / (count - 1)
    for running, new in ((running_mean, mean), (running_variance, unbiased)):
        if running is not None:
            running.copy_(_wide(running) * (1 - momentum) + new * momentum)
    return mean, with_eps.rsqrt()


@kernel(aten.batch_norm_elemt.default)
def normalized(
    state: State,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    scale: Tensor,
    eps: float,
) -> Tensor:
    y = (x - _along(x, mean)) * _along(x, _weighted(scale, weight))
    return (y if bias is None else y + _along(x, bias)).to(x.dtype)


@kernel(aten.batch_norm_backward_reduce.default)
def own_sums(
    state: State,
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    *wanted: bool,
) -> tuple[Tensor, ...]:
    """The sums of dy and of dy (x - mean), and then the gradients of the weight and the bias."""
    plain, centered = (z.sum(_other_axes(x)) for z in (_wide(dy), dy * (x - _along(x, mean))))
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centered, (centered * scale).to(dtype), plain.to(dtype, copy=True)


@kernel(aten.batch_norm_backward_elemt.default)
def input_gradient(
    state: State,
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centered: Tensor,
    counts: Tensor,
) -> Tensor:
    """Those sums are now over all processes."""
    count = counts.sum()
    shift, slope = _along(x, plain / count), _along(x, centered * scale.square() / count)
    dx = (dy - shift - (x - _along(x, mean)) * slope) * _along(x, _weighted(scale, weight))
    return dx.to(x.dtype)
