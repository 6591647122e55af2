"""Finding stages and tiles that fit a budget. Estimates propose them, and plans confirm them."""

import itertools
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from vkconv.compiler import passes
from vkconv.compiler.passes.layout import choose_layouts
from vkconv.compiler.placement import Placement
from vkconv.compiler.plan import target_of
from vkconv.compiler.replay import Arena
from vkconv.compiler.tiling.estimate import Estimate, Option
from vkconv.compiler.tiling.rewrite import make_divisible
from vkconv.compiler.tiling.search import Search
from vkconv.compiler.tiling.stage import NodeOrder
from vkconv.compiler.tiling.sweep import Sweep
from vkconv.core.context import Device
from vkconv.core.view import Order
from vkconv.ir.contraction import Contraction
from vkconv.ir.graph import Graph, Node, Value
from vkrt import OutOfMemoryError

_MOST_PACKED = 1 / 2
"""If packed weights and tables take more of the budget, they are made anew for each tile."""

_SEARCHES = 3  # After so many, a stage that does not fit is halved.
_TRIES = 6  # So many of a stage's options are tried, and then its finest.


class Least(NamedTuple):
    """A budget's parts: the weights', and that of the node which needs the most."""

    node: Node
    nbytes: float
    weight_bytes: int

    @property
    def total(self) -> float:
        return self.nbytes + self.weight_bytes


class _Finest(NamedTuple):
    """One node in its smallest tiles."""

    node: Node
    nbytes: float
    in_parts: set[str]
    """The roles of the operands that come from the host for each tile."""


class Tiler:
    def __init__(self, device: Device, graph: Graph, arena: Arena) -> None:
        """It takes over the graph."""
        self._device, self.graph, self._arena = device, graph, arena
        self._target = target_of(device)
        make_divisible(graph)
        self._orders = self._orders_on_host()
        self._search = Search(NodeOrder(graph), device.info)
        self._sweeps: dict[tuple[object, ...], Sweep] = {}

    def within(self, budget: int) -> list[Sweep] | None:
        """The stages and tiles that fit the budget, if any do. It allocates nothing."""
        for frugal in (False, True):
            if (sweeps := self._fitted(budget, frugal)) is not None:
                return sweeps
        return None

    def least(self) -> Least:
        """The least budget. It counts the constants that tiles take in parts only if it has to."""
        needs, constants, whole = dict[Hashable, _Finest](), list[Value](), list[Value]()
        for at, node in enumerate(self.graph.nodes()):
            values = *node.inputs.values(), *node.outputs.values()
            key = node.op, *[(v.type, v.constant is None, self._orders.get(v)) for v in values]
            if key not in needs:
                needs[key] = self._finest(node, self._search.estimate(at, at + 1))
            constants += node.inputs.values()
            whole += [v for role, v in node.inputs.items() if role not in needs[key].in_parts]
        node, nbytes, _ = max(needs.values(), key=lambda each: each.nbytes)
        sure, lower = (Least(node, nbytes, _constant_bytes(each)) for each in (constants, whole))
        does = lower.total < sure.total and self.within(math.ceil(lower.total)) is not None
        return lower if does else sure

    def _fitted(self, budget: int, frugal: bool) -> list[Sweep] | None:
        """The weights' layouts depend on the tiles, and the tiles on what the weights leave."""
        products = [node for node in self.graph.nodes() if isinstance(node.op, Contraction)]
        plain = _constant_bytes(node.inputs["w"] for node in products)
        constants = max(plain, self._arena.constant_bytes())
        while frugal or constants <= _MOST_PACKED * budget:
            if (sweeps := self._stages(budget - constants, frugal)) is None:
                break
            plans = [kind.placement.footprint for sweep in sweeps for kind in sweep.kinds.values()]
            running = max([sweep.nbytes for sweep in sweeps], default=0)
            packing = max([each.packing for each in plans], default=0)
            constants = self._arena.constant_bytes(plans)
            if not frugal and constants + packing > budget:
                break
            if constants + running <= budget or not sweeps:
                return sweeps
        return None

    def _stages(self, room: int, frugal: bool) -> list[Sweep] | None:
        too_large: set[Estimate] = set()
        estimates: list[Estimate] = []
        for _ in range(_SEARCHES):
            if (found := self._search.stages(room, too_large)) is None:
                return None
            estimates = found
            if not (failed := {e for e in estimates if self._sweep(e, room, frugal) is None}):
                break
            too_large |= failed
        sweeps, waiting = [], estimates[::-1]
        while waiting:
            if sweep := self._sweep(estimate := waiting.pop(), room, frugal):
                sweeps.append(sweep)
            elif len(estimate.stage.nodes) > 1:
                waiting += reversed(self._search.halves(estimate))
            else:
                return None
        return sweeps

    def _sweep(self, estimate: Estimate, room: int, frugal: bool) -> Sweep | None:
        """The cheapest that really fits."""
        option = estimate.cheapest(room)
        for tried in itertools.count(1):
            if option is None:
                break
            sweep = self._planned(estimate, option, room, frugal)
            if sweep and sweep.nbytes <= room:
                return sweep
            if option.counts == (finest := estimate.options[-1]).counts:
                break
            share = min(0.97**tried, room / sweep.nbytes) if sweep else 0.8
            option = (tried < _TRIES and estimate.cheapest(share * option.nbytes)) or finest
        return None

    def _finest(self, node: Node, estimate: Estimate) -> _Finest:
        option = estimate.options[-1] if estimate.options else None
        sweep = option and self._planned(estimate, option, math.inf, frugal=True)
        if not (option and sweep):
            return _Finest(node, math.inf, set())
        in_parts = {role for kind in sweep.kinds.values() for _, role in kind.ports.arguments}
        return _Finest(node, max(option.nbytes, sweep.nbytes), in_parts)

    def _planned(
        self, estimate: Estimate, option: Option, room: float, frugal: bool
    ) -> Sweep | None:
        """None if a value is over the largest allocation."""

        def place(graph: Graph) -> Placement:
            passes.run(graph, passes.placing(self._target))
            return Placement(self._arena, graph, frugal)

        key = estimate, frugal, *option.counts.items()
        if key not in self._sweeps:
            self._sweeps[key] = Sweep(estimate.stage, option.counts, self._orders)
        try:
            self._sweeps[key].plan(self.graph.memo, place, room)
        except OutOfMemoryError:
            return None
        return self._sweeps[key]

    def _orders_on_host(self) -> dict[Value, Order]:
        """A value between stages lies as it would in the untiled plan."""
        copy, values = self.graph.copy()
        choose_layouts(copy, self._target)
        copy.clear()
        inner = [value for value in values if value.producer and not value.is_result]
        return {value: values[value].view.order for value in inner}


def _constant_bytes(values: Iterable[Value]) -> int:
    return sum(
        {w.snapshot: w.snapshot.nbytes for v in values if (w := v.constant) is not None}.values()
    )
