"""Recurrent layers: one matrix product for all times, and then a `Recurrence`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vkconv.compiler import guards
from vkconv.compiler.apply import apply
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import where
from vkconv.functional.known import filled, iota
from vkconv.functional.matmul import linear
from vkconv.functional.operands import as_type
from vkconv.functional.quantized import dequantized, dynamically_quantized
from vkconv.functional.shape import concat, stack
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import GATES, Recurrence
from vkrt import UnsupportedError


class RecurrentWeights(NamedTuple):
    """In ONNX's layouts, with the direction first."""

    w: Tensor
    r: Tensor
    biases: Tensor | None
    peepholes: Tensor | None

    def coupled(self, ops: Sequence[Recurrence]) -> "RecurrentWeights":
        """For an LSTM whose forget gate is 1 less its input gate: sigmoid(−z) is 1 − sigmoid(z)."""
        if any(op.activations[0].name != "sigmoid" for op in ops):
            raise UnsupportedError("input_forget needs gates that are sigmoids")

        def tied(x: Tensor, groups: int = 1, gates: int = 4) -> Tensor:
            apart = x.reshape(len(x) * groups, gates, -1)
            return concat([apart[:, :2], -apart[:, :1], apart[:, 3:]], 1).reshape(x.shape)

        biases = None if self.biases is None else tied(self.biases, groups=2)
        peepholes = None if self.peepholes is None else tied(self.peepholes, gates=3)
        return RecurrentWeights(tied(self.w), tied(self.r), biases, peepholes)


def dequantized_gates(w: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Weights in the usual layout, from bytes that are stored transposed.

    Each direction has one scale and one zero point, or one for each of its gates' units.
    """
    return dequantized(w, scale.reshape(len(w), 1, -1), zero.reshape(len(w), 1, -1)).mT


def rounded_to_bytes(x: Tensor, lengths: Tensor | None) -> Tensor:
    """A layer's input in 256 steps, which span its values up to the longest sequence's end."""
    if not x.size:
        return x
    if lengths is not None:
        x = where(lengths.max() > iota(len(x), 2), x, 0)
    return dequantized(*dynamically_quantized(x))


def by_direction(op: Recurrence, backward: tuple[Activation, ...]) -> list[Recurrence]:
    """The ops of a layer whose second direction may have activations of its own."""
    if len(op.backward) == 1 or backward in ((), op.activations):
        return [op]
    return [replace(op, backward=(False,)), replace(op, backward=(True,), activations=backward)]


def layer(
    ops: Sequence[Recurrence],
    x: Tensor,
    weights: RecurrentWeights,
    initial: Sequence[Tensor | None],
    lengths: Tensor | None,
) -> list[Tensor]:
    """For x (times, batch, features): h at each time, and then each part of the last state.

    `ops` has one op for all directions, or one for each.
    """
    if len(ops) == 1:
        return _results(ops[0], _operands(ops[0], x, weights, initial), lengths)
    results = []
    for at, op in enumerate(ops):
        w, r, biases, peepholes, *states = (
            None if each is None else each[at : at + 1] for each in (*weights, *initial)
        )
        assert w is not None
        assert r is not None
        results.append(layer([op], x, RecurrentWeights(w, r, biases, peepholes), states, lengths))
    y, *finals = zip(*results, strict=True)
    return [concat(y, 1), *map(concat, finals)]


def batch_first_layer(
    ops: Sequence[Recurrence],
    x: Tensor,
    weights: RecurrentWeights,
    initial: Sequence[Tensor | None],
    lengths: Tensor | None,
) -> list[Tensor]:
    """`layer`, with the batch as the first axis of x, of the states and of the results."""
    states = [None if state is None else state.swapaxes(0, 1) for state in initial]
    y, *finals = layer(ops, x.swapaxes(0, 1), weights, states, lengths)
    return [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in finals)]


def _operands(
    op: Recurrence, x: Tensor, weights: RecurrentWeights, initial: Sequence[Tensor | None]
) -> dict[str, Tensor]:
    w, r, b, peepholes = weights
    (times, batch, features), units = x.shape, r.shape[-1]
    directions, gates, given = len(op.backward), GATES[op.cell], {}
    if b is not None:
        halves = as_type(b, FLOAT32).reshape(directions, 2, gates, units)
        first, second = halves[:, 0], halves[:, 1]
        if op.cell == "gru":  # The last gate's second bias is reset with its product.
            given["extra"] = second
            second = concat([second[:, :2], filled((directions, 1, units), 0, FLOAT32)], 1)
        b = (first + second).reshape(directions * gates * units)
    if peepholes is not None:
        given["extra"] = peepholes.reshape(directions, 3, units)
    sums = linear(as_type(x, FLOAT32), w.reshape(directions * gates * units, features), b)
    zeros = filled((directions, batch, units), 0, x.dtype)
    return given | {
        "x": sums.reshape(times, batch, directions, gates, units),
        "r": r.reshape(directions, gates, units, units),
        "initial": stack([zeros if state is None else state for state in initial], 2),
    }


def _results(op: Recurrence, given: dict[str, Tensor], lengths: Tensor | None) -> list[Tensor]:
    times = len(given["x"])
    if lengths is not None:
        guards.check_range(lengths, "a length", 0, times)
        given = given | {"lengths": lengths}
    states = apply(op.cell.partition("_")[0], op, given)
    in_time = [states[:: -1 if back else 1, at, :, 0] for at, back in enumerate(op.backward)]
    y, last = stack(in_time, 1), states[-1] if times else given["initial"]
    if lengths is not None:
        y = where(lengths[:, None] > iota(times, 3), y, 0)
        last = where(lengths[:, None, None] > 0, last, 0)
    return [y, *(last[:, :, part] for part in range(last.shape[2]))]
