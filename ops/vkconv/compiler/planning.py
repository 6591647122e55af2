"""Making a plan in full: tracing, the passes, and fitting the graph to its memory."""

from typing import Any

from vkconv.compiler import fitting, passes, stored, tree
from vkconv.compiler.budget import Budget
from vkconv.compiler.calls import BoundCall
from vkconv.compiler.plan import target_of
from vkconv.compiler.recording import record
from vkconv.compiler.replay import Arena
from vkconv.core.coding import AsItIs
from vkconv.core.dtypes import hollow
from vkconv.core.storage import Snapshot
from vkconv.core.tensor import Tensor
from vkconv.ir.graph import Graph, Value
from vkconv.ir.memo import Memo


def made(
    name: str,
    own: BoundCall,
    arena: Arena,
    memo: Memo,
    budget: Budget,
    entry: stored.PlanEntry,
    may_load: bool,
) -> stored.Draft:
    """If the entry has no key, the traced graph gives it one."""
    recorded, graph = record(name, own, memo)
    try:
        if not entry and stored.is_on(own.device):
            entry = stored.PlanEntry(own, *_as_data(graph))
            if may_load and (draft := entry.load(arena, budget, recorded)):
                return draft
        rewrite(graph, own)
        runnable = fitting.fitted(name, own.device, graph, arena, budget)
    finally:
        graph.clear()
    entry.save(draft := stored.Draft(recorded, runnable, graph.probes), budget)
    return draft


def rewrite(graph: Graph, own: BoundCall) -> None:
    fast = own.call.settings.precision != "full"
    passes.run(graph, passes.rewriting(target_of(own.device), fast, own.rounding))


def foreseen(name: str, own: BoundCall, memo: Memo) -> Any:
    recorded, graph = record(name, own, memo)
    graph.clear()
    zeros = [Tensor.on_host(hollow(y.shape, y.dtype)) for y in graph.results]
    return tree.rebuild(recorded.outline, iter(recorded.completed(zeros, own.device)))


def _as_data(graph: Graph) -> tuple[object, dict[str, Snapshot]]:
    """All that the passes see of a traced graph, and its constants by their digests."""
    numbers = {value: at for at, value in enumerate(graph.arguments)}
    constants: dict[str, Snapshot] = {}

    def name_of(value: Value) -> object:
        if value.constant is None:
            return numbers.setdefault(value, len(numbers))
        snapshot = value.constant.snapshot
        constants[snapshot.digest] = snapshot
        return numbers.setdefault(value, len(numbers)), snapshot.digest, value.shape

    def about(value: Value) -> object:
        return name_of(value), value.shape, value.dtype.char

    nodes = graph.nodes()
    links = [
        (
            n.label,
            n.names,
            [*n.inputs],
            [*map(name_of, n.inputs.values())],
            [*map(about, n.outputs.values())],
        )
        for n in nodes
    ]
    results = [*map(name_of, graph.results)]
    return [[node.op for node in nodes], AsItIs([links, results]), graph.kept], constants
