"""A function's plans, one for each signature: making and keeping them. `running.py` runs them.

A plan is resized from another, or loaded from the store, or else made in full. What resizes and
makes plans is imported only when it is needed, since that takes longer than loading one does.
"""

import contextlib
import gc
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import vkrt
from vkconv.compiler import stored
from vkconv.compiler.budget import Budget, OverBudgetError
from vkconv.compiler.calls import BoundCall, FunctionCall, Recorded, bound
from vkconv.compiler.replay import Arena
from vkconv.compiler.watching import watcher
from vkconv.compiler.whole import Whole
from vkconv.core import waiting
from vkconv.core.cache import Cache
from vkconv.core.context import Device
from vkconv.ir import memo

if TYPE_CHECKING:
    from vkconv.compiler.explain import Explanation
    from vkconv.compiler.resizing import Family

# For each function. The plan that was used longest ago goes first.
MAX_PLANS = 128
_MAX_FAMILIES = 16
# Of known classes. A program that meets more sizes meets new ones each time, and needs the class.
_MAX_STORED_SIZES = 8
_MAX_SHARE = 1 / 8  # The share of the device's memory that their own weights may hold.


class Planned(NamedTuple):
    recorded: Recorded
    runnable: stored.Runnable
    arena: Arena
    memo: memo.Memo
    probes: Sequence[str]
    """The labels of the results that follow the recorded ones."""
    held: int
    """The bytes of the weights that no earlier plan had."""

    def room(self, memory: int | None) -> int | None:
        """What the weights leave of a budget. Later plans may have added some."""
        return None if memory is None else memory - self.arena.constant_bytes()

    @property
    def has_layers(self) -> bool:
        return all(each.layers is not None for each in self.runnable.descriptions)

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
    """Each call brings the function. So its owner may hold these without forming a cycle.

    A front end may give the function's `origin`, which returns plain data that decides all that it
    does, or None. Its plans are then found in the store without tracing it. It is also traced with
    sizes that vary, which a user's function must never see.
    """

    def __init__(
        self, name: str, sharing: Sharing | None = None, origin: Callable[[], object] | None = None
    ) -> None:
        self.name, self._shared, self._origin = name, sharing or Sharing(), origin
        self._by_signature: Cache[Planned] = Cache(MAX_PLANS)
        self._families: Cache[tuple[tuple[int, ...], Family | None]] = Cache(_MAX_FAMILIES)
        """For the signatures that differ only in sizes: the first one's, and their family."""
        self._resized = itertools.count()
        self._planning = threading.RLock()
        self.magnitudes: tuple[float, ...] = ()
        """The magnitudes of the latest arguments at "half"."""

    def explain(self, call: FunctionCall, timed: bool) -> "Explanation":
        planned = self.planned(own := bound(self.name, call), in_full=True)
        return planned.runnable.explain(own.given, planned.room(call.settings.memory), timed)

    def foresee(self, call: FunctionCall) -> Any:
        """The results that are constants, and host zeros for the others. It only traces."""
        from vkconv.compiler import planning

        with self._planning:
            own = bound(self.name, call)
            return planning.foreseen(self.name, own, memo.Memo(self._shared.constants))

    def planned(self, own: BoundCall, in_full: bool = False) -> Planned:
        """A plan that is made `in_full` is neither loaded nor resized, and so can be explained."""
        plans = self._by_signature
        try:
            planned = plans.get(own.key)
        except TypeError as error:
            raise TypeError(
                f"{self.name}: an argument that is not an array, or a tuple, list or dict of "
                f"them, is part of the signature and must be hashable ({error})"
            ) from None
        is_tuning = watcher.get() is not None  # The tuner has to see the planning.
        if (
            planned
            and not is_tuning
            and planned.serves(own)
            and (not in_full or planned.has_layers)
        ):
            return planned
        with self._planning:  # Calls that have their plan do not wait here.
            if (latest := plans.get(own.key)) is None or latest is planned or in_full:
                planned = latest = None
                plans.drop(own.key)
                latest = self._plan(own, self._budget(own), in_full or is_tuning)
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
                planned = self._plan(own, Budget(budget, given=True), in_full=True)
            except OverBudgetError:
                raise vkrt.OutOfMemoryError(shortage) from None
            message = f"{self.name}: {shortage}. It was planned again, within {budget:,} bytes"
            warnings.warn(message, RuntimeWarning, stacklevel=7)
            return self._by_signature.put(own.key, planned)

    def _budget(self, own: BoundCall) -> Budget:
        if (memory := own.call.settings.memory) is not None:
            return Budget(memory, given=True)
        arena = self._shared.arena(own.device)
        arguments = sum([x.nbytes for x in own.given if x.storage.buffer is not None])
        ours = arena.nbytes + arena.constant_bytes() + arguments
        return Budget(own.device.free_memory() + ours, given=False)

    def _plan(self, own: BoundCall, budget: Budget, in_full: bool) -> Planned:
        plans, device = self._by_signature, own.device
        while sum([planned.held for planned in plans.values()]) > _MAX_SHARE * device.info.memory:
            plans.drop_oldest()
            self._families.clear()
        arena, constants = self._shared.arena(device), memo.Memo(self._shared.constants)
        with arena.lock:
            arena.caches |= {plans, self._families}
        if budget.given:
            arena.reserve(0, 0)  # Folding and packing take memory too.
        before = device.stats().bytes_in_use
        with _collector_paused(), waiting.shown("planning"):
            entry = stored.PlanEntry(own, self._origin and self._origin())
            draft = None if in_full else self._drafted(own, arena, budget, entry)
            if draft is None:
                from vkconv.compiler import planning

                draft = planning.made(self.name, own, arena, constants, budget, entry, not in_full)
        recorded, runnable, probes = draft
        if not isinstance(runnable, Whole):  # Other sizes would need tiles too.
            self._families.drop(own.family)
        held = max(0, device.stats().bytes_in_use - before)
        return Planned(recorded, runnable, arena, constants, probes, held)

    def _drafted(
        self, own: BoundCall, arena: Arena, budget: Budget, entry: stored.PlanEntry
    ) -> stored.Draft | None:
        """The quickest comes first: a known class of sizes, the store, and then a new class."""
        if self._origin is None:
            return None
        first, family = self._families.get(own.family) or (own.sizes, None)
        varying = {at for at, size in enumerate(own.sizes) if size != first[at]}
        if family and not varying.issubset(family.varying):
            varying, family = varying.union(family.varying), None
        draft = family.draft(self.name, own, arena, budget, None) if family else None
        self._families.put(own.family, (first, family))
        if draft:
            if next(self._resized) < _MAX_STORED_SIZES:
                entry.save(draft, budget)
            return draft
        if loaded := entry.load(arena, budget):
            return loaded
        if varying:
            from vkconv.compiler.resizing import Family

            family = family or Family(sorted(varying), own.sizes)
            self._families.put(own.family, (first, family))
            draft = family.draft(self.name, own, arena, budget, self._shared.constants)
        if draft:
            entry.save(draft, budget)
        return draft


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
