"""`RNN`, `GRU` and `LSTM`: one matrix product for all times, and then a `Recurrence`."""

import math
from collections.abc import Callable
from typing import Any

from vkconv.compiler import guards
from vkconv.compiler.apply import apply
from vkconv.core.dtypes import FLOAT32
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import where
from vkconv.functional.matmul import linear
from vkconv.functional.shape import concat, stack, transpose
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import GATES, Recurrence
from vkconv.onnx.operands import as_type, filled, iota
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS = {
    "relu": ("relu",),
    "tanh": ("tanh",),
    "sigmoid": ("sigmoid",),
    "leakyrelu": ("leaky_relu", 0.01),
    "hardsigmoid": ("hardsigmoid", 0.2, 0.5),
}


def _layer(name: str) -> Callable[..., tuple[Tensor, ...]]:
    def handler(
        X: Any,
        W: Any,
        R: Any,
        B: Any = None,
        sequence_lens: Any = None,
        initial_h: Any = None,
        initial_c: Any = None,
        P: Any = None,
        *,
        activation_alpha: Any = (),
        activation_beta: Any = (),
        activations: Any = None,
        clip: float = math.inf,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        cell = "gru_after_reset" if name == "GRU" and not linear_before_reset else name.lower()
        functions = _activations(activations or _USUAL[name], activation_alpha, activation_beta)
        own = functions[: len(_USUAL[name])]
        if functions not in (own, own * 2):
            raise UnsupportedError("both directions must have the same activations")
        op = Recurrence(cell, DIRECTIONS[direction], own, clip)
        initial = [initial_h, initial_c][: 1 + (name == "LSTM")]
        if layout:
            X, *initial = (x if x is None else transpose(x, (1, 0, 2)) for x in (X, *initial))
        y, *finals = _results(op, _operands(op, X, W, R, B, P, initial), sequence_lens)
        if layout:
            y, finals = transpose(y, (2, 0, 1, 3)), [transpose(x, (1, 0, 2)) for x in finals]
        return tuple(as_type(each, X.dtype) for each in (y, *finals))

    return handler


CHOICES = {"direction": DIRECTIONS, "input_forget": [0]}
lstm = operator("LSTM", choices=CHOICES, outputs=3)(_layer("LSTM"))
for _name in ("RNN", "GRU"):
    operator(_name, choices=CHOICES, outputs=2)(_layer(_name))


def _activations(names: list[str], alphas: Any, betas: Any) -> tuple[Activation, ...]:
    """Each takes the next alpha and the next beta, if it has any."""
    given, found = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(
                f"an activation must be one of {', '.join(_ACTIVATIONS)}; got {name}"
            )
        own, *defaults = _ACTIVATIONS[name.lower()]
        found.append(Activation(own, *map(next, given, defaults)))  # type: ignore[arg-type]
    return tuple(found)


def _operands(
    op: Recurrence, x: Any, w: Any, r: Any, b: Any, peepholes: Any, initial: list[Any]
) -> dict[str, Any]:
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
        "r": transpose(r.reshape(directions, gates, units, units), (0, 3, 1, 2)),
        "initial": stack([zeros if state is None else state for state in initial], 2),
    }


def _results(op: Recurrence, given: dict[str, Any], lengths: Any) -> list[Tensor]:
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
