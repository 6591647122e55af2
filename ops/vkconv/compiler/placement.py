"""A graph with its kernels chosen and its memory laid out. Nothing is built or allocated yet, so
it is cheap to find out whether it fits.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence

from vkconv.compiler import arena, building
from vkconv.compiler.arena import Lifetime
from vkconv.compiler.description import Constant, Description, Footprint, Layer, table_of
from vkconv.compiler.linking import NodeOperand, NodeProgram, Wiring, linked
from vkconv.compiler.plan import Plan, built, period, plan_for, watched
from vkconv.compiler.replay import Arena
from vkconv.core.storage import Snapshot
from vkconv.core.view import View
from vkconv.ir.graph import Graph, Node, Value
from vkrt import OutOfMemoryError, PipelineError


class Placement:
    def __init__(
        self, shared: Arena, graph: Graph, frugal: bool = False, most: float = math.inf
    ) -> None:
        """It takes over a graph that has been through all the passes.

        If `frugal`, the weights stay plain, and each run packs them and brings its own tables. If
        the values alone are over `most` bytes, it raises `OutOfMemoryError` before it chooses a
        kernel.
        """
        self._arena, self.nodes, self._frugal = shared, graph.nodes(), frugal
        self.wiring, self.results = wired(graph), graph.results
        ports = [value.type.nbytes for value in (*graph.arguments, *graph.results)]
        self._port_bytes = sum(ports)

        # Planning for a value that cannot fit could take hours, even if it is only a view.
        used = [v for node in self.nodes for v in (node.y, *node.inputs.values()) if v.producer]
        graph.clear()
        shared.device.runtime.check_size(max([*ports, *(v.type.nbytes for v in used)], default=0))
        if most < math.inf and self._port_bytes + arena.most_alive(self.wiring.lifetimes) > most:
            raise OutOfMemoryError(f"its values take more than {most:,} bytes")
        plans = [
            plan_for(node.names[0], shared.device, node.op, views_of(node, shared, frugal))
            for node in self.nodes
        ]
        self._place([*map(functools.partial(sparing, shared=shared), plans, self.wiring.operands)])

    def described(self) -> Description:
        """Build the pipelines, and meanwhile load the constants."""
        shared, device = self._arena, self._arena.device
        pairs = zip(self.plans, self.nodes, strict=True)
        waiting = {plan: node.names[0] for plan, node in pairs if not plan.is_built}
        build = functools.cache(lambda plan: built(waiting.get(plan, ""), device, plan))
        # If a packer's pipeline is refused, `built` takes another config.
        with building.meanwhile(device, build, waiting), contextlib.suppress(PipelineError):
            for constant in self._weights:
                shared.loaded(constant)
        if (plans := [watched(device, build(plan)) for plan in self.plans]) != self.plans:
            self._place(plans)
        programs = [NodeProgram(plan.program, plan.packers) for plan in plans]
        whole = linked(self.wiring, programs, self._placed, shared.block_bytes, self._frugal)
        steps = iter(whole.steps)
        layers = [
            Layer(node.label, node.names, plan, [*itertools.islice(steps, len(plan.program.steps))])
            for node, plan in zip(self.nodes, plans, strict=True)
        ]
        return whole._replace(layers=layers, lifetimes=self.wiring.lifetimes)

    def _place(self, plans: list[Plan]) -> None:
        self.plans = plans
        workspaces = [plan.schedule.workspaces for plan in plans]
        self._placed = self.wiring.placed(workspaces, self._arena.device.runtime)
        self._weights = [
            Constant(home, plan.packers.get(role))
            for operands, plan in zip(self.wiring.operands, plans, strict=True)
            for role, home, _ in operands
            if isinstance(home, Snapshot)
        ]
        tables = [data for plan in set(plans) for data in plan.schedule.tables.values()]
        self.table_bytes = sum([data.nbytes for data in tables]) if self._frugal else 0
        """The bytes of the tables that each run brings."""
        constants = self._weights + ([] if self._frugal else [*map(table_of, tables)])
        self.footprint = Footprint.of(constants, self._placed[1], self._port_bytes)


def wired(graph: Graph) -> Wiring:
    ports = {value: f"argument {at}" for at, value in enumerate(graph.arguments)}
    ports |= {value.base or value: f"result {at}" for at, value in enumerate(graph.results)}
    numbers: dict[Value, int] = {}
    lifetimes: list[Lifetime] = []

    def home(base: Value, at: int) -> int | str | Snapshot:
        if base.constant is not None:
            return base.constant.snapshot
        if base in ports:
            return ports[base]
        if (number := numbers.setdefault(base, len(numbers))) == len(lifetimes):
            lifetimes.append(Lifetime(base.view.extent * base.view.itemsize, at, at))
        lifetimes[number] = Lifetime(*lifetimes[number][:2], at)
        return number

    operands = [
        [
            NodeOperand(role, home(v.base or v, at), _whole_periods(v.view))
            for role, v in (node.inputs | node.outputs).items()
        ]
        for at, node in enumerate(graph.nodes())
    ]
    results = [View.dense(y.shape, y.dtype, y.view.order) for y in graph.results]
    return Wiring(operands, lifetimes, [value.type.nbytes for value in graph.arguments], results)


def _whole_periods(view: View) -> int:
    """The part of its offset that no plan knows, in bytes."""
    return view.offset // period(view) * period(view) * view.itemsize


def views_of(node: Node, shared: Arena, frugal: bool = False) -> dict[str, View]:
    """As the node's plan sees them. The rest of each offset is in the wiring."""
    keeps_layouts = not frugal and "repack" not in shared.device.switches.disabled

    def seen(view: View) -> View:
        if type(view.offset) is int and view.offset < period(view) and keeps_layouts:
            return view
        return view._replace(
            offset=view.offset % period(view), constant=view.constant and keeps_layouts
        )

    return {role: seen(value.view) for role, value in (node.inputs | node.outputs).items()}


def sparing(plan: Plan, operands: Sequence[NodeOperand], shared: Arena) -> Plan:
    """The plan, or one that takes its weights as they are on the device already.

    Otherwise each new size could add a copy of them.
    """
    for role, home, _ in operands:
        if role in plan.packers and isinstance(home, Snapshot):
            loaded = shared.layouts(home)
            if loaded and plan.packers[role].layout not in loaded:
                return Plan(shared.device, plan.op, plan.views, loaded=loaded)
    return plan
