"""A graph with its kernels chosen and its memory laid out. Nothing is built or allocated yet, so
it is cheap to find out whether it fits.
"""

import math
from collections.abc import Hashable, Sequence

from vkconv.compiler import arena
from vkconv.compiler.arena import Lifetime
from vkconv.compiler.plan import Packer, Plan, plan_for
from vkconv.core.context import Device
from vkconv.core.view import View
from vkconv.core.weights import Weights
from vkconv.ir.graph import Graph, Node, Value
from vkrt import OutOfMemoryError

ALIGNED = 8  # Elements. A plan serves all views whose offsets differ by multiples of this.


class Placement:
    def __init__(
        self, device: Device, graph: Graph, frugal: bool = False, most: float = math.inf
    ) -> None:
        """It takes over a graph that has been through all the passes.

        If `frugal`, the weights stay plain, and each run packs them and brings its own tables. If
        the values alone are over `most` bytes, it raises `OutOfMemoryError` before it chooses a
        kernel.
        """
        self.device, self.nodes, self.frugal = device, graph.nodes(), frugal
        self.arguments, self.results = graph.arguments, graph.results
        self.port_bytes = sum([value.type.nbytes for value in (*self.arguments, *self.results)])
        ports = {*self.arguments, *(value.base or value for value in self.results)}
        self.lifetimes = _lifetimes(self.nodes, ports)
        """The lifetime of each value in the arena."""

        # Planning for a value that cannot fit could take hours, even if it is only a view.
        used = [v for node in self.nodes for v in (node.y, *node.inputs.values()) if v.producer]
        graph.clear()
        device.runtime.check_size(max([v.type.nbytes for v in (*used, *ports)], default=0))
        if most < math.inf and self.port_bytes + arena.most_alive(self.lifetimes.values()) > most:
            raise OutOfMemoryError(f"its values take more than {most:,} bytes")
        keeps_layouts = not frugal and "repack" not in device.switches.disabled
        self.place([_plan(device, node, keeps_layouts) for node in self.nodes])

    def place(self, plans: list[Plan]) -> None:
        """Lay out the memory for these plans. A workspace's key is its node and its name."""
        self.plans, lifetimes = plans, dict(self.lifetimes)
        self.constants: dict[Hashable, int] = {}
        """The bytes of the weights, in each layout, and of the tables."""
        self.tables: dict[Hashable, int] = {}
        """The bytes of the tables that each run brings."""
        self.packing_bytes = 0
        """The bytes of the largest plain weights, which are on the device while they are packed."""
        for at, (node, plan) in enumerate(zip(self.nodes, plans, strict=True)):
            for name, size in plan.schedule.workspaces.items():
                lifetimes[node, name] = Lifetime(size, at, at)
            for name, data in plan.schedule.tables.items():
                (self.tables if self.frugal else self.constants)[plan, name] = data.nbytes
            for role, value in node.inputs.items():
                if (weights := (value.base or value).constant) is not None:
                    packer = plan.packers.get(role)
                    size = weights.snapshot.nbytes
                    if packer:
                        self.packing_bytes = max(self.packing_bytes, size)
                        size = packer.packing.nbytes
                    self.constants[key_of(weights, packer)] = size
        self.device.runtime.check_size(max([life.size for life in lifetimes.values()], default=0))
        self.offsets, self.arena_bytes = arena.place(lifetimes, arena.block_bytes(self.device.info))


def key_of(weights: Weights, packer: Packer | None) -> Hashable:
    """The key of one layout of the weights. It does not keep them alive."""
    return id(weights.snapshot), packer and packer.packing


def _plan(device: Device, node: Node, keeps_layouts: bool) -> Plan:
    def seen(view: View) -> View:
        if view.offset < ALIGNED and (keeps_layouts or not view.constant):
            return view
        return view._replace(offset=view.offset % ALIGNED, constant=view.constant and keeps_layouts)

    views = {role: seen(value.view) for role, value in (node.inputs | node.outputs).items()}
    plan = plan_for(node.names[0], device, node.op, views)
    for role, packer in plan.packers.items():
        weights = (node.inputs[role].base or node.inputs[role]).constant
        loaded = weights.snapshot.packings(device) if weights is not None else ()
        if loaded and packer.packing not in loaded:  # Each new size could add a copy of them.
            return Plan(device, node.op, views, loaded=loaded)
    return plan


def _lifetimes(nodes: Sequence[Node], ports: set[Value]) -> dict[Hashable, Lifetime]:
    found: dict[Hashable, Lifetime] = {}
    for at, node in enumerate(nodes):
        for value in (*node.inputs.values(), *node.outputs.values()):
            base = value.base or value
            if life := found.get(base):
                found[base] = Lifetime(life.size, life.first, at)
            elif base.constant is None and base not in ports:
                found[base] = Lifetime(base.view.extent * base.view.itemsize, at, at)
    return found
