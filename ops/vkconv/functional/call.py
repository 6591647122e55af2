"""What every convolution op does with its arguments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply, infer
from vkconv.core import parsing, varying
from vkconv.core.cache import Cache
from vkconv.core.operands import is_tensor, quantization
from vkconv.core.precision import parse_precision
from vkconv.core.tensor import Tensor
from vkconv.functional.exact_sums import Summing, byte_operands, exact_sums
from vkconv.functional.operands import float_operands, floats
from vkconv.ir import activations
from vkconv.ir.chain import Chain, Expression, call, steps_of
from vkconv.ir.conv import PADDING_MODES, Conv, Pads
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Padding
from vkconv.kernels.conv.select import ALGORITHMS


class Form(NamedTuple):
    name: str
    rank: int
    transposed: bool = False


class Options(NamedTuple):
    """A call's arguments other than arrays, as the user gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    activation: Any = None
    channels_last: Any = False
    algorithm: Any = "auto"
    precision: Any = "full"
    padding_mode: Any = "zeros"
    output_padding: Any = 0


_parsed: Cache[Conv] = Cache(1024)
_IN_FLOATS = Summing()


def convolve(
    form: Form,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    residual: ArrayLike | None,
    options: Options,
    out: Tensor | None,
    summing: Summing = _IN_FLOATS,
) -> Tensor:
    name = form.name
    exact = summing.is_exact(name)
    given = (byte_operands if exact else float_operands)(name, x, weight, bias)
    w = given["w"]
    if residual is not None:
        given["residual"] = floats(residual, name, "residual")
    if out is not None and not is_tensor(out):
        raise TypeError(f"{name}: out must be a vkconv.Tensor, got {type(out).__name__}")
    if (quantized := quantization(w)) and len(w.shape) == 2:  # Files hold these as (K, C).
        given["w"] = w.reshape(w.shape + (1,) * form.rank)
    # As text, options that are equal but differently typed, such as 1 and 1.0, stay apart.
    key = (form, repr(tuple(options)), quantized, residual is not None)
    op = _parsed.get(key) or _parsed.put(key, parse(form, varying.fixed(options), *key[2:]))
    if exact and op.epilogue:
        raise TypeError(
            f"{name}: int32 sums take no activation or residual. Apply it to the result"
        )
    if op.padding_mode != "zeros":
        op, given["x"] = _without_overpadding(name, op, given)
    if exact:
        return exact_sums(name, op, given, summing.zero_points, out)
    return apply(name, op, given, out)


def _without_overpadding(name: str, op: Conv, given: Mapping[str, Tensor]) -> tuple[Conv, Tensor]:
    """The convolution and its input, after an explicit pad of the axes that kernels cannot pad."""
    x, w = given["x"], given["w"]
    has_axes = len(x.shape) > op.rank and len(w.shape) == op.rank + 2
    if not has_axes or not (overpadded := op.overpadded_axes(x.shape, w.shape)):
        return op, x
    infer(name, op, given)  # An error should give the caller's shapes.
    pads, spatial = [*op.pads(x.shape, w.shape)], op.image(tuple(range(len(x.shape))))
    rules: list[Padding | None] = [None] * len(x.shape)
    for at in overpadded:
        size, (before, after) = x.shape[spatial[at]], pads[at]
        mode = PADDING_MODES[op.padding_mode]
        rules[spatial[at]] = Padding(size, before + size + after, before, mode)
        pads[at] = 0, 0
    return replace(op, padding=tuple(pads)), apply(name, Resample(tuple(rules)), {"x": x})


def parse(
    form: Form, options: Options, quantized: str | None = None, residual: bool = False
) -> Conv:
    name, rank, transposed = form
    stride = parsing.per_axis(name, "stride", options.stride, rank, 1)
    dilation = parsing.per_axis(name, "dilation", options.dilation, rank, 1)
    extra = parsing.per_axis(name, "output_padding", options.output_padding, rank, 0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ValueError(
            f"{name}: output_padding must be less than the stride {stride} or the dilation "
            f"{dilation}, got {options.output_padding!r}"
        )
    return Conv(
        stride=stride,
        dilation=dilation,
        padding=_padding(form, options.padding),
        output_padding=extra if transposed else (),
        groups=parsing.integer(name, "groups", options.groups, 1),
        transposed=transposed,
        padding_mode=parsing.choice(name, "padding_mode", options.padding_mode, [*PADDING_MODES]),
        channels_last=parsing.flag(name, "channels_last", options.channels_last),
        algorithm=parsing.choice(name, "algorithm", options.algorithm, ALGORITHMS),
        precision=parse_precision(name, options.precision),
        epilogue=_epilogue(activations.parse(name, options.activation), residual),
        quantization=quantized,
    )


def _epilogue(activation: activations.Activation, residual: bool) -> Chain:
    value: Expression = call("add", "y", "residual") if residual else "y"
    if activation.name == "leaky_relu":
        return steps_of(call(activation.name, value, activation.alpha))
    return steps_of(value if activation == activations.IDENTITY else call(activation.name, value))


def _padding(form: Form, value: Any) -> Pads | Literal["same", "full"]:
    name, rank, transposed = form
    if isinstance(value, str):
        known = ("valid",) if transposed else ("valid", "same", "full")
        if parsing.choice(name, "padding", value, known) == "valid":
            return ((0, 0),) * rank
        return "same" if value == "same" else "full"
    pads = []
    for item in parsing.repeat(name, "padding", value, rank):
        pair = parsing.repeat(name, "padding of an axis", item, 2)
        before, after = (parsing.integer(name, "padding", width, 0) for width in pair)
        pads.append((before, after))
    return tuple(pads)
