"""Joining the chains of several nodes. An *open* chain names values where a chain names roles, so
two of them are joined by putting one after the other.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from vkconv.core.dtypes import BOOL, FLOAT16
from vkconv.ir.chain import MAX_OPERANDS, MAX_STEPS, OWN, RESULTS, Chain, ChainInstruction, Kept
from vkconv.ir.contraction import Contraction
from vkconv.ir.elementwise import COMPARISONS
from vkconv.ir.graph import Node, Value


class OpenStep(NamedTuple):
    function: str
    arguments: tuple[Hashable, ...]
    """Each is a number, a value, the name of an op's own value, or an earlier step's `result`."""
    result: Hashable
    kept: Value | None = None


class ClosedChain(NamedTuple):
    chain: Chain
    inputs: dict[str, Value]
    kept: dict[str, Value]


def opened(chain: Chain, node: Node, result: Value | None = None) -> list[OpenStep]:
    """One of a node's chains. `result` is the value that its last step gives."""
    names: dict[str, Hashable] = {**node.inputs}
    steps = []
    for name, (function, arguments, kept) in zip(RESULTS, chain, strict=False):
        given = [names.get(each, each) if isinstance(each, str) else each for each in arguments]
        names[name] = result if result and name == RESULTS[len(chain) - 1] else object()
        stored = node.outputs[kept.role] if kept else None
        steps.append(OpenStep(function, tuple(given), names[name], stored))
    return steps


def closed(
    steps: Sequence[OpenStep], roles: Iterable[str], own: Mapping[Value, str] = {}
) -> ClosedChain | None:
    """None if it is past a chain's limits. The operands and kept results take `roles` in turn, and
    `own` has the values that the op itself loads.
    """
    names, inputs, kept = dict[Hashable, str](own.items()), dict[str, Value](), dict[str, Value]()
    results = {step.result for step in steps}
    values = [each for step in steps for each in step.arguments if isinstance(each, Value)]
    operands = [each for each in dict.fromkeys(values) if each not in results and each not in own]
    stored = [step.kept for step in steps if step.kept]
    if len(steps) > MAX_STEPS or len(operands) + len(stored) > MAX_OPERANDS:
        return None
    if not set(stored).isdisjoint(operands):
        return None
    free, chain = iter(roles), []
    for value, role in zip(operands, free, strict=False):
        names[value], inputs[role] = role, value
    for name, step in zip(RESULTS, steps, strict=False):
        arguments = [a if isinstance(a, float) or a in OWN else names[a] for a in step.arguments]
        names[step.result], keeps = name, None
        if step.kept:
            keeps = Kept(next(free), step.kept.dtype)
            kept[keeps.role] = step.kept
        chain.append(ChainInstruction(step.function, tuple(arguments), keeps))
    return ClosedChain(tuple(chain), inputs, kept)


def unstored(steps: list[OpenStep], value: Value, reader: Node) -> list[OpenStep] | None:
    """The steps that give a value, as its reader can take it from a register. None if it cannot.

    The values between float16 ops stay float32. A cast still rounds, and so does a result that
    leaves float16, unless only the precision made it float16.
    """
    assert value.producer is not None
    last = steps[-1].function if steps else None
    if isinstance(op := value.producer.op, Contraction) and op.stores_sums:
        return steps
    if value.dtype.kind != "f":
        is_bool = value.dtype == BOOL and last in COMPARISONS
        return steps if is_bool or last == "saturate" else None
    if value.dtype != FLOAT16 or value.producer.op.traps_overflow:
        return steps
    if last == "identity":
        return [*steps[:-1], steps[-1]._replace(function="round_float16")]
    if reader.y.dtype == FLOAT16:
        return steps
    if not steps:
        return [OpenStep("round_float16", ("y",), value)]
    exact = steps[-1]._replace(result=object())
    return [*steps[:-1], exact, OpenStep("round_float16", (exact.result,), value)]


def position_for(
    old: Sequence[Node], inputs: Mapping[str, Value], outputs: Mapping[str, Value]
) -> float | None:
    """Where one node can stand for several: after its operands and before its readers."""
    after = max([v.producer.position for v in inputs.values() if v.producer], default=0)
    readers = [reader for v in outputs.values() for reader in v.readers if reader not in old]
    before = min([reader.position for reader in readers], default=math.inf)
    places = *[node.position for node in reversed(old)], (after + before) / 2
    return next((place for place in places if after < place < before), None)
