"""A recurrent layer that needs no gradient, as one kernel."""

from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional import recurrent
from vkconv.functional.shape import concat, stack
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import Recurrence
from vkconv.torch.registry import handles

_CELLS = {
    "lstm": ("sigmoid tanh tanh", (0, 3, 1, 2)),
    "gru": ("sigmoid tanh", (1, 0, 2)),
    "rnn_tanh": ("tanh", (0,)),
    "rnn_relu": ("relu", (0,)),
}
"""Each one's activations, and where PyTorch has each of our gates."""


@handles("vkconv.recurrent_layer")
def recurrent_layer(
    x: Tensor,
    initial: Sequence[Tensor],
    parameters: Sequence[Tensor],
    lengths: Tensor | None,
    cell: str,
) -> list[Tensor]:
    (names, order), directions = _CELLS[cell], len(initial[0])

    def in_our_order(own: Tensor) -> Tensor:
        gates = own.reshape(len(order), -1, *own.shape[1:])
        return concat([gates[at] for at in order])

    count = len(parameters) // directions
    w, r, *biases = (stack([*map(in_our_order, parameters[at::count])]) for at in range(count))
    weights = recurrent.RecurrentWeights(w, r, concat(biases, 1) if biases else None, None)
    activations = tuple(map(Activation, names.split()))
    op = Recurrence(cell.partition("_")[0], (False, True)[:directions], activations)
    y, *finals = recurrent.layer([op], x, weights, initial, lengths)
    return [y.swapaxes(1, 2).reshape(*x.shape[:2], -1), *finals]
