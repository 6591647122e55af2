"""Tracing: running a function on tensors that have no values yet.

A graph's values are written once. So a write through a view gives its storage a new value, and
the storage's other views are then taken anew from that.
"""

import contextlib
from collections.abc import Hashable, Iterator, Mapping

from vkconv.compiler.apply import Executor, check_types, executor, infer
from vkconv.compiler.constants import Constants
from vkconv.compiler.updates import written
from vkconv.core.context import Device
from vkconv.core.dtypes import Dtype, Shape, hollow
from vkconv.core.operands import common_device, is_weights
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor, dense
from vkconv.core.varying import any_varies, key_of
from vkconv.core.weights import Weights, from_array, frozen
from vkconv.ir.elementwise import COPY, Elementwise
from vkconv.ir.graph import Graph, Value
from vkconv.ir.memo import Memo
from vkconv.ir.movement import Expand, Movement, Slice
from vkconv.ir.op import Op, Types

_MOST_REPEATED = 1 << 16  # Elements of a constant that only repeats a smaller one.


class Trace(Executor):
    """An op whose operands are all constants is not recorded: it is folded."""

    def __init__(self, device: Device, memo: Memo) -> None:
        self.device, self.graph = device, Graph(memo)
        self.label = ""
        """Given to the nodes that are recorded from now on."""
        self.writes: dict[Storage, list[tuple[list[Movement], Tensor]]] = {}
        """For each argument that may be written: the way to each view of it that was, and what
        went there.
        """
        self._arguments: set[Storage] = set()
        self._values: dict[Storage, dict[Hashable, Value]] = {}
        """For each storage that was made in this trace, its views that the graph has."""
        self._origins: dict[Tensor, tuple[Tensor, Movement]] = {}
        """How each view of those storages was taken."""
        self.constants = Constants(device, memo, own=self._values)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = executor.set(self)
        try:
            yield
        finally:
            executor.reset(token)

    def argument(self, shape: Shape, dtype: Dtype) -> Tensor:
        tensor = self.tensor_of(self.graph.argument(shape, dtype))
        self._arguments.add(tensor.storage)
        return tensor

    def tensor_of(self, value: Value) -> Tensor:
        """With storage of its own."""
        view = dense(value.shape, value.dtype)
        storage = Storage(view.size, value.dtype, self.device)
        self._values[storage] = {key_of(view): value}
        return Tensor(storage, view, is_whole=True)

    def value_of(self, x: Tensor, name: str = "copy") -> Value:
        if not x.storage.is_traced:
            return self._constant(x)
        if (values := self._values.get(x.storage)) is None:
            x.storage.on(self.device)  # It says that another trace has made it.
        assert values is not None
        if (key := key_of(x.view)) not in values:
            parent, op = self._origins[x]
            value = self.value_of(parent)
            is_same = parent.view == x.view
            values[key] = value if is_same else self._node(name, op, {"x": parent})[0]
        return values[key]

    def apply(self, name: str, op: Op, given: Mapping[str, Tensor]) -> list[Tensor]:
        types = infer(name, op, given)
        common_device(name, given.values(), self.device)
        if not types["y"].size:
            return [self._holding(from_array(hollow(*each[:2]))) for each in types.values()]
        if op.folds and self.constants.folds(given, types) and not any_varies(op):
            return [*map(self._holding, self.constants.fold(name, op, given, types))]
        return [*map(self.tensor_of, self._node(name, op, given, types))]

    def apply_into(self, name: str, op: Op, given: Mapping[str, Tensor], out: Tensor) -> None:
        self.write(name, out, self.apply(name, op, given)[0])

    def move(self, name: str, op: Movement, x: Tensor) -> Tensor:
        if not x.storage.is_traced and any_varies(op):  # No constant's shape can vary.
            x = self.tensor_of(self._constant(x))
        y = super().move(name, op, x)
        if y.storage is x.storage and x.storage in self._values:
            if not y.size:
                return self._holding(from_array(hollow(y.shape, y.dtype)))
            self._origins[y] = x, op
            if y.storage.is_traced:
                self.value_of(y, name)
        return y

    def copy(self, x: Tensor, device: Device | None = None) -> Tensor:
        if device not in (None, self.device):
            return super().copy(x, device)
        if x.storage.is_traced:
            return self.tensor_of(self.value_of(x))
        return self._holding(self.constants.weights(x))

    def write(self, name: str, target: Tensor, source: Tensor) -> None:
        storage = target.storage
        if storage not in self._values:
            raise ValueError(
                f"{name}: a compiled function cannot write to a tensor that it has captured. "
                "Pass the tensor as an argument, and name that in compile(writes=...)"
            )
        if storage in self._arguments and storage not in self.writes:
            raise ValueError(
                f"{name}: this would change an argument of the compiled function. Name it in "
                "compile(writes=...), or leave it as it is, as with x = x + y for x += y"
            )
        if source.storage is storage and source.view == target.view:
            return
        if source.dtype != target.dtype:
            source = self.apply(name, Elementwise(COPY.steps, dtype=target.dtype), {"a": source})[0]
        whole = self.copy(self.move(name, Expand(target.shape), source))
        part, way = whole, list[Movement]()
        while target in self._origins:
            target, op = self._origins[target]
            whole = written(op, target, whole)
            way.insert(0, op)
        if (writes := self.writes.get(storage)) is not None:
            writes[:] = [*writes, (way, part)] if part.size < storage.size else [(way, part)]
        is_traced = whole.storage.is_traced
        self._values[storage] = {key_of(target.view): self.value_of(whole)} if is_traced else {}
        storage.snapshot = None if is_traced else self.constants.weights(whole).snapshot

    def _holding(self, weights: Weights) -> Tensor:
        """A constant of this trace. It can be written, and keeps its values after the trace."""
        tensor = weights.writable(self.device)
        self._values[tensor.storage] = {}
        return tensor

    def _node(
        self, name: str, op: Op, given: Mapping[str, Tensor], types: Types | None = None
    ) -> list[Value]:
        types = types or infer(name, op, given)
        check_types(name, (*given.values(), *types.values()))
        inputs = {role: self.value_of(x) for role, x in given.items()}
        return [*self.graph.append(op, inputs, types, name, self.label).outputs.values()]

    def _constant(self, x: Tensor) -> Value:
        """A large broadcast stays one."""
        if x.size <= _MOST_REPEATED:
            return self.graph.constant(self.constants.weights(x))
        array = x.storage.host
        is_one_value = array is not None and not any(array.strides)
        pairs = zip(x.shape, x.view.strides, strict=True)
        distinct = Slice(tuple([range(n if step and not is_one_value else 1) for n, step in pairs]))
        if distinct.result_shape(x.shape) == x.shape:
            return self.graph.constant(self.constants.weights(x))
        return self._node("expand", Expand(x.shape), {"x": self.move("slice", distinct, x)})[0]


def current() -> Trace | None:
    found = executor.get()
    return found if isinstance(found, Trace) else None


def packed(x: Tensor) -> Tensor:
    """What `pack` gives. A traced tensor stays one, since each call brings its values."""
    if is_weights(x):
        return x
    return executor.get().copy(x) if x.storage.is_traced else frozen(x)
