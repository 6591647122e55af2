"""Plans for new sizes, with no handler and no pass run.

A function is traced and rewritten once for each *class* of sizes, with sizes that vary
(`core/varying.py`). The class is all the sizes for which its guards hold. Each node's schedule has
classes of its own, since a kernel looks at more of a size than a pass does.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import vkrt
from vkconv.compiler import passes, placement, planning
from vkconv.compiler.budget import Budget
from vkconv.compiler.calls import BoundCall, Recorded
from vkconv.compiler.linking import NodeOperand, NodeProgram, Wiring, linked
from vkconv.compiler.plan import Plan, built, plan_for, target_of
from vkconv.compiler.recording import record
from vkconv.compiler.replay import Arena
from vkconv.compiler.stored import Draft
from vkconv.compiler.whole import Whole
from vkconv.core import varying
from vkconv.core.varying import Deferred, SizeGuards, Tape, Template, VariesError
from vkconv.core.view import View
from vkconv.ir.elementwise import COMPARISONS, Elementwise
from vkconv.ir.graph import Graph, Value
from vkconv.ir.memo import Memo, Shared
from vkconv.ir.op import Op
from vkconv.kernels.schedule import PreparedSchedule
from vkrt import pipelines

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

_MOST_CLASSES = 32
_GRAPH_CREDIT, _NODE_CREDIT = 4, 8
_FAILURE_COST = 3  # More credits that a failure takes, since the next try would fail alike.

_JUMPS = {"floor", "ceil", "trunc", "round", "sign", "floor_divide", "fmod", "mod", *COMPARISONS}
_EXACT = {"identity", "add", "sub", "abs", "min", "max", "clip", "where", *_JUMPS}


class _Classes(Generic[_Item]):
    """What has been worked out for each class of sizes.

    That is slower than working it out for one size. So each new class takes a credit, and each use
    of an old one earns one.
    """

    def __init__(self, credit: int) -> None:
        self._credit = credit
        self._known: list[tuple[SizeGuards, _Item]] = []

    def find(self, tape: Tape) -> _Item | None:
        for guards, item in self._known:
            if guards.hold(tape):
                self._credit += 1
                return item
        return None

    def add(self, tape: Tape, work: Callable[[], _Item]) -> _Item | None:
        """None if it is out of credit, or fails. The plain way then gives any error."""
        if self._credit <= 0 or len(self._known) == _MOST_CLASSES:
            return None
        self._credit -= 1
        try:
            item, guards = tape.watched(work)
        except Exception:
            log.debug("this cannot be planned for a class of sizes", exc_info=True)
            self._credit -= _FAILURE_COST
            return None
        self._known.append((guards, item))
        return item


class _ResizedNode:
    """It stands for all nodes with the same op and views."""

    def __init__(
        self, name: str, op: Op, views: dict[str, View], operands: Sequence[NodeOperand]
    ) -> None:
        self._name, self._op, self._views, self._operands = name, op, views, operands
        self._plain = Template((op, views))
        self._classes = _Classes[Template[NodeProgram]](_NODE_CREDIT)

    def program(self, tape: Tape, arena: Arena) -> NodeProgram:
        found = self._classes.find(tape) or self._classes.add(tape, lambda: self._made(tape, arena))
        if found is not None:
            return found.filled(tape.values)
        plan = plan_for(self._name, arena.device, *self._plain.filled(tape.values))
        plan = built(self._name, arena.device, placement.sparing(plan, self._operands, arena))
        return NodeProgram(plan.program, plan.packers)

    def _made(self, tape: Tape, arena: Arena) -> Template[NodeProgram]:
        runtime = arena.device.runtime
        plan = placement.sparing(Plan(arena.device, self._op, self._views), self._operands, arena)
        work = plan.schedule
        steps: list[vkrt.Runnable] = [*work.transfers]
        steps += [_prepared(runtime, each, tape) for each in work.dispatches]
        assert all(packer.program for packer in plan.packers.values())
        program = PreparedSchedule(runtime, steps, work.workspaces, work.tables)
        return Template(NodeProgram(program, plan.packers))


def _prepared(runtime: vkrt.Runtime, dispatch: vkrt.Dispatch, tape: Tape) -> vkrt.PreparedDispatch:
    """A step in which the arguments, the grid and the ranges still vary."""
    runtime.check_grid(dispatch.grid)
    dispatch = dispatch._replace(
        constants=varying.fixed(dispatch.constants),
        invocations=int(dispatch.invocations),
        subgroup_size=int(dispatch.subgroup_size),
    )
    step = runtime.prepare(Template(dispatch).filled(tape.values))
    fields = [each for each in pipelines.fields_of(dispatch)[0] if Template(each).varies]
    spans = [*dispatch.reads.values(), *dispatch.writes.values()]
    bindings = [
        (span.operand, span.offset, span.offset + span.size, *binding[3:])
        for span, binding in zip(spans, step.bindings, strict=True)
    ]
    return step._replace(
        dispatch=step.dispatch.bare()._replace(grid=dispatch.grid),
        arguments=Deferred(pipelines.packed, (fields, step.arguments)),  # type: ignore[arg-type]
        bindings=tuple(bindings),
        work=dispatch.work,
    )


class _ResizedGraph(NamedTuple):
    recorded: Template[Recorded]
    probes: Sequence[str]
    memo: Memo
    """It keeps the constants that were folded."""
    wiring: Template[Wiring]
    value_bytes: Template[list[int]]
    nodes: list[_ResizedNode]


def _check_rounding(graph: Graph) -> None:
    """For a class, the device computes constants that the host would fold for one size.

    Their last bits may differ, and no whole number may hang on those, as T5's buckets do.
    """
    rounded = set[Value]()
    for node in graph.of_constants():
        steps = node.op.steps if isinstance(node.op, Elementwise) else ()
        functions = {step.function for step in steps}
        on_floats = any(value.dtype.kind == "f" for value in (node.y, *node.inputs.values()))
        if (on_floats and functions - _EXACT) or not rounded.isdisjoint(node.inputs.values()):
            if functions & _JUMPS or node.y.dtype.kind != "f":
                raise VariesError(f"the device may round {node.label!r} in another way")
            rounded.update(node.outputs.values())


class Family:
    """The calls that differ from a first one only in the sizes at some places."""

    def __init__(self, varying: Sequence[int], now: Sequence[int]) -> None:
        """`now` has the sizes of all the arguments' axes, and `varying` places in that."""
        self.varying, self._tape = varying, Tape([now[at] for at in varying])
        self._classes = _Classes[_ResizedGraph](_GRAPH_CREDIT)

    def draft(
        self, name: str, own: BoundCall, arena: Arena, budget: Budget, shared: Shared | None
    ) -> Draft | None:
        """None if the call's sizes are in no class, or if the plan would not fit.

        With the constants that the function's plans share, it may make a new class.
        """
        tape, now = self._tape, own.sizes
        tape.load([now[at] for at in self.varying])
        graph = self._classes.find(tape)
        if graph is None and shared is not None:
            graph = self._classes.add(tape, lambda: self._made(name, own, arena, Memo(shared)))
        most = min(budget.nbytes, own.device.info.max_allocation // 2)
        if graph is None or max(graph.value_bytes.filled(tape.values), default=0) > most:
            return None
        wiring = graph.wiring.filled(tape.values)
        distinct = {node: node.program(tape, arena) for node in dict.fromkeys(graph.nodes)}
        programs = [distinct[node] for node in graph.nodes]
        placed = wiring.placed([each.program.workspaces for each in programs], own.device.runtime)
        description = linked(wiring, programs, placed, arena.block_bytes)
        if arena.needs(description.footprint()) > budget.nbytes:
            return None
        return Draft(graph.recorded.filled(tape.values), Whole(description, arena), graph.probes)

    def _made(self, name: str, own: BoundCall, arena: Arena, memo: Memo) -> _ResizedGraph:
        now = list(own.sizes)
        for at, size in zip(self.varying, self._tape.inputs, strict=True):
            now[at] = size
        recorded, graph = record(name, own.resized(now), memo)
        try:
            _check_rounding(graph)
            planning.rewrite(graph, own)
            passes.run(graph, passes.placing(target_of(own.device)))
            nodes, wiring = graph.nodes(), placement.wired(graph)
            values = {*graph.arguments, *(v for node in nodes for v in node.outputs.values())}
            value_bytes = {varying.key_of(n := v.type.nbytes): n for v in values}
        finally:
            graph.clear()
        distinct: dict[Hashable, _ResizedNode] = {}
        resized = []
        for node, operands in zip(nodes, wiring.operands, strict=True):
            views = placement.views_of(node, arena)
            if (key := varying.key_of((node.op, *views.items()))) not in distinct:
                distinct[key] = _ResizedNode(node.names[0], node.op, views, operands)
            resized.append(distinct[key])
        templates = Template(wiring), Template([*value_bytes.values()])
        log.debug("%s: made a plan for a class of sizes", name)
        return _ResizedGraph(Template(recorded), graph.probes, memo, *templates, resized)
