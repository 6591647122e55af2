"""Giving each node its slot, so that a stage ends where the host has to read a tensor's values.

Each node gets the earliest slot that its inputs allow. A value is *known* if it follows from
constants, from shapes and from what the host has read. A node that makes one *floats*: each step
that needs it works it out again, as that step is planned. So does a step that needs the shape of a
tensor which it reads anyway.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from vkconv.compiler import stages
from vkconv.compiler.stages import GraphStep, SlottedNode, first_slot
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.onnx import elements
from vkconv.onnx.model import Model, OnnxNode
from vkconv.onnx.operators import OPERATORS

_ELEMENTS = {elements.number_of(dtype) for dtype in DEVICE_TYPES}


def steps(model: Model, read: Collection[str]) -> dict[GraphStep[int, str], set[str]]:
    """Each step, with the inputs whose values a stage is planned for or the host reads.

    A step has the places of its nodes. `read` has the outputs that the host will look at.
    """
    nodes, constants, outputs = model.nodes, model.constants, [o.name for o in model.outputs]
    placing = _Placing(model, _read_by_host(nodes, read))
    for node in nodes:
        placing.place(node)
    for name in outputs:
        if maker := placing.floating.get(name):
            placing.placed[first_slot(placing.slots[name], on_host=False)].append(maker)
        elif name in placing.describing:
            placing.placed[placing.slots[name]].append(placing.describing[name])

    order = {node: at for at, node in enumerate(nodes)}
    slotted = [
        SlottedNode(
            order[node], slot, [name for name in node.reads if name not in constants], node.makes
        )
        for slot in range(max(placing.placed, default=0), -1, -1)
        for node in sorted(placing.with_floating(slot), key=order.__getitem__)
    ]
    found = {}
    for step in stages.cut(slotted, outputs):
        needs = map(_looks_at if step.on_host else _needs_values, [nodes[at] for at in step.nodes])
        found[step] = placing.known.union(*needs).intersection(step.inputs)
    return found


class _Placing:
    def __init__(self, model: Model, read: set[str]) -> None:
        self.slots: dict[str, int] = defaultdict(int)
        """The first slot in which each value is there."""
        self.known = set(model.constants)
        self.floating: dict[str, OnnxNode] = {}
        self.describing: dict[str, OnnxNode] = {}
        """By their results, nodes such as `Shape`. Each has a slot, and goes there if need be."""
        self.placed: dict[int, list[OnnxNode]] = defaultdict(list)
        self._read = read
        self._foreign = {each.name for each in model.inputs if _is_foreign(each.element)}
        """The values of a type that the device lacks."""
        self._foreign |= {n for n, x in model.constants.items() if x.dtype not in DEVICE_TYPES}

    def place(self, node: OnnxNode) -> None:
        operator, slots, needs = OPERATORS[node.op], self.slots, _needs_values(node)
        others = [name for name in node.reads if name not in needs]
        downloaded = [first_slot(slots[name], True) for name in needs if name not in self.known]
        slot = max([0, *downloaded, *map(slots.__getitem__, node.reads)])
        self._foreign.update(_foreign_outputs(node, self._foreign))
        if not operator.on_host and self.known.issuperset(others):
            self.known.update(node.makes)
            self.floating |= dict.fromkeys(node.makes, node)
        else:
            on_host = operator.on_host or not self._foreign.isdisjoint([*others, *node.makes])
            on_host |= operator.never_shrinks and not self._read.isdisjoint(node.makes)
            if (operator.blind or operator.describes) and others and others[0] not in self.known:
                on_host |= slots[others[0]] < first_slot(slot, False)  # No stage need take it in.
            slot = first_slot(slot, on_host)
            if operator.describes:
                self.known.update(node.makes)
                self.describing |= dict.fromkeys(node.makes, node)
            else:
                self.placed[slot].append(node)
        slots |= dict.fromkeys(node.makes, slot)

    def with_floating(self, slot: int) -> set[OnnxNode]:
        """The slot's nodes, and the floating ones that they need. Later slots have to go first."""
        nodes = self.placed[slot]
        found, waiting = set(nodes), [name for node in nodes for name in node.reads]
        tensors = {*waiting, *(name for node in nodes for name in node.makes)}
        while waiting:
            node = self.floating.get(name := waiting.pop()) or self.describing.get(name)
            if node is None or node in found:
                continue
            if name in self.floating or self.slots[name] == slot or tensors.issuperset(node.reads):
                found.add(node)
                waiting += node.reads
            else:
                self.placed[self.slots[name]].append(node)
        return found


def _foreign_outputs(node: OnnxNode, foreign: set[str]) -> list[str]:
    """The outputs whose type the device lacks, by the type variables of ONNX's own schema."""
    if named := next(filter(None, map(node.attributes.get, ("to", "dtype", "output_dtype"))), 0):
        return node.makes if _is_foreign(named) else []
    if (dtype := getattr(node.attributes.get("value"), "dtype", None)) is not None:
        return [] if dtype in DEVICE_TYPES else node.makes
    if foreign.isdisjoint(node.inputs):
        return []
    import onnx  # Few models have such types.

    if not onnx.defs.has(node.op):
        return node.makes
    schema, found = onnx.defs.get_schema(node.op), []
    variables = {
        each.type_str: name for each, name in zip(schema.inputs, node.inputs, strict=False)
    }
    for at, name in enumerate(node.outputs):
        output = schema.outputs[min(at, len(schema.outputs) - 1)]  # The last may be variadic.
        source = variables.get(output.type_str) if output.is_homogeneous else None
        if name and len(output.types) > 1 and (not source or source in foreign):
            found.append(name)
    return found


def _read_by_host(nodes: Sequence[OnnxNode], outputs: Collection[str]) -> set[str]:
    """The values that decide a plan, and the small ones that lead to them."""
    read = set(outputs)
    for node in reversed(nodes):
        if OPERATORS[node.op].never_shrinks and not read.isdisjoint(node.makes):
            read.update(node.reads)
        read.update(_needs_values(node))
    return read


def _needs_values(node: OnnxNode) -> list[str]:
    places = OPERATORS[node.op].known_places()
    names = [name for at, name in enumerate(node.inputs) if name and at in places]
    return [*names, *dict(node.conditions)]


def _looks_at(node: OnnxNode) -> Sequence[str]:
    """The inputs whose values matter to a node on the host."""
    return _needs_values(node) if OPERATORS[node.op].describes else node.reads


def _is_foreign(element: int) -> bool:
    return bool(element) and element not in _ELEMENTS
