"""An ATen graph that PyTorch can call: its steps, and the copies between them."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from vkconv.core.context import Device
from vkconv.torch import partition, transfer, weights
from vkconv.torch.saved import OnDevice
from vkconv.torch.stage import Setup, Stage
from vkconv.torch.transfer import Held
from vkconv.torch.types import memory_order


class Program:
    def __init__(
        self,
        module: fx.GraphModule,
        setup: Setup,
        weights: Mapping[int, bool],
        user_outputs: int | None = None,
        shares_memory: bool = True,
    ) -> None:
        """`weights` are inputs, each with whether it may be taken as a constant. The outputs after
        `user_outputs` are saved for the backward pass. Without `shares_memory`, none is a view.
        """
        self._boxed_call = True  # AOTAutograd then passes a list, which may be emptied.
        graph, self._device = module.graph, setup.device
        steps = partition.steps(graph, setup.device, user_outputs if shares_memory else 0)
        self._placeholders = graph.find_nodes(op="placeholder")
        self._attributes = {
            node: operator.attrgetter(node.target)(module)
            for node in graph.find_nodes(op="get_attr")
        }
        outputs = partition.outputs_of(graph)
        self._returned = outputs[:user_outputs]
        self._saved = outputs[len(self._returned) :]

        staged = {node for step in steps if not step.on_host for node in step.inputs}
        for_host = {node for step in steps if step.on_host for node in step.inputs}
        for_host, for_device = for_host | {*self._returned}, staged | {*self._saved}
        self._steps = [s if s.on_host else Stage(s, setup, for_host, for_device) for s in steps]
        self._spent = _spent([step.inputs for step in steps], outputs)
        self._inputs = [step.inputs for step in steps]

        static = {self._placeholders[at]: constant for at, constant in weights.items()}
        static |= {
            n: True for n, each in self._attributes.items() if isinstance(each, torch.Tensor)
        }
        self._weights = {node: constant for node, constant in static.items() if node in staged}
        self._kept_inputs = staged & {*self._saved} - self._weights.keys()
        self._orders = functools.cache(lambda node: memory_order(node.meta["val"]))

    def __call__(self, arguments: list[Any]) -> list[Any]:
        values = _Values(self._device, dict(zip(self._placeholders, arguments, strict=True)))
        values.host |= self._attributes
        arguments.clear()
        for node, may_be_constant in self._weights.items():
            values.add_weight(node, may_be_constant)
        for step, inputs, spent in zip(self._steps, self._inputs, self._spent, strict=True):
            if isinstance(step, Stage):
                self._run_stage(step, values)
            else:
                # The last step may write to inputs, which a result on the host could still read.
                is_last = step is self._steps[-1]
                self._download([*inputs, *self._returned * is_last], values)
                for node in step.nodes:
                    args, kwargs = fx.map_arg((node.args, node.kwargs), values.host.__getitem__)
                    values.host[node] = node.target(*args, **kwargs)
            values.drop(spent)
        self._download(self._returned, values)
        returned = fx.map_arg(self._returned, values.host.__getitem__)
        return [*returned, *fx.map_arg(self._saved, values.for_backward)]

    def _run_stage(self, stage: Stage, values: "_Values") -> None:
        keys = stage.draw_keys()

        def start() -> Any:
            return stage.start([values.held(n, n in self._kept_inputs) for n in stage.inputs], keys)

        try:
            finish = start()
        except IndexError:  # The indices may be those of a stale buffer.
            if not values.renew_stale_weights():
                raise
            finish = start()
        if values.renew_stale_weights():
            del finish
            finish = start()
        for node, result in finish().items():
            (values.device if isinstance(result, Held) else values.host)[node] = result

    def _download(self, nodes: Iterable[Any], values: "_Values") -> None:
        missing = [n for n in dict.fromkeys(nodes) if n in values.device and n not in values.host]
        wanted = [(values.device[n], n.meta["val"].dtype, self._orders(n)) for n in missing]
        values.host.update(zip(missing, transfer.downloaded(wanted), strict=True))


class _Weight(NamedTuple):
    node: fx.Node
    tensor: torch.Tensor
    mirror: weights.Mirror
    may_be_constant: bool


class _Values:
    """Those of one call, on each side. A value may be on both."""

    def __init__(self, device: Device, arguments: Mapping[fx.Node, Any]) -> None:
        self._device = device
        self.host = {n: each for n, each in arguments.items() if type(each) is not OnDevice}
        self.device = {n: each.held for n, each in arguments.items() if type(each) is OnDevice}
        self._unchecked: list[_Weight] = []

    def add_weight(self, node: fx.Node, may_be_constant: bool) -> None:
        tensor = self.host[node]
        mirror, is_current = weights.mirror_of(tensor, self._device)
        self.device[node] = mirror.held(tensor, self._device, may_be_constant)
        if not is_current:
            self._unchecked.append(_Weight(node, tensor, mirror, may_be_constant))

    def renew_stale_weights(self) -> bool:
        """Whether there were any."""
        stale = [each for each in self._unchecked if not each.mirror.matches(each.tensor)]
        self._unchecked = []
        for node, tensor, _, may_be_constant in stale:
            mirror = weights.renewed(tensor, self._device)
            self.device[node] = mirror.held(tensor, self._device, may_be_constant)
        return bool(stale)

    def held(self, node: fx.Node, keep: bool) -> Any:
        """For a stage. With `keep`, a tensor from the host stays on the device."""
        if node in self.device:
            return self.device[node]
        if not isinstance(value := self.host[node], torch.Tensor):
            return value
        if keep:
            return self.device.setdefault(node, transfer.uploaded(value, self._device))
        return transfer.on_host(value)

    def for_backward(self, node: fx.Node) -> Any:
        if node not in self.device:
            return self.host[node]
        return OnDevice(self.device[node], node.meta["val"].dtype)

    def drop(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            self.host.pop(node, None)
            self.device.pop(node, None)


def _spent(inputs: list[list[fx.Node]], outputs: Iterable[Any]) -> list[list[fx.Node]]:
    """For each step, the values that nothing reads after it."""
    last_use = {node: at for at, own in enumerate(inputs) for node in own}
    last_use |= dict.fromkeys(outputs, len(inputs))
    return [[node for node in own if last_use[node] == at] for at, own in enumerate(inputs)]
