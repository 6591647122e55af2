"""An ATen graph that PyTorch can call, as the steps of `compiler/stages.py`.

A node's value has a name on each side. The step that makes it gives it to each side that needs it:
to the host as PyTorch's tensor, and to the device as ours. Numbers are the same on both.
"""

import functools
import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import fx

from vkconv.compiler import running, stages
from vkconv.compiler.flights import Started
from vkconv.compiler.stages import GraphStep, SlottedNode, StageSetup
from vkconv.core.dtypes import INT64
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.core.view import c_order
from vkconv.torch import partition, transfer
from vkconv.torch.registry import RANDOM
from vkconv.torch.saved import OnDevice
from vkconv.torch.translation import translate
from vkconv.torch.types import OutOfRangeError, is_a_tensor, memory_order
from vkconv.torch.weights import WeightsOfCall

_Name: TypeAlias = tuple[fx.Node, bool]
"""A node, and whether its value is meant on the host."""
_Value: TypeAlias = Any
"""A tensor of either kind, a number or a tuple. Its node and its side say which."""
_AtenStep: TypeAlias = GraphStep[fx.Node, _Name]

_HOST, _DEVICE = True, False


class AtenProgram:
    def __init__(
        self,
        module: fx.GraphModule,
        setup: StageSetup,
        weights: Mapping[int, bool],
        user_outputs: int | None = None,
        shares_memory: bool = True,
    ) -> None:
        """`weights` are inputs, each with whether it may be taken as a constant. The outputs after
        `user_outputs` are saved for the backward pass. Without `shares_memory`, none is a view.
        """
        graph, self._setup = module.graph, setup
        slots = partition.slots(graph, setup.device, user_outputs if shares_memory else 0)
        slotted = [_slotted(node, slot) for node, slot in slots.items()]
        in_stages = [each.node for each in slotted if not stages.is_on_host(each.slot)]
        on_device = {each for node in in_stages for each in (node, *node.all_input_nodes)}

        outputs = partition.outputs_of(graph)
        self._returned = outputs[:user_outputs]
        self._saved = outputs[len(self._returned) :]
        self._saved_on_device = {*filter(is_a_tensor, on_device.intersection(self._saved))}
        needed = {(node, _HOST) for node in self._returned}
        needed |= {(node, node not in self._saved_on_device) for node in self._saved}
        self._steps = stages.cut(slotted, needed)
        self._stages = {step: _AtenStage(step, setup) for step in self._steps if not step.on_host}

        self._placeholders = graph.find_nodes(op="placeholder")
        self._attributes = {
            node: operator.attrgetter(node.target)(module)
            for node in graph.find_nodes(op="get_attr")
        }
        needed.update(*[step.inputs for step in self._steps])
        sources = {*self._placeholders, *self._attributes}
        static = {self._placeholders[at]: is_constant for at, is_constant in weights.items()}
        static |= {n: True for n, each in self._attributes.items() if torch.is_tensor(each)}
        self._weights = {(n, _DEVICE): c for n, c in static.items() if (n, _DEVICE) in needed}
        self._inputs = [name for name in needed - self._weights.keys() if name[0] in sources]

    def __call__(self, arguments: list[_Value]) -> list[_Value]:
        given = dict(zip(self._placeholders, arguments, strict=True)) | self._attributes
        values = self._handed(given, self._inputs)
        weights = WeightsOfCall(self._setup.device, values)
        for name, may_be_constant in self._weights.items():
            weights.add(name, given[name[0]], may_be_constant)
        given.clear()
        arguments.clear()
        stages.run(self._steps, values, functools.partial(self._run, weights), self._setup.memory)

        def for_backward(node: fx.Node) -> object:
            if node in self._saved_on_device:
                return OnDevice(values[node, _DEVICE], node.meta["val"].dtype)
            return values[node, _HOST]

        returned = fx.map_arg(self._returned, lambda node: values[node, _HOST])
        return [*returned, *fx.map_arg(self._saved, for_backward)]

    def _run(
        self, weights: WeightsOfCall[_Name], step: _AtenStep, inputs: list[_Value]
    ) -> list[_Value]:
        if not step.on_host:
            return self._stages[step].run(inputs, weights)
        made = {node: value for (node, _), value in zip(step.inputs, inputs, strict=True)}
        for node in step.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), made.__getitem__)
            made[node] = node.target(*args, **kwargs)
        return [*self._handed(made, step.outputs).values()]

    def _handed(self, made: Mapping[fx.Node, _Value], names: list[_Name]) -> dict[_Name, _Value]:
        """PyTorch's values, on the sides that want them. What is saved is uploaded only once."""
        found = {}
        for node, on_host in names:
            value = made[node]
            if type(value) is OnDevice:
                value = value.on_host(memory_order(node.meta["val"])) if on_host else value.tensor
            elif not on_host and node in self._saved_on_device:
                value = transfer.uploaded(value, self._setup.device)
            elif not on_host and isinstance(value, torch.Tensor):
                value = transfer.borrowed(value)
            found[node, on_host] = value
        return found


class _AtenStage:
    def __init__(self, step: _AtenStep, setup: StageSetup) -> None:
        self._step, self._setup = step, setup
        outputs = dict.fromkeys(node for node, _ in step.outputs)
        for_host = [node for node, on_host in step.outputs if on_host and is_a_tensor(node)]
        self._orders = {node: memory_order(node.meta["val"]) for node in for_host}
        """What the host gets is computed in the order in which eager PyTorch has it in memory."""
        kept = [node for node in outputs if is_a_tensor(node) and node not in self._orders]
        self._results = list(dict.fromkeys([*kept, *outputs]))
        self._plans = stages.DeviceStage("torch.compile", len(kept))
        self._draws = sum([str(node.target) in RANDOM for node in step.nodes])

    def run(self, inputs: list[_Value], weights: WeightsOfCall[_Name]) -> list[_Value]:
        made = dict(zip(self._results, self._computed(inputs, weights), strict=True))
        for node, order in self._orders.items():
            if order != c_order(len(order)):
                made[node] = transfer.untransposed(made[node], order)
        on_host = made | {
            node: transfer.downloaded(made[node], node.meta["val"].dtype, order)
            for node, order in self._orders.items()
        }
        return [(on_host if side else made)[node] for node, side in self._step.outputs]

    def _computed(self, inputs: list[_Value], weights: WeightsOfCall[_Name]) -> list[_Value]:
        """The weights are checked while the device is at work. If one is stale, it starts again."""
        keys = self._draw_keys()
        try:
            try:
                started = self._start([*inputs, keys])
            except Exception:  # A guard may have failed on the values of a stale buffer.
                if not weights.renew_stale():
                    raise
            else:
                if not weights.renew_stale():
                    return started.finish()
                del started
            renewed = map(weights.values.__getitem__, self._step.inputs)
            return self._start([*renewed, keys]).finish()
        except IndexError as error:
            raise OutOfRangeError(str(error)) from None

    def _start(self, inputs: list[_Value]) -> Started[list[_Value]]:
        plans, call = self._plans.bind(self._trace, inputs, self._setup)
        return running.start(plans, call, self._for_host)

    def _for_host(self, results: list[_Value]) -> list[_Value]:
        return [y for node, y in zip(self._results, results, strict=True) if node in self._orders]

    def _draw_keys(self) -> Tensor | None:
        """From PyTorch's generator, so that its seed decides them."""
        if not self._draws:
            return None
        keys = torch.randint(-(2**63), 2**63 - 1, (self._draws,), device="cpu")
        return constant(transfer.array_of(keys), INT64)

    def _trace(self, inputs: list[_Value]) -> list[_Value]:
        *inputs, keys = inputs
        made = {node: value for (node, _), value in zip(self._step.inputs, inputs, strict=True)}
        streams = iter(() if keys is None else keys)
        for node in self._step.nodes:
            made[node] = translate(node, made, streams)
        for node, order in self._orders.items():
            if order != c_order(len(order)):
                made[node] = made[node].transpose(order)
        return [made[node] for node in self._results]


def _slotted(node: fx.Node, slot: int) -> SlottedNode[fx.Node, _Name]:
    reads = [(each, stages.is_on_host(slot)) for each in node.all_input_nodes]
    return SlottedNode(node, slot, reads, [(node, _HOST), (node, _DEVICE)])
