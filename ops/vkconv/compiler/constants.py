"""A trace's constants. The plans of one function share them, and fold each op on them once."""

from collections.abc import Container, Hashable, Mapping

from vkconv.compiler import host
from vkconv.compiler.apply import run
from vkconv.core.context import Device
from vkconv.core.storage import Snapshot, Storage, digest
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights, from_array, frozen
from vkconv.ir.memo import Memo
from vkconv.ir.op import Op, Types

_FEW = 64
"""So few elements on the host are known by their values, and folded anew for each plan."""
_MOST_GROWN = 1 << 22
"""The elements of a folded result that is much larger than its operands, such as a mask."""


class Constants:
    def __init__(self, device: Device, memo: Memo, own: Container[Storage]) -> None:
        """`own` has the storages that the trace has made."""
        self._device, self._memo, self._own = device, memo, own
        self.captured: dict[Storage, Hashable] = {}
        """What the caller may change later, each with its present state."""

    def weights(self, x: Tensor) -> Weights:
        """The values of a tensor that is not traced."""
        key = self._key(x)
        if x.is_whole and x.storage.snapshot is not None and not _is_few(x):
            return frozen(x)
        return self._memo.get(key, lambda: frozen(x))

    def folds(self, given: Mapping[str, Tensor], types: Types) -> bool:
        if any(each.storage.is_traced for each in given.values()):
            return False
        size = types["y"].size
        return size <= _MOST_GROWN or size <= 8 * sum(map(_distinct, given.values()))

    def fold(self, name: str, op: Op, given: Mapping[str, Tensor], types: Types) -> list[Weights]:
        on_host = host.evaluates(op, given)

        def results() -> list[Weights]:
            if on_host:
                return [from_array(host.evaluated(op, given, types["y"]))]
            made = run(name, op, {role: _transient(x) for role, x in given.items()}, self._device)
            if any(x.storage.host is None for x in given.values()):  # They stay on the device.
                return [Weights.of(Snapshot(y.storage), y.shape) for y in made]
            return [from_array(y.numpy()) for y in made]

        if on_host and types["y"].size <= _FEW and not any(map(self._may_change, given.values())):
            return results()
        key = op, *[(role, self._key(x), x.is_weak) for role, x in given.items()]
        return self._memo.get(key, results)

    def _key(self, x: Tensor) -> Hashable:
        """It is equal for two tensors only if their values are."""
        storage = x.storage
        if self._may_change(x):
            self.captured.setdefault(storage, storage.state())
            return self.captured[storage], x.view
        if storage.snapshot is not None and not _is_few(x):
            return storage.snapshot, x.view
        return digest(x.host), x.dtype

    def _may_change(self, x: Tensor) -> bool:
        storage = x.storage
        is_frozen = storage.snapshot is not None and not x.is_writable
        return storage.is_lent or not (is_frozen or storage.device is None or storage in self._own)


def _is_few(x: Tensor) -> bool:
    return x.size <= _FEW and x.storage.host is not None


def _distinct(x: Tensor) -> int:
    """The elements that it takes to store x."""
    array = x.storage.host
    return 1 if array is not None and not any(array.strides) else min(x.size, x.view.extent)


def _transient(x: Tensor) -> Tensor:
    """It goes to the device for one call, and leaves no copy there."""
    return x if (array := x.host) is None else Tensor.on_host(array)
