"""A graph at "fast" or "half": which products may take Winograd or round, and which values become
float16.

Inputs and constants outside float16's range stay float32, and so does what is computed from them,
until it is back in range. To tell when that is, each value has a *magnitude*: 1 if it is taken to
fit, and otherwise an estimate of its largest element. Attention scores, statistics, powers and the
graph's results always stay float32.
"""

import math
from dataclasses import replace
from typing import Any

from vkconv.compiler.checks import FLOAT16_LEAST, FLOAT16_MAX, Rounding, fits_float16, peak_of
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.weights import Weights, pack
from vkconv.ir.attention import MASKS, Attention
from vkconv.ir.chain import RESULTS, Chain, ChainInstruction, Fusible, operands_of
from vkconv.ir.contraction import Contraction
from vkconv.ir.conv import Conv
from vkconv.ir.elementwise import COMPARISONS, Elementwise
from vkconv.ir.graph import Graph, Node, Value, bounds_of, values_of
from vkconv.ir.movement import Concat, Movement
from vkconv.ir.op import Op
from vkconv.ir.reduce import Norm, Reduce, RowOp, Softmax
from vkconv.ir.resample import Resample

_ROOMY = (2.0**-8, 2.0**12)  # An estimate in here is back in range.
_MOST_SCALE = 512  # A batch norm's is at most 316, with the usual epsilon and a weight of 1.
_BOUNDED = (
    *("sigmoid", "tanh", "relu6", "hardsigmoid", "erf", "sign", "log", "saturate"),
    *COMPARISONS,
)
_LEVELS = 255  # The steps of a quantized value, where no more is known.
_FACTORS = ("x", "w", "k", "v")
_PLACES = ("indices", "points", "regions", "images", "ids")  # They say where to read.
_SENSITIVE = (
    *("floor", "ceil", "trunc", "round", "saturate", "floor_divide", "fmod", "mod"),
    *("sin", "cos", "tan"),
)


def allow_mixing(graph: Graph) -> None:
    for node in graph.nodes():
        if isinstance(node.op, Conv) and node.op.precision == "full" and not node.op.exact:
            node.op = replace(node.op, precision="fast")


def lower_precision(graph: Graph, rounding: Rounding) -> None:
    magnitudes = dict(zip(graph.arguments, rounding.magnitudes, strict=True))
    exact, halves, rounded = _kept_exact(graph), set[Value](), dict[Value, None]()
    unfolded = {*graph.of_constants()}  # They stay in float32, as they would if they were folded.
    for node in graph.nodes():
        op = node.op
        magnitudes |= dict.fromkeys(node.outputs.values(), _magnitude(graph, node, magnitudes))
        rounds = isinstance(op, Contraction | Attention) and node not in unfolded
        rounds = rounds and _may_round(graph, node, magnitudes)
        follows = any(v in halves and v.shape == node.y.shape for v in node.inputs.values())
        if isinstance(op, Movement):
            narrow = node.inputs["x"] in halves
        else:
            follows |= not isinstance(op, Elementwise) and not halves.isdisjoint(
                node.inputs.values()
            )
            narrow = (rounds or follows) and _suits_float16(node) and magnitudes[node.y] == 1
            narrow &= exact.isdisjoint(node.outputs.values())
        if rounds:
            rounded |= {node.inputs[role]: None for role in _FACTORS if role in node.inputs}
        if narrow:
            halves.update(node.outputs.values())
            rounded |= dict.fromkeys(node.outputs.values())
        if not rounding.probing:
            _rewrite(graph, node, rounds, narrow)
    if rounding.probing:
        _probe(graph, [value for value in rounded if value.producer])


def _rewrite(graph: Graph, node: Node, rounds: bool, narrow: bool) -> None:
    for value in node.outputs.values():
        value.dtype = FLOAT16 if narrow else value.dtype
    if not isinstance(node.op, Movement) and node.y.dtype.kind == "f":
        node.op = replace(node.op, dtype=node.y.dtype, traps_overflow=narrow or rounds)
    if narrow and len(node.outputs) > 1:
        chains: Any = {name: _keeping_halves(each) for name, each in _chains_of(node.op).items()}
        node.op = replace(node.op, **chains)
    if rounds and isinstance(node.op, Attention):
        node.op = replace(node.op, rounds=True)
    if rounds and isinstance(node.op, Contraction):
        node.op = replace(node.op, precision="half")
        if (w := node.inputs["w"]).constant is not None and not node.op.quantization:
            graph.rewire(node, w=graph.derived("half", [w], lambda: _halved(w)) or w)


def _keeping_halves(chain: Chain) -> Chain:
    return tuple([s._replace(kept=s.kept and s.kept._replace(dtype=FLOAT16)) for s in chain])


def _halved(w: Value) -> Weights:
    return pack(values_of(w).astype(FLOAT16))


def _probe(graph: Graph, values: list[Value]) -> None:
    peaks: dict[float, tuple[str, Value]] = {}
    magnitude = Elementwise((ChainInstruction("abs", ("a",)),))
    for value in values:
        assert value.producer is not None
        # The probe comes straight after the value, which then lives no longer than it did.
        sizes = graph.emit(magnitude, "abs", a=value)
        peak = graph.emit(Reduce("max", tuple(range(len(value.shape)))), "max", x=sizes)
        for step, each in enumerate((sizes, peak), 1):
            assert each.producer is not None
            each.producer.position = value.producer.position + step / 1024
        label = value.producer.label or " + ".join(value.producer.names)
        peaks.setdefault(value.producer.position, (label, peak))
    labelled = [peaks[position] for position in sorted(peaks)]
    graph.probes = [label for label, _ in labelled]
    graph.set_results([*graph.results, *(peak for _, peak in labelled)])


def _kept_exact(graph: Graph) -> set[Value]:
    """The results, and each value in which a small error makes a large one, back to the op that
    computes it: scores, coordinates, angles, and what is rounded or compared.
    """
    results, scores = set(graph.results), set[Value]()
    for node in reversed(graph.nodes()):
        moves = isinstance(node.op, Movement | Concat)
        if moves and node.y in results:
            results.update(node.inputs.values())
        passes_on = node.y in scores and (moves or isinstance(node.op, Elementwise))
        steps = [step for chain in _chains_of(node.op).values() for step in chain]
        jumps = any(step.function in _SENSITIVE for step in steps) or node.y.dtype.kind != "f"
        if isinstance(node.op, Fusible) and (jumps or node.y in scores):
            scores.update(node.inputs[role] for role in operands_of(node.op.epilogue))
        magnifies = passes_on or jumps or isinstance(node.op, Softmax)
        if magnifies and not isinstance(node.op, Contraction):
            scores.update(node.inputs.values())
        scores.update(node.inputs[role] for role in node.inputs.keys() & {"points", "regions"})
        if isinstance(node.op, Attention):
            scores.update(node.inputs[role] for role in MASKS if role in node.inputs)
            results.update(node.outputs[role] for role in node.outputs.keys() & {"totals"})
    return results | scores


def _chains_of(op: Op) -> dict[str, Chain]:
    """By the names of their fields."""
    if isinstance(op, Fusible):
        return {"prologue": op.prologue, "epilogue": op.epilogue}
    return {"steps": op.steps} if isinstance(op, Elementwise) else {}


def _suits_float16(node: Node) -> bool:
    if not isinstance(node.op, Elementwise | Contraction | Attention | Norm | Resample | Concat):
        return False
    chains = _chains_of(node.op)
    stored = [step for chain in chains.values() for step in chain if step.kept]
    stored += chains.get("epilogue", chains.get("steps", ()))[-1:]
    all_wide = all(value.dtype == FLOAT32 for value in node.outputs.values())
    return all_wide and all(map(_step_suits_float16, stored))


def _step_suits_float16(step: ChainInstruction) -> bool:
    function, arguments, _ = step
    grows = function in ("exp", "pow", "saturate") or (
        function == "mul" and arguments[0] == arguments[1]
    )
    # An epsilon that is added last would be lost.
    tiny = any(isinstance(each, float) and 0 < abs(each) < FLOAT16_LEAST for each in arguments)
    return not grows and not tiny


def _may_round(graph: Graph, node: Node, magnitudes: dict[Value, float]) -> bool:
    factors = [value for role, value in node.inputs.items() if role in _FACTORS]
    in_range = all(fits_float16(_size(graph, value, magnitudes)) for value in factors)
    if not isinstance(node.op, Contraction):
        return in_range
    if node.op.exact:
        return False
    # A large scale says that some channel's weights are far smaller than the largest.
    magnifies = _scale_after(graph, node, node.op.epilogue) > _MOST_SCALE
    return in_range and not magnifies


def _magnitude(graph: Graph, node: Node, magnitudes: dict[Value, float]) -> float:
    op, inputs = node.op, node.inputs
    sizes = {role: _size(graph, value, magnitudes) for role, value in inputs.items()}
    if isinstance(op, Elementwise):
        return _of_chain(op.steps, sizes)[0]
    if isinstance(op, Contraction):
        size = _scaled(sizes["x"], sizes["w"], _gain(graph, node))
        own = _largest(size, sizes.get("bias", 0))
        return (_of_chain(op.epilogue, sizes | {"y": own}) or [own])[0]
    if isinstance(op, RowOp):
        loaded, *kept = _of_chain(op.prologue, sizes) or [sizes["x"]]
        own = 1 if isinstance(op, Norm) else _largest(loaded)
        return _largest(*_of_chain(op.epilogue, sizes | {"y": own, "z": own}) or [own], *kept)
    if isinstance(op, Concat):  # Each part has to fit, the small ones too.
        return max([size for size in sizes.values() if not fits_float16(size)], default=1)
    if isinstance(op, Softmax):
        return 1
    if isinstance(op, Attention):
        return _largest(sizes["v"])
    return _largest(*[size for role, size in sizes.items() if role not in _PLACES])


def _of_chain(chain: Chain, sizes: dict[str, float]) -> list[float]:
    """The magnitudes of its value and then of the results that it keeps. An empty one has none."""
    known, kept = dict(sizes), []
    for name, step in zip(RESULTS, chain, strict=False):
        arguments = [known[a] if isinstance(a, str) else abs(a) for a in step.arguments]
        known[name] = _of_step(step.function, arguments)
        if step.kept:
            kept.append(known[name])
    return [known[RESULTS[len(chain) - 1]], *kept] if chain else []


def _of_step(function: str, sizes: list[float]) -> float:
    match function, sizes:
        case "mul", [a, b]:
            return _scaled(a, b)
        case "muladd", [a, b, c]:
            return _largest(_scaled(a, b), c)
        case "dequantize", [_, scale, _]:
            return _largest(_LEVELS * scale)
        case "div", [a, b]:
            return (
                _scaled(a, 1 / b if b else math.inf)
                if not fits_float16(a) or not fits_float16(b)
                else 1
            )
        case "sqrt", [a]:
            return _settled(math.sqrt(a))
        case "pow", [a, _]:
            return 1 if fits_float16(a) else math.inf
        case "where", [_, a, b]:
            return _largest(a, b)
        case "add" | "sub", _:
            return _largest(*sizes)
    # A bound of a clip or a minimum says nothing of the values within it.
    bounds = [size for size in sizes[1:] if function in ("max", "min") and size < 1e30]
    return 1 if function in _BOUNDED else _largest(sizes[0], *bounds)


def _size(graph: Graph, value: Value, magnitudes: dict[Value, float]) -> float:
    """A value's magnitude. A constant's is its peak, even if that is in range."""
    if value.constant is None:
        return magnitudes[value]
    return graph.memo.get(("peak", value.constant.snapshot), lambda: peak_of(bounds_of(value)))


def _gain(graph: Graph, node: Node) -> float:
    """By how much a product's many terms make it larger than one of them."""
    assert isinstance(node.op, Contraction)
    channels = node.y.shape[node.op.channel_axis(len(node.y.shape))]
    return math.sqrt(max(1, math.prod(node.inputs["w"].shape) // channels))


def _scale_after(graph: Graph, node: Node, epilogue: Chain) -> float:
    """By how much constants multiply a product's result, before anything else happens to it."""
    scale, latest = 1.0, "y"
    for name, (function, arguments, _) in zip(RESULTS, epilogue, strict=False):
        if latest not in arguments[:2]:
            continue
        if function not in ("add", "sub", "mul", "div", "muladd"):
            break
        other, latest = arguments[arguments[0] == latest], name
        if function == "div" and isinstance(other, float):
            scale /= abs(other) or 1
        elif function in ("mul", "muladd") and isinstance(other, float):
            scale *= abs(other)
        elif function in ("mul", "muladd") and (factor := node.inputs.get(str(other))):
            scale *= _size(graph, factor, {factor: 1})
    return scale


def _scaled(size: float, factor: float, gain: float = 1) -> float:
    return 1 if fits_float16(size) and fits_float16(factor) else _settled(size * factor * gain)


def _largest(*sizes: float) -> float:
    return 1 if fits_float16(size := max(sizes)) else size


def _settled(size: float) -> float:
    """An estimate near the end of the range counts as just outside it."""
    if size == 0 or _ROOMY[0] <= size <= _ROOMY[1]:
        return 1
    return min(size, FLOAT16_LEAST / 2) if size < 1 else max(2 * FLOAT16_MAX, size)
