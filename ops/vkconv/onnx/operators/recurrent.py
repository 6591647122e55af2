"""`RNN`, `GRU` and `LSTM`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.functional.recurrent import RecurrentWeights, batch_first_layer, by_direction, layer
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import Recurrence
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
    "affine": ("muladd", 1.0, 0.0),
    "elu": ("elu", 1.0),
    "softplus": ("softplus",),
    "softsign": ("softsign",),
    "thresholdedrelu": ("thresholded_relu", 1.0),
    "scaledtanh": ("scaled_tanh", 1.0, 1.0),
}


@dataclass(frozen=True)
class CellOptions:
    """The attributes of the recurrent operators."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float = math.inf
    direction: str = "forward"
    hidden_size: int = 0
    input_forget: int = 0
    layout: int = 0
    linear_before_reset: int = 0

    def run(
        self,
        name: str,
        x: Tensor,
        weights: RecurrentWeights,
        initial: Sequence[Tensor | None],
        lengths: Tensor | None,
        rounds_state: bool = False,
    ) -> tuple[Tensor, ...]:
        cell = "gru_after_reset" if name == "GRU" and not self.linear_before_reset else name.lower()
        names, count = self.activations or _USUAL[name], len(_USUAL[name])
        functions = _activations(names, self.activation_alpha, self.activation_beta)
        backward = DIRECTIONS[self.direction]
        op = Recurrence(cell, backward, functions[:count], self.clip, rounds_state)
        ops = by_direction(op, functions[count:])
        weights = weights.coupled(ops) if self.input_forget else weights
        results = (batch_first_layer if self.layout else layer)(ops, x, weights, initial, lengths)
        return tuple(as_type(each, x.dtype) for each in results)


def _layer(name: str) -> Callable[..., tuple[Tensor, ...]]:
    def handler(
        X: Tensor,
        W: Tensor,
        R: Tensor,
        B: Tensor | None = None,
        sequence_lens: Tensor | None = None,
        initial_h: Tensor | None = None,
        initial_c: Tensor | None = None,
        P: Tensor | None = None,
        *,
        cell: CellOptions,
    ) -> tuple[Tensor, ...]:
        initial = [initial_h, initial_c] if name == "LSTM" else [initial_h]
        return cell.run(name, X, RecurrentWeights(W, R, B, P), initial, sequence_lens)

    return handler


CHOICES = {"direction": DIRECTIONS}
operator("LSTM", choices=CHOICES, outputs=3)(_layer("LSTM"))
for _name in ("RNN", "GRU"):
    operator(_name, choices=CHOICES, outputs=2)(_layer(_name))


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> tuple[Activation, ...]:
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
