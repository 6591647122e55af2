"""The fused cells that PyTorch calls for each step of an LSTM or a GRU on a device, written out.

The last result of a cell is the workspace, which only its gradient reads.
"""

# ruff: noqa: SLF001 (ATen's names)

import torch
from torch import Tensor

aten = torch.ops.aten


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    of_x: Tensor,
    of_h: Tensor,
    c: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    sums = _biased(of_x, x_bias) + _biased(of_h, h_bias)
    admit, keep, new, show = _lstm_gates(sums)
    c = keep * c + admit * new
    return show * c.tanh(), c, sums


def _lstm_gates(sums: Tensor) -> tuple[Tensor, ...]:
    admit, keep, new, show = sums.chunk(4, 1)
    return admit.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()


def _lstm_backward(
    dh: Tensor | None, dc: Tensor | None, old: Tensor, c: Tensor, sums: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    admit, keep, new, show = _lstm_gates(sums)
    dh, shown = torch.zeros_like(c) if dh is None else dh, c.tanh()
    dc = _biased(aten.tanh_backward(dh * show, shown), dc)
    gates = [
        aten.sigmoid_backward(dc * new, admit),
        aten.sigmoid_backward(dc * old, keep),
        aten.tanh_backward(dc * admit, new),
        aten.sigmoid_backward(dh * shown, show),
    ]
    dsums = torch.cat(gates, 1)
    return dsums, dc * keep, dsums.sum(0) if has_bias else None


def _gru(
    of_x: Tensor,
    of_h: Tensor,
    h: Tensor,
    x_bias: Tensor | None = None,
    h_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    x_reset, x_keep, x_new = _biased(of_x, x_bias).chunk(3, 1)
    h_reset, h_keep, h_new = _biased(of_h, h_bias).chunk(3, 1)
    reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return new + keep * (h - new), torch.cat([reset, keep, new, h, h_new], 1)


def _gru_backward(dh: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, h, h_new = workspace.chunk(5, 1)
    dnew = aten.tanh_backward(dh * (1 - keep), new)
    shared = aten.sigmoid_backward(dnew * h_new, reset), aten.sigmoid_backward(dh * (h - new), keep)
    gates = [torch.cat([*shared, last], 1) for last in (dnew, dnew * reset)]
    return *gates, dh * keep, *[each.sum(0) if has_bias else None for each in gates]


DECOMPOSITIONS = {
    aten._thnn_fused_lstm_cell.default: _lstm,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_backward,
    aten._thnn_fused_gru_cell.default: _gru,
    aten._thnn_fused_gru_cell_backward.default: _gru_backward,
}
