"""A function's plans, one for each signature: making and keeping them. `running.py` runs them."""

import contextlib
import gc
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import vkrt
from vkconv.compiler import fitting, passes, tree
from vkconv.compiler.calls import BoundCall, FunctionCall, Recorded, bound, record
from vkconv.compiler.explain import Explanation
from vkconv.compiler.fitting import Budget, OverBudgetError
from vkconv.compiler.plan import target_of, watcher
from vkconv.compiler.replay import Arena
from vkconv.core.cache import Cache
from vkconv.core.context import Device
from vkconv.core.dtypes import hollow
from vkconv.core.tensor import Tensor
from vkconv.ir import memo

# For each function. The plan that was used longest ago goes first.
MAX_PLANS = 128
_MAX_SHARE = 1 / 8  # The share of the device's memory that their own weights may hold.


class Planned(NamedTuple):
    recorded: Recorded
    runnable: fitting.Runnable
    arena: Arena
    memo: memo.Memo
    probes: Sequence[str]
    """The labels of the results that follow the recorded ones."""
    held: int
    """The bytes of the weights that no earlier plan had."""

    def room(self, memory: int | None) -> int | None:
        """What the weights leave of a budget. Later plans may have added some."""
        return None if memory is None else memory - self.arena.constant_bytes()

    def serves(self, own: BoundCall) -> bool:
        room = self.room(own.call.settings.memory)
        fits = room is None or self.runnable.nbytes <= room
        return fits and self.recorded.captures.hold(own.roots)


class Sharing:
    """What plans have in common: those of one function, or of functions that run in turn."""

    def __init__(self) -> None:
        self.constants = memo.Shared()
        self._arenas = weakref.WeakValueDictionary[Device, Arena]()  # The plans own them.

    def arena(self, device: Device) -> Arena:
        return self._arenas.get(device) or self._arenas.setdefault(device, Arena(device))


class Plans:
    """Each call brings the function. So its owner may hold these without forming a cycle."""

    def __init__(self, name: str, sharing: Sharing | None = None) -> None:
        self.name, self._shared = name, sharing or Sharing()
        self._by_signature: Cache[Planned] = Cache(MAX_PLANS)
        self._planning = threading.RLock()
        self.magnitudes: tuple[float, ...] = ()
        """The magnitudes of the latest arguments at "half"."""

    def explain(self, call: FunctionCall, timed: bool) -> Explanation:
        planned = self.planned(own := bound(self.name, call))
        return planned.runnable.explain(own.given, planned.room(call.settings.memory), timed)

    def foresee(self, call: FunctionCall) -> Any:
        """The results that are constants, and host zeros for the others. It only traces."""
        with self._planning:
            own = bound(self.name, call)
            recorded, graph = record(self.name, own, memo.Memo(self._shared.constants))
            graph.clear()
        zeros = [Tensor.on_host(hollow(y.shape, y.dtype)) for y in graph.results]
        return tree.rebuild(recorded.outline, iter(recorded.completed(zeros, own.device)))

    def planned(self, own: BoundCall) -> Planned:
        plans = self._by_signature
        try:
            planned = plans.get(own.key)
        except TypeError as error:
            raise TypeError(
                f"{self.name}: an argument that is not an array, or a tuple, list or dict of "
                f"them, is part of the signature and must be hashable ({error})"
            ) from None
        is_tuning = watcher.get() is not None  # The tuner has to see the planning.
        if planned and not is_tuning and planned.serves(own):
            return planned
        with self._planning:  # Calls that have their plan do not wait here.
            if (latest := plans.get(own.key)) is None or latest is planned:
                planned = latest = None
                plans.drop(own.key)
                latest = self._plan(own, self._budget(own))
            return plans.put(own.key, latest)

    def planned_with_less(self, own: BoundCall, shortage: str) -> Planned:
        """Other programs may have taken memory, or the driver may have less than it says."""
        arena = self._shared.arena(own.device)
        with self._planning:
            budget = self._budget(own).nbytes
            if failed := self._by_signature.get(own.key):
                budget = min(budget, arena.constant_bytes() + failed.runnable.nbytes // 2)
            else:
                budget //= 2
            del failed
            arena.clear()
            try:
                planned = self._plan(own, Budget(budget, given=True))
            except OverBudgetError:
                raise vkrt.OutOfMemoryError(shortage) from None
            message = f"{self.name}: {shortage}. It was planned again, within {budget:,} bytes"
            warnings.warn(message, RuntimeWarning, stacklevel=6)
            return self._by_signature.put(own.key, planned)

    def _budget(self, own: BoundCall) -> Budget:
        if (memory := own.call.settings.memory) is not None:
            return Budget(memory, given=True)
        arena = self._shared.arena(own.device)
        arguments = sum([x.nbytes for x in own.given if x.storage.buffer is not None])
        ours = arena.nbytes + arena.constant_bytes() + arguments
        return Budget(own.device.free_memory() + ours, given=False)

    def _plan(self, own: BoundCall, budget: Budget) -> Planned:
        plans, device = self._by_signature, own.device
        while sum([planned.held for planned in plans.values()]) > _MAX_SHARE * device.info.memory:
            plans.drop_oldest()
        arena = self._shared.arena(device)
        with arena.lock:
            arena.caches.add(plans)
        if budget.given:
            arena.reserve(0, 0)  # Folding and packing take memory too.
        before = device.stats().bytes_in_use
        recorded, graph = record(self.name, own, memo.Memo(self._shared.constants))
        fast = own.call.settings.precision != "full"
        try:
            with _collector_paused():
                passes.run(graph, passes.rewriting(target_of(device), fast, own.rounding))
                runnable = fitting.fitted(self.name, device, graph, arena, budget)
        finally:
            graph.clear()
        held = max(0, device.stats().bytes_in_use - before)
        return Planned(recorded, runnable, arena, graph.memo, graph.probes, held)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Planning makes many objects and no garbage. Python would walk them all again and again."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
