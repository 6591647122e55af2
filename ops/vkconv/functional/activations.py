"""The activations of `torch.nn.functional`. They take integers and bools as float32."""

from numpy.typing import ArrayLike

from vkconv.core import parsing
from vkconv.core.tensor import Tensor
from vkconv.functional.elementwise import evaluate, function, with_numbers
from vkconv.functional.operands import floats
from vkconv.ir.chain import call
from vkconv.ir.elementwise import TANH_GELU

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LINEAR_FROM = 20.0  # Above this, softplus(x) rounds to x.


def relu(x: ArrayLike) -> Tensor:
    """max(x, 0)."""
    return function("relu", x)


def relu6(x: ArrayLike) -> Tensor:
    """x, kept between 0 and 6."""
    return function("relu6", x)


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01) -> Tensor:
    """x, times `negative_slope` where it is negative."""
    slope = parsing.number("leaky_relu", "negative_slope", negative_slope)
    return with_numbers("leaky_relu", x, slope)


def prelu(x: ArrayLike, weight: ArrayLike) -> Tensor:
    """x, times a slope where it is negative. `weight` has one slope, or one for each channel."""
    source, slopes = floats(x, "prelu", "x"), floats(weight, "prelu", "weight")
    channels = source.shape[1:2]
    if slopes.shape not in ((), (1,), channels):
        raise ValueError(
            f"prelu: weight must have one value, or one for each channel of x {source.shape}, "
            f"which is axis 1; got shape {slopes.shape}"
        )
    shape = (-1, *[1] * len(source.shape[2:])) if channels else ()
    return function("prelu", source, slopes.reshape(shape), dtype=source.dtype)


def silu(x: ArrayLike) -> Tensor:
    """x · sigmoid(x)."""
    return function("silu", x)


def gelu(x: ArrayLike, approximate: str = "none") -> Tensor:
    """x · Φ(x), or with `approximate="tanh"` the usual approximation of that."""
    if parsing.choice("gelu", "approximate", approximate, ("none", "tanh")) == "none":
        return function("gelu", x)
    return evaluate("gelu", TANH_GELU, x)


def sigmoid(x: ArrayLike) -> Tensor:
    """1 / (1 + exp(−x))."""
    return function("sigmoid", x)


def hardswish(x: ArrayLike) -> Tensor:
    """x · hardsigmoid(x)."""
    return function("hardswish", x)


def hardsigmoid(x: ArrayLike) -> Tensor:
    """x / 6 + 1/2, kept between 0 and 1."""
    return with_numbers("hardsigmoid", x, 1 / 6, 0.5)


def elu(x: ArrayLike, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and alpha · (eˣ − 1) elsewhere."""
    return scaled_elu(x, parsing.number("elu", "alpha", alpha))


def selu(x: ArrayLike) -> Tensor:
    """`elu` with the factors that keep a layer's mean and variance."""
    return scaled_elu(x, SELU_ALPHA, SELU_SCALE)


def celu(x: ArrayLike, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and alpha · (exp(x / alpha) − 1) elsewhere."""
    if not (alpha := parsing.number("celu", "alpha", alpha)):
        raise ValueError("celu: alpha must not be 0")
    return scaled_elu(x, alpha, 1.0, 1 / alpha)


def scaled_elu(x: ArrayLike, alpha: float, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    """scale · x where x is positive, and scale · alpha · (exp(input_scale · x) − 1) elsewhere."""
    y = call("elu", "a", float(alpha))
    if input_scale != 1:
        below = call("mul", call("expm1", call("mul", "a", float(input_scale))), float(alpha))
        y = call("where", call("less", 0.0, "a"), "a", below)
    return evaluate("elu", y if scale == 1 else call("mul", y, float(scale)), x)


def softplus(x: ArrayLike, beta: float = 1.0, threshold: float = _LINEAR_FROM) -> Tensor:
    """log(1 + exp(beta · x)) / beta, or x where beta · x is above the threshold."""
    beta = parsing.number("softplus", "beta", beta)
    threshold = parsing.number("softplus", "threshold", threshold)
    if beta == 1 and threshold >= _LINEAR_FROM:
        return function("softplus", x)
    scaled = call("mul", "a", beta)
    smooth = call("div", call("softplus", scaled), beta)
    return evaluate("softplus", call("where", call("less", threshold, scaled), "a", smooth), x)


def softsign(x: ArrayLike) -> Tensor:
    """x / (1 + |x|)."""
    return evaluate("softsign", call("div", "a", call("add", call("abs", "a"), 1.0)), x)


def mish(x: ArrayLike) -> Tensor:
    """x · tanh(softplus(x))."""
    return evaluate("mish", call("mul", "a", call("tanh", call("softplus", "a"))), x)


def typed_relu(x: Tensor) -> Tensor:
    """`relu`, but integers keep their type."""
    return relu(x) if x.dtype.kind == "f" else function("max", x, 0)


def sigmoid_gradient(dy: Tensor, y: Tensor) -> Tensor:
    slope = call("mul", "b", call("sub", 1.0, "b"))
    return evaluate("sigmoid_gradient", call("mul", "a", slope), dy, y)


def tanh_gradient(dy: Tensor, y: Tensor) -> Tensor:
    slope = call("sub", 1.0, call("mul", "b", "b"))
    return evaluate("tanh_gradient", call("mul", "a", slope), dy, y)


def threshold_gradient(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    """dy where x is above the threshold, and 0 elsewhere."""
    is_cut = call("less_equal", "b", float(threshold))
    return evaluate("threshold_gradient", call("where", is_cut, 0.0, "a"), dy, x)
