"""The norms. Statistics are float32, and those that nothing reads are never computed."""

from collections.abc import Sequence

from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional import norm_gradients, norms, training_norms
from vkconv.functional.known import filled
from vkconv.torch.registry import handles

Affine = Tensor | None
"""A weight or a bias."""


@handles("native_layer_norm")
def layer_norm(
    x: Tensor, row: Sequence[int], weight: Affine, bias: Affine, eps: float
) -> list[Tensor]:
    axes = tuple(range(x.ndim - len(row), x.ndim))
    return [norms.layer_norm(x, row, weight, bias, eps), *norms.statistics(x, axes, eps)]


@handles("native_layer_norm_backward")
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    row: Sequence[int],
    mean: Tensor,
    inverse: Tensor,
    weight: Affine,
    bias: Affine,
    wanted: Sequence[bool],
) -> tuple[Tensor, ...]:
    axes = tuple(range(x.ndim - len(row), x.ndim))
    return norm_gradients.of_layer_norm(dy, x, axes, weight, mean, inverse)


@handles("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Affine,
    bias: Affine,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> list[Tensor]:
    rows = x.reshape(batch, groups, channels // groups, pixels)
    statistics = [each.reshape(batch, groups) for each in norms.statistics(rows, (2, 3), eps)]
    return [norms.group_norm(x, groups, weight, bias, eps), *statistics]


@handles("native_group_norm_backward")
def group_norm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Affine,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor, ...]:
    return norm_gradients.of_group_norm(dy, x, groups, weight, mean, inverse)


@handles("_native_batch_norm_legit_no_training")
def stored_batch_norm(
    x: Tensor, weight: Affine, bias: Affine, mean: Tensor, var: Tensor, momentum: float, eps: float
) -> list[Tensor]:
    nothing = filled((0,), 0, FLOAT32)
    return [norms.batch_norm(x, mean, var, weight, bias, eps=eps), nothing, nothing]


@handles("_native_batch_norm_legit.no_stats")
def batch_norm(
    x: Tensor, weight: Affine, bias: Affine, training: bool, momentum: float, eps: float
) -> list[Tensor]:
    return training_norms.batch_norm(x, weight, bias, eps)


@handles("_native_batch_norm_legit_functional")
def tracked_batch_norm(
    x: Tensor,
    weight: Affine,
    bias: Affine,
    old_mean: Tensor,
    old_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    if not training:
        return [*stored_batch_norm(x, weight, bias, old_mean, old_var, 0, eps), old_mean, old_var]
    return training_norms.batch_norm(x, weight, bias, eps, (old_mean, old_var), momentum)


handles("vkconv.normalized")(training_norms.normalized)


@handles("native_batch_norm_backward")
def batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Affine,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    inverse: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Tensor, ...]:
    if not training:
        mean, inverse = running_mean, norms.inverse_deviation(running_var, eps)
    return training_norms.batch_norm_gradients(dy, x, weight, mean, inverse, training)
