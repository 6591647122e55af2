"""A run of ATen nodes as one compiled function."""

import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.plans import Plans, Sharing
from vkconv.core.context import Device
from vkconv.core.dtypes import INT64
from vkconv.core.operands import constant, is_weights
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, c_order, inverse
from vkconv.core.weights import Weights
from vkconv.functional.shape import transpose
from vkconv.ir.contraction import Precision
from vkconv.torch import transfer
from vkconv.torch.partition import Step
from vkconv.torch.registry import RANDOM
from vkconv.torch.transfer import Held
from vkconv.torch.translation import translate
from vkconv.torch.types import memory_order


class Setup(NamedTuple):
    device: Device
    sharing: Sharing
    precision: Precision = "full"
    memory: int | None = None


class _Number(NamedTuple):
    value: Any
    text: str
    """It tells apart numbers that are equal, such as 0.0 and −0.0."""


@dataclass(frozen=True)
class _Signature:
    """For each input: a constant, a number, or the order of the next argument."""

    inputs: tuple[Weights | _Number | Order, ...]


class Stage:
    def __init__(
        self,
        step: Step,
        setup: Setup,
        for_host: Collection[fx.Node],
        for_device: Collection[fx.Node],
    ) -> None:
        """The last two have the nodes whose values are needed on each side by something else."""
        self.inputs, self._nodes, self._setup = step.inputs, step.nodes, setup
        needed = [node for node in step.nodes if node in for_host or node in for_device]
        tensors = [node for node in needed if isinstance(node.meta.get("val"), torch.Tensor)]
        self._numbers = [node for node in needed if node not in tensors]
        self._kept = [node for node in tensors if node not in for_host]
        self._returned = {n: memory_order(n.meta["val"]) for n in tensors if n in for_host}
        self._draws = sum([str(node.target) in RANDOM for node in step.nodes])
        self._by_constants: dict[Hashable, tuple[Plans, object]] = {}

    def draw_keys(self) -> list[Tensor]:
        """From PyTorch's generator, so that its seed decides them."""
        if not self._draws:
            return []
        keys = torch.randint(-(2**63), 2**63 - 1, (self._draws,), device="cpu")
        return [constant(transfer.array_of(keys), INT64)]

    def start(self, inputs: Sequence[Any], keys: list[Tensor]) -> Callable[[], dict[fx.Node, Any]]:
        """Each input is `Held` or a number. Returns what gives the results, which are so too."""
        arrays, signature, owners = [], list[Any](), []
        for each in inputs:
            if not isinstance(each, Held):
                signature.append(_Number(each, repr(each)))
            elif is_weights(each.operand):
                signature.append(each.operand)
                owners.append(each.owner)
            else:
                signature.append(each.order)
                arrays.append(each.operand)
        device, _, precision, memory = self._setup
        settings = Settings(device, precision, memory, len(self._kept))
        call = FunctionCall(self.trace, (_Signature(tuple(signature)), arrays, keys), settings)
        finish = self._compiled(owners).start(call)
        return lambda: self._results(*finish())

    def trace(self, signature: _Signature, arrays: list[Tensor], keys: list[Tensor]) -> Any:
        given, values = iter(arrays), dict[fx.Node, Any]()
        for node, each in zip(self.inputs, signature.inputs, strict=True):
            if isinstance(each, Weights):
                values[node] = each
            elif isinstance(each, _Number):
                values[node] = each.value
            else:
                values[node] = _transposed(next(given), inverse(each))
        streams = (each[at] for each in keys for at in range(self._draws))
        for node in self._nodes:
            values[node] = translate(node, values, streams)
        kept = [_tensor(values[node]) for node in self._kept]
        returned = [_tensor(_transposed(values[n], order)) for n, order in self._returned.items()]
        numbers = [values[node] for node in self._numbers]
        return kept, returned, numbers

    def _compiled(self, owners: list[object]) -> Plans:
        """The plans hold their constants, so they are dropped as soon as one of those is stale."""
        table, key = self._by_constants, tuple(map(id, owners))
        if (found := table.get(key)) is None:
            watchers = [weakref.ref(owner, lambda _: table.pop(key, None)) for owner in owners]
            compiled = Plans("torch.compile", self._setup.sharing)
            found = table[key] = compiled, watchers
        return found[0]

    def _results(self, kept: list[Tensor], returned: list[Tensor], numbers: list[Any]) -> Any:
        results = dict(zip(self._numbers, numbers, strict=True))
        for node, tensor in zip(self._kept, kept, strict=True):
            tensor = _transposed(tensor, order := tensor.view.order)
            # What waits for a later stage is in no plan, so it would not count toward a budget.
            if self._setup.memory is not None and tensor.storage.host is None:
                tensor = Tensor.on_host(tensor.numpy(), device=tensor.device)
            results[node] = Held(tensor, order)
        for (node, order), tensor in zip(self._returned.items(), returned, strict=True):
            results[node] = Held(tensor, order)
        return results


def _transposed(x: Any, order: Order) -> Any:
    return x if order == c_order(len(order)) else transpose(x, order)


def _tensor(x: Tensor) -> Tensor:
    """A compiled function would return `Weights` as they are."""
    return Tensor(x.storage, x.view) if is_weights(x) else x
