"""A function with a plan for each signature."""

import contextlib
import functools
import gc
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

import vkrt
from vkconv.compiler import fitting, passes, tree
from vkconv.compiler.apply import common_device, tracer
from vkconv.compiler.explain import Explanation
from vkconv.compiler.fitting import Budget, OverBudgetError
from vkconv.compiler.plan import target_of, watcher
from vkconv.compiler.replay import Arena
from vkconv.compiler.trace import Trace
from vkconv.core.cache import Cache
from vkconv.core.context import Device
from vkconv.core.dtypes import Dtype, Shape, Type, hollow
from vkconv.core.tensor import HostValue, Tensor, held_on_host
from vkconv.core.weights import Operand, operand
from vkconv.ir import memo
from vkconv.ir.contraction import Precision

# For each function. The plan that was used longest ago goes first.
MAX_PLANS = 128
_MAX_SHARE = 1 / 8  # Of the device's memory.


class Settings(NamedTuple):
    """What a front end can ask for besides the function and its arguments."""

    device: Device | None = None
    """For arguments that are all on the host."""
    precision: Precision = "full"
    memory: int | None = None
    """The budget in bytes, or None for what the device has free."""
    kept: int = 0
    """How many of the first results only a later call reads. They may come as `Permuted`."""
    rounding: passes.Rounding | None = None
    """It goes with "half"."""


class _Call(NamedTuple):
    settings: Settings
    device: Device
    given: list[Operand]
    outline: Hashable
    has_keywords: bool
    types: list[tuple[Shape, Dtype, bool]]
    key: Hashable


class _Planned(NamedTuple):
    runnable: fitting.Runnable
    arena: Arena
    memo: memo.Memo
    checks: list[tuple[int, Callable[[NDArray[Any]], None]]]
    outline: Hashable
    probes: Sequence[str]
    """The labels of the results that follow the function's own."""
    held: int
    """The bytes of the weights that no earlier plan had."""

    def room(self, memory: int | None) -> int | None:
        """What the weights leave of a budget. Later plans may have added some."""
        return None if memory is None else memory - self.arena.constant_bytes()

    def fits(self, memory: int | None) -> bool:
        return (room := self.room(memory)) is None or self.runnable.nbytes <= room


class Sharing:
    """What plans have in common: those of one function, or of functions that run in turn."""

    def __init__(self) -> None:
        self.constants = memo.Shared()
        self._arenas: dict[Device, Arena] = {}

    def arena(self, device: Device) -> Arena:
        return self._arenas.get(device) or self._arenas.setdefault(device, Arena(device))


class _Plans:
    """All that one function keeps from call to call."""

    def __init__(self, sharing: Sharing | None = None) -> None:
        self.by_signature: Cache[_Planned] = Cache(MAX_PLANS)
        self.shared = sharing or Sharing()
        self.planning = threading.RLock()

    def make_room(self, device: Device) -> None:
        plans, most = self.by_signature, _MAX_SHARE * device.info.memory
        while sum([planned.held for planned in plans.values()]) > most:
            plans.drop_oldest()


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


class Compiled:
    def __init__(
        self,
        function: Callable[..., Any],
        first: tuple[Any, ...] = (),
        plans: _Plans | None = None,
        sharing: Sharing | None = None,
        settings: Settings | None = None,
        name: str | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.first, self.settings = function, first, settings or Settings()
        self._name = name or getattr(function, "__name__", "a compiled function")
        self._plans = plans or _Plans(sharing)
        self._of_instances: dict[int, _Plans] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracer.get() is not None:  # Within another compiled function, it joins that graph.
            return self.function(*self.first, *args, **kwargs)
        return self._results(args, kwargs)

    def explain(self, *args: Any, timed: bool = False, **kwargs: Any) -> Explanation:
        """The steps for these arguments, with their fusions, kernels and memory.

        With `timed`, each step is also run and timed on the device.
        """
        return self.explained(self._settings_for(args, kwargs), args, kwargs, timed)

    def run(
        self, settings: Settings, args: Any, kwargs: Any
    ) -> tuple[Any, list[tuple[str, Tensor]]]:
        """For front ends: the results, and the probes that the settings ask for."""
        call = self._call(settings, args, kwargs)
        try:
            return self._run(call, self._planned(call))
        except OverBudgetError:
            raise
        except vkrt.OutOfMemoryError as error:
            shortage = str(error)  # Its traceback holds the memory of the run that failed.
        return self._run(call, self._planned_with_less(call, shortage))

    def explained(self, settings: Settings, args: Any, kwargs: Any, timed: bool) -> Explanation:
        """For front ends."""
        planned = self._planned(call := self._call(settings, args, kwargs))
        return planned.runnable.explain(call.given, planned.room(settings.memory), timed)

    def foreseen(self, settings: Settings, args: Any, kwargs: Any) -> Any:
        """For front ends: zeros in the place of the results. It only traces."""
        with self._plans.planning:
            trace, outline = self._traced(self._call(settings, args, kwargs))
        return tree.rebuild(outline, (hollow(y.shape, y.dtype) for y in trace.graph.results))

    def __get__(self, instance: object, owner: type | None = None) -> "Compiled":
        """As a method. Each instance has plans of its own, which go when it does."""
        if instance is None:
            return self
        if id(instance) not in self._of_instances:
            weakref.finalize(instance, self._of_instances.pop, id(instance), None)
            self._of_instances.setdefault(id(instance), _Plans())
        plans = self._of_instances[id(instance)]
        return type(self)(self.function, (instance,), plans, settings=self.settings)

    def __reduce__(self) -> str | tuple[Any, ...]:
        decorated = getattr(self.function, "__globals__", {}).get(self._name) is self
        arguments = self.function, self.first, None, None, self.settings
        return self._name if decorated else (type(self), arguments)

    def _settings_for(self, args: Any, kwargs: Any) -> Settings:
        return self.settings

    def _results(self, args: Any, kwargs: Any) -> Any:
        return self.run(self.settings, args, kwargs)[0]

    def _evaluate(self, args: Any, kwargs: Any) -> Any:
        """What a plan computes."""
        return self.function(*self.first, *args, **kwargs)

    def _call(self, settings: Settings, args: Any, kwargs: Any) -> _Call:
        arrays: list[Any] = []
        outline = tree.flatten((args, kwargs) if kwargs else args, arrays)
        given = [operand(array, self._name, "an argument") for array in arrays]
        device = common_device(self._name, given, settings.device)
        types = [
            (v.shape, v.dtype, isinstance(v, HostValue) and v.array.dtype.kind in "iu")
            for v in given
        ]
        key = (outline, bool(kwargs), device, device.generation, *settings[1:], *types)
        return _Call(settings, device, given, outline, bool(kwargs), types, key)

    def _run(self, call: _Call, planned: _Planned) -> tuple[Any, list[tuple[str, Tensor]]]:
        tensors = iter(planned.runnable.run(call.given, planned.room(call.settings.memory)))
        own = tree.rebuild(planned.outline, tensors)
        return own, list(zip(planned.probes, tensors, strict=True))

    def _planned(self, call: _Call) -> _Planned:
        plans = self._plans
        try:
            planned = plans.by_signature.get(call.key)
        except TypeError as error:
            raise TypeError(
                f"{self._name}: an argument that is not an array, or a tuple, list or dict of "
                f"them, is part of the signature and must be hashable ({error})"
            ) from None
        # The tuner has to see the planning.
        if planned is None or watcher.get() is not None or not planned.fits(call.settings.memory):
            with plans.planning:  # Calls that have their plan do not wait here.
                if (latest := plans.by_signature.get(call.key)) is None or latest is planned:
                    planned = latest = None
                    plans.by_signature.drop(call.key)
                    latest = self._plan(call, self._budget(call))
                planned = plans.by_signature.put(call.key, latest)
        for index, check in planned.checks:
            integers = call.given[index]
            assert isinstance(integers, HostValue)
            check(integers.array)
        return planned

    def _planned_with_less(self, call: _Call, shortage: str) -> _Planned:
        """Other programs may have taken memory, or the driver may have less than it says."""
        plans, arena = self._plans, self._plans.shared.arena(call.device)
        with plans.planning:
            budget = self._budget(call).nbytes
            if failed := plans.by_signature.get(call.key):
                budget = min(budget, arena.constant_bytes() + failed.runnable.nbytes // 2)
            else:
                budget //= 2
            del failed
            arena.clear()
            try:
                planned = self._plan(call, Budget(budget, given=True))
            except OverBudgetError:
                raise vkrt.OutOfMemoryError(shortage) from None
            message = f"{self._name}: {shortage}. It was planned again, within {budget:,} bytes"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return plans.by_signature.put(call.key, planned)

    def _budget(self, call: _Call) -> Budget:
        if call.settings.memory is not None:
            return Budget(call.settings.memory, given=True)
        arena = self._plans.shared.arena(call.device)
        there = [v for v in call.given if isinstance(v, Tensor) and held_on_host(v) is None]
        ours = arena.nbytes + arena.constant_bytes()
        ours += sum([Type(v.shape, v.dtype).nbytes for v in there])
        return Budget(call.device.free_memory() + ours, given=False)

    def _plan(self, call: _Call, budget: Budget) -> _Planned:
        plans, device = self._plans, call.device
        plans.make_room(device)
        arena = plans.shared.arena(device)
        with arena.lock:
            arena.caches.add(plans.by_signature)
        if budget.given:
            arena.reserve(0, 0)  # Folding and packing take memory too.
        before = device.stats().bytes_in_use
        trace, outline = self._traced(call)
        graph = trace.graph
        checks = [
            (index, check)
            for index, value in enumerate(graph.arguments)
            for check in trace.checks.get(value, ())
        ]
        fast = call.settings.precision != "full"
        with _collector_paused():
            passes.run(graph, passes.rewriting(target_of(device), fast, call.settings.rounding))
            runnable = fitting.fitted(self._name, device, graph, arena, budget)
        held = max(0, device.stats().bytes_in_use - before)
        return _Planned(runnable, arena, graph.memo, checks, outline, graph.probes, held)

    def _traced(self, call: _Call) -> tuple[Trace, Hashable]:
        """With the outline of the results."""
        trace, arrays = Trace(call.device, memo.Memo(self._plans.shared.constants)), list[Any]()
        traced = tree.rebuild(call.outline, (trace.argument(*about) for about in call.types))
        args, kwargs = traced if call.has_keywords else (traced, {})
        with trace.active():
            outline = tree.flatten(self._evaluate(args, kwargs), arrays)
            results = [operand(array, self._name, "a result") for array in arrays]
            common_device(self._name, results, call.device)
            trace.graph.set_results([trace.value_of(result) for result in results])
        trace.graph.kept = range(call.settings.kept)
        return trace, outline
