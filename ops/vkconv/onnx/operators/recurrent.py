"""`RNN`, `GRU` and `LSTM`."""

import math
from collections.abc import Callable, Sequence

from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.functional.recurrent import RecurrentWeights, layer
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
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] | None = None,
        clip: float = math.inf,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        cell = "gru_after_reset" if name == "GRU" and not linear_before_reset else name.lower()
        functions = _activations(activations or _USUAL[name], activation_alpha, activation_beta)
        count, backward = len(_USUAL[name]), DIRECTIONS[direction]
        first, second = functions[:count], functions[count:]
        ops = [Recurrence(cell, backward, first, clip)]
        if len(backward) == 2 and second not in ((), first):
            ops = [Recurrence(cell, (False,), first, clip), Recurrence(cell, (True,), second, clip)]
        weights = RecurrentWeights(W, R, B, P)
        if input_forget:
            if any(op.activations[0].name != "sigmoid" for op in ops):
                raise UnsupportedError("input_forget needs gates that are sigmoids")
            weights = weights.coupled()
        initial = [initial_h, initial_c] if name == "LSTM" else [initial_h]
        if layout:
            X = X.swapaxes(0, 1)
            initial = [None if state is None else state.swapaxes(0, 1) for state in initial]
        y, *finals = layer(ops, X, weights, initial, sequence_lens)
        if layout:
            y, finals = y.transpose(2, 0, 1, 3), [state.swapaxes(0, 1) for state in finals]
        return tuple(as_type(each, X.dtype) for each in (y, *finals))

    return handler


CHOICES = {"direction": DIRECTIONS}
lstm = operator("LSTM", choices=CHOICES, outputs=3)(_layer("LSTM"))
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
