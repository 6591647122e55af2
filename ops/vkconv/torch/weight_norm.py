"""Weight normalization, w = g · v / ‖v‖, written out. PyTorch has no decomposition of its gradient,
and that of the op itself is wrong for a v with one axis.
"""

import torch
from torch import Tensor


def _total(x: Tensor, kept_axis: int) -> Tensor:
    others = [axis for axis in range(x.dim()) if axis != kept_axis]
    return x.sum(others, keepdim=True) if others else x


def forward(v: Tensor, g: Tensor, axis: int = 0) -> tuple[Tensor, Tensor]:
    wide = v.to(torch.promote_types(v.dtype, torch.float32))
    norms = _total(wide.square(), axis).sqrt()
    return (v * (g / norms)).to(v.dtype), norms


def backward(dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    direction = v / norms
    dg = _total(dw * direction, axis)
    dv = g / norms * (dw - direction * dg)
    return dv.to(v.dtype), dg.to(g.dtype)


DECOMPOSITIONS = {
    torch.ops.aten._weight_norm_interface.default: forward,  # noqa: SLF001
    torch.ops.aten._weight_norm_interface_backward.default: backward,  # noqa: SLF001
}
