"""Giving a convolution or a matrix product the chain or the norm before it as its prologue.

A product loads an element of x for each tap, and for each block of its channels. It runs the
prologue as often, so that pays only where it costs less than the pass that it saves.
"""

import math

from vkconv.compiler.passes.fuse_chain import absorb_before
from vkconv.core.dtypes import FLOAT32
from vkconv.core.weights import pack
from vkconv.ir.chain import RESULTS, Chain, Kept, call, kept_types, operands_of, steps_of
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import OPERANDS, Elementwise
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.movement import Reshape
from vkconv.ir.op import with_size
from vkconv.ir.reduce import Moments, Norm
from vkconv.kernels.policy import Target

_SIMPLE = {"identity", "add", "sub", "mul", "muladd", "abs", "max", "min", "relu", "relu6", "clip"}
_SIMPLE_COST, _OTHER_COST = 2, 14  # Instructions for a step.
_CONVERSION_COST = 2
_USUAL_BLOCK = 64  # The output channels that share one load of x.
_PANEL_BLOCK = 32  # The same on lavapipe.
_LEAST_NORM_BYTES = 1 << 21  # A smaller norm is one dispatch, which its moments would not be.

_NORMALIZED = steps_of(call("mul", call("sub", "x", "mean"), "inverse"))
_TWO_STEPS_LATER = dict(zip(("y", *RESULTS), RESULTS[1:], strict=False))


def join_prologue(graph: Graph, node: Node, target: Target) -> Node | None:
    op, x = node.op, node.inputs.get("x")
    if not isinstance(op, Contraction) or op.prologue or op.exact or not (x and x.sole_reader):
        return None
    if (before := x.producer) is None or 0 in x.shape:
        return None
    if isinstance(before.op, Norm) and (chain := _after_moments(before, node)):
        if _pays(chain, node, target):
            _take_moments_out(graph, before, chain)
            return absorb_before(graph, node)
    elif isinstance(before.op, Elementwise) and _pays(before.op.steps, node, target):
        return absorb_before(graph, node)
    return None


def _pays(chain: Chain, node: Node, target: Target) -> bool:
    op, x = node.op, node.inputs["x"]
    assert isinstance(op, Contraction)
    channels = math.prod(op.bias_shape(node.y.shape)) // getattr(op, "groups", 1)
    if channels <= 4:  # Their kernels have no prologue.
        return False
    taps = op.flops(node.shapes()) / (2 * math.prod(x.shape) * channels)
    # A subgroup that acts as one invocation spends an instruction on a single element.
    each = _instructions(chain, target) * target.lanes
    cost = each * taps * math.ceil(channels / (_PANEL_BLOCK if target.lanes > 1 else _USUAL_BLOCK))
    return cost <= 2 * x.dtype.itemsize * target.byte_cost


def _instructions(chain: Chain, target: Target) -> int:
    if target.policy.serial:  # A CPU keeps the operands in registers.
        return sum([1 if step.function in _SIMPLE else _OTHER_COST for step in chain])
    steps = sum([_SIMPLE_COST if step.function in _SIMPLE else _OTHER_COST for step in chain])
    return steps + len(operands_of(chain)) + _CONVERSION_COST


def _after_moments(norm: Node, product: Node) -> Chain | None:
    """What a large group norm or instance norm does once it has its statistics."""
    op, reader, x = norm.op, product.op, norm.inputs["x"]
    assert isinstance(op, Norm)
    assert isinstance(reader, Contraction)
    if op.prologue or not op.centred or x.type != norm.y.type or x.type.nbytes < _LEAST_NORM_BYTES:
        return None
    if kept_types(op.epilogue, ()) or len(op.epilogue) + len(_NORMALIZED) > len(RESULTS):
        return None
    spread = [1 if at in op.axes[op.groups > 1 :] else size for at, size in enumerate(x.shape)]
    shapes = tuple(spread), *[norm.inputs[role].shape for role in operands_of(op.epilogue)]
    if not all(reader.fits_prologue(each, x.shape, product.inputs["w"].shape) for each in shapes):
        return None
    return (*_NORMALIZED, *[step.renamed(_TWO_STEPS_LATER) for step in op.epilogue])


def _take_moments_out(graph: Graph, norm: Node, chain: Chain) -> None:
    op, name = norm.op, norm.names[0]
    assert isinstance(op, Norm)
    inverse = call("div", 1.0, call("sqrt", call("add", "z", op.eps)), kept=Kept("z1", FLOAT32))
    epilogue = steps_of(inverse, call("identity", "y"))
    moments = Moments(op.axes, groups=op.groups, epilogue=epilogue)
    statistics = _results(graph.emit(moments, name, norm, x=norm.inputs["x"]))
    if op.groups > 1:
        statistics = _for_each_channel(graph, norm, statistics)
    given = norm.inputs | dict(zip(("mean", "inverse"), statistics, strict=True))
    roles = dict(zip(("x", *operands_of(chain)), OPERANDS, strict=False))
    steps = tuple([step.renamed(roles) for step in chain])
    applied = Elementwise(steps, dtype=norm.y.dtype, traps_overflow=op.traps_overflow)
    graph.fuse([norm], applied, {new: given[old] for old, new in roles.items()})


def _for_each_channel(graph: Graph, norm: Node, statistics: list[Value]) -> list[Value]:
    """Both statistics of each group, repeated for its channels in one pass."""
    assert isinstance(norm.op, Norm)
    axis, shape, name = norm.op.axes[0], statistics[0].shape, norm.names[0]
    channels = norm.y.shape[axis]
    size = channels // norm.op.groups
    ones = graph.constant(graph.memo.get(("ones", size), lambda: pack([1.0] * size)))
    a, b = [graph.emit(Reshape((*shape[: axis + 1], 1)), name, norm, x=each) for each in statistics]
    both = steps_of(call("mul", "b", "c", kept=Kept("d", FLOAT32)), call("mul", "a", "c"))
    repeated = _results(graph.emit(Elementwise(both), name, norm, a=a, b=b, c=ones))
    back = Reshape(with_size(shape, axis, channels))
    return [graph.emit(back, name, norm, x=each) for each in repeated]


def _results(y: Value) -> list[Value]:
    assert y.producer is not None
    return [*y.producer.outputs.values()]
