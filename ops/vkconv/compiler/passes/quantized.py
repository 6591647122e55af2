"""Running a quantized model on bytes. These rewrites come before all others, which would blur the
chains of `ir/quantization.py`.

A product of dequantized bytes becomes the dequantization of an exact product's sums. Models that
name integer products themselves are in that form already.
"""

import math
from dataclasses import replace

import numpy as np

from vkconv.compiler.passes import levels
from vkconv.compiler.passes.levels import Affine, dequantization, quantization
from vkconv.compiler.passes.matching import call_of, has_chains, takes_levels
from vkconv.core import blocks
from vkconv.core.dtypes import FLOAT32, INT32, UINT8, Array, Shape
from vkconv.core.weights import Weights, from_array, from_blocks
from vkconv.ir.chain import call, steps_of
from vkconv.ir.contraction import BYTES, Contraction
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.matmul import MAX_COLUMNS, Matmul
from vkconv.ir.movement import Reshape, Transpose
from vkconv.ir.quantization import DEQUANTIZE, DYNAMIC_ZERO, saturated

_MOST_TERMS = (1 << 31) // 255**2 - 256  # More could overflow int32, with a bias of `_MOST_BIAS`.
_MOST_BIAS = 256 * 255**2
_ARITHMETIC = {"mul": np.multiply, "div": np.divide}


def make_exact_products(graph: Graph) -> None:
    for node in graph.nodes():
        if node not in graph:
            continue
        if type(node.op) in (Conv, Matmul):
            _on_bytes(graph, node)
        elif isinstance(node.op, Elementwise) and node.op.steps == DYNAMIC_ZERO:
            _without_zero_point(graph, node)
        else:
            levels.dequantize_later(graph, node)


def requantize(graph: Graph) -> None:
    """Brings each quantization to the op that makes its values, and each dequantization to those
    that read its own.
    """
    of_weights = _weights_in_blocks, _fold_weights
    for rewrite in (levels.quantize_sooner, _join_scales, *of_weights, _repeat_for_readers):
        for node in graph.nodes():
            if node in graph:
                rewrite(graph, node)


def _on_bytes(graph: Graph, node: Node) -> None:
    op, y, old = node.op, node.y, [*node.inputs.values()]
    assert isinstance(op, Conv | Matmul)
    x, w = dequantization(node.inputs["x"]), dequantization(node.inputs["w"])
    if not (x and w and x.x.dtype in BYTES and w.x.dtype in BYTES and x.is_by_tensor):
        return
    if has_chains(node) or w.scale.constant is None or w.zero.constant is None:
        return
    if w.x.constant is None and not _is_quantized(y):
        return  # It may be a part of attention, which has one kernel for floats.
    scales, zeros = (_by_channel(op, w.x.shape, values_of(each)) for each in (w.scale, w.zero))
    if scales is None or zeros is None or _terms(op, w.x.shape) > _MOST_TERMS:
        return
    shape = op.bias_shape(y.shape) if scales.size > 1 else ()
    scale = _combined(graph, "mul", x.scale, _constant(graph, w.scale, shape, scales), node)
    inputs = {"x": x.x, "w": w.x}
    if x.zero.constant is None or values_of(x.zero).any():
        inputs["x_zero"] = x.zero
    if (bias := node.inputs.get("bias")) and (whole := _whole_bias(graph, bias, scale)):
        inputs["bias"], bias = whole, None
    w_zero = zeros[:1] if (zeros == zeros[0]).all() else zeros
    exact = replace(op, exact=True, w_zero=tuple(w_zero.tolist()) if zeros.any() else ())
    sums = graph.emit(exact, node.names[0], node, **inputs)
    last = Elementwise(DEQUANTIZE, dtype=y.dtype)
    operands = {"a": sums, "b": scale, "c": _number(graph, np.int32(0))}
    if bias:
        spread = graph.emit(Reshape(op.bias_shape(y.shape)), "reshape", node, x=bias)
        operands = {"a": graph.emit(last, "dequantize", node, **operands), "b": spread}
        last = Elementwise(steps_of(call("add", "a", "b")), dtype=y.dtype)
    graph.fuse([node], last, operands).names = ("add" if bias else "dequantize",)
    graph.prune(old)


def _is_quantized(y: Value) -> bool:
    return any(
        _is_quantized(node.y) if isinstance(node.op, Reshape | Transpose) else quantization(node)
        for node in y.readers
    )


def _terms(op: Conv | Matmul, w: Shape) -> int:
    """The products in one sum."""
    if isinstance(op, Conv):
        return op.channels(w)[0] * math.prod(w[2:])
    return w[-1] if op.linear else w[-2]


def _by_channel(op: Conv | Matmul, w: Shape, factor: Array) -> Array | None:
    """A factor of the weights as one value, or one for each output channel, if it is either."""
    if isinstance(op, Conv):
        axis, repeats = (1, op.groups) if op.transposed else (0, 1)
    else:
        axis, repeats = 0 if op.linear else len(w) - 1, 1
    if factor.size == 1:
        return factor.ravel()
    shape = (1,) * (len(w) - factor.ndim) + factor.shape
    return np.tile(factor.ravel(), repeats) if shape[axis] == factor.size else None


def _whole_bias(graph: Graph, bias: Value, scale: Value) -> Value | None:
    """The bias in units of the sums, if it is whole numbers of them, as quantizers make it."""
    if bias.constant is None or scale.constant is None:
        return None

    def whole() -> Weights | None:
        with np.errstate(all="ignore"):
            units = values_of(bias).astype(np.float64) / values_of(scale).ravel()
            fits = abs(units - np.rint(units)) <= abs(units) * 2.0**-22
        is_whole = fits.all() and abs(units).max(initial=0) <= _MOST_BIAS
        return from_array(np.rint(units).astype(INT32)) if is_whole else None

    return graph.derived("whole bias", [bias, scale], whole)


def _without_zero_point(graph: Graph, node: Node) -> None:
    """After a ReLU a dynamic range starts at 0, so nothing has to look for the least value."""
    if not levels.is_rectified(low := node.inputs["a"]):
        return
    shaping = node.y.sole_reader
    zero = shaping.y if shaping and isinstance(shaping.op, Reshape) else node.y
    for reader in [*zero.readers]:
        if isinstance(reader.op, Contraction) and reader.inputs.get("x_zero") is zero:
            inputs = {role: value for role, value in reader.inputs.items() if role != "x_zero"}
            graph.fuse([reader], reader.op, inputs)
    for value in (low, zero):
        graph.replace(value, _number(graph, value.dtype.type(0), value.shape))
    graph.prune([low, zero])


def _join_scales(graph: Graph, node: Node) -> None:
    """Sums are requantized by one factor, as in `QLinearConv`. A ReLU may lie between."""
    if not (own := quantization(node)):
        return
    source, scaled = own.x, call("mul", "a", "b")
    match call_of(source):
        case "relu", [Value() as before] if own.numbers and source.sole_reader:
            source, scaled = before, call("relu", scaled)
    sums = dequantization(source)
    if not (sums and _are_sums(sums) and source.dtype == FLOAT32 and source.sole_reader):
        return
    ratio = _combined(graph, "div", sums.scale, own.scale, node)
    op = Elementwise(steps_of(saturated(scaled, "c", node.y.dtype)), dtype=node.y.dtype)
    graph.fuse([node], op, {"a": sums.x, "b": ratio, "c": own.zero})
    graph.prune([own.x])


def _are_sums(affine: Affine) -> bool:
    zero = affine.zero
    return affine.x.dtype == INT32 and zero.constant is not None and not values_of(zero).any()


def _weights_in_blocks(graph: Graph, node: Node) -> None:
    """A matrix of bytes that multiplies floats stays bytes, in a format of `core/blocks.py`."""
    op, w = node.op, node.inputs.get("w")
    if type(op) is not Matmul or not (w and len(w.shape) == 2 and (own := dequantization(w))):
        return
    if any(each.constant is None for each in own) or own.x.dtype not in BYTES:
        return
    scales, zeros = (_by_channel(op, w.shape, values_of(each)) for each in (own.scale, own.zero))
    chunks, rest = divmod(_terms(op, w.shape), blocks.CHUNK)
    if scales is None or zeros is None or rest or not 0 < chunks <= MAX_COLUMNS // blocks.CHUNK:
        return

    def packed() -> Weights:
        rows = values_of(own.x) if op.linear else values_of(own.x).T
        least = np.iinfo(rows.dtype).min
        data = (rows.astype(np.int16) - least).astype(UINT8, "C").reshape(len(rows), chunks, -1)
        factors = scales.astype(FLOAT32), zeros.astype(FLOAT32) - least
        headers = [np.broadcast_to(each[:, None, None], (len(rows), chunks, 1)) for each in factors]
        return from_blocks(*blocks.packed(data, 8, *headers), rows.shape)

    matrix = graph.derived(("in blocks", op.linear), own, packed)
    assert matrix is not None
    assert matrix.constant is not None
    in_blocks = replace(op, linear=True, quantization=matrix.constant.snapshot.quantization)
    graph.fuse([node], in_blocks, node.inputs | {"w": matrix})
    graph.prune([w])


def _fold_weights(graph: Graph, node: Node) -> None:
    """Other weights are widened once, unless only chains read them."""
    y, own = node.y, dequantization(node.y)
    if not own or any(each.constant is None for each in own):
        return
    if all(isinstance(reader.op, Elementwise) for reader in y.readers):
        return

    def widened() -> Weights:
        x, scale, zero = (values_of(each).astype(FLOAT32) for each in own)
        return from_array(((x - zero) * scale).astype(y.dtype))

    floats = graph.derived(("dequantized", y.dtype), own, widened)
    assert floats is not None
    graph.replace(y, floats)
    graph.prune([y])


def _repeat_for_readers(graph: Graph, node: Node) -> None:
    """If all its readers can load bytes, each gets a dequantization of its own to take in."""
    own = dequantization(node.y)
    if own and own.x.dtype in BYTES and takes_levels(node.y):
        for reader in [*node.y.readers][1:]:
            copy = graph.emit(node.op, node.names[0], reader, **node.inputs)
            graph.rewire(reader, **{r: copy for r, v in reader.inputs.items() if v is node.y})


def _combined(graph: Graph, function: str, a: Value, b: Value, before: Node) -> Value:
    """The product or the quotient of two scales, in float32."""
    if a.constant is None or b.constant is None:
        op = Elementwise(steps_of(call(function, "a", "b")), dtype=FLOAT32)
        return graph.emit(op, "scale", before, a=a, b=b)

    def folded() -> Weights:
        with np.errstate(all="ignore"):
            values = _ARITHMETIC[function](values_of(a), values_of(b), dtype=FLOAT32)
        return from_array(np.asarray(values))

    scale = graph.derived(function, [a, b], folded)
    assert scale is not None
    return scale


def _constant(graph: Graph, source: Value, shape: Shape, values: Array) -> Value:
    """The values of a scale, which `_by_channel` has laid out, in this shape."""
    scale = graph.derived(("laid out", shape), [source], lambda: from_array(values.reshape(shape)))
    assert scale is not None
    return scale


def _number(graph: Graph, number: np.generic, shape: Shape = ()) -> Value:
    key = "number", number.dtype, number.item(), shape
    return graph.constant(graph.memo.get(key, lambda: from_array(np.full(shape, number))))
