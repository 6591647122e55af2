"""What `vkconv.compile` returns."""

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vkconv.compiler import flights, running, trace, tree
from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.explain import Explanation
from vkconv.compiler.flights import Started
from vkconv.compiler.plans import Plans
from vkconv.core.operands import common_device, is_tensor, operand


class Compiled:
    def __init__(
        self,
        function: Callable[..., Any],
        settings: Settings,
        writes: tuple[str, ...] = (),
        first: tuple[Any, ...] = (),
        plans: Plans | None = None,
    ) -> None:
        """`writes` names parameters. A method's instance is in `first`."""
        functools.update_wrapper(self, function, updated=())
        self.function, self.settings, self.writes, self.first = function, settings, writes, first
        self._name: str = getattr(function, "__name__", "a compiled function")
        self._plans = plans or Plans(self._name)
        self._of_instances: dict[int, Plans] = {}
        self._parameters = inspect.signature(function) if writes else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if trace.current() is not None:  # Within another compiled function, it joins that graph.
            results: list[Any] = []
            outline = tree.flatten(self._evaluate(args, kwargs), results)
            return tree.rebuild(outline, (y.copy() if is_tensor(y) else y for y in results))
        return flights.finished(running.turns(self._plans, self._call(args, kwargs)))

    def map(self, inputs: Iterable[Any], *more: Iterable[Any]) -> Iterator[Any]:
        """As Python's `map`, with several calls in flight, so that transfers overlap the work.

        Each input is copied as it is taken. An error comes in the place of its input's result.
        """
        calls = zip(inputs, *more, strict=False)
        if self.writes or self.settings.memory is not None or trace.current() is not None:
            return (self(*args) for args in calls)  # A call needs the last one's writes or memory.
        return flights.in_order(self._start_on_copies, calls)

    def explain(self, *args: Any, timed: bool = False, **kwargs: Any) -> Explanation:
        """The steps for these arguments, with their fusions, kernels, memory, bytes and arithmetic.

        With `timed`, each step is also run, and its time is set beside the device's ceilings.
        """
        return self._plans.explain(self._call(args, kwargs), timed)

    def __get__(self, instance: object, owner: type | None = None) -> "Compiled":
        """As a method. Each instance has plans of its own, which go when it does."""
        if instance is None:
            return self
        if id(instance) not in self._of_instances:
            weakref.finalize(instance, self._of_instances.pop, id(instance), None)
            self._of_instances.setdefault(id(instance), Plans(self._name))
        plans = self._of_instances[id(instance)]
        return Compiled(self.function, self.settings, self.writes, (instance,), plans)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(self.function, "__globals__", {}).get(self._name) is self:
            return str(self._name)
        return Compiled, (self.function, self.settings, self.writes, self.first)

    @property
    def __captured__(self) -> tuple[object, ...]:
        """Where the search for what a function has captured goes on."""
        return (types.MethodType(self.function, *self.first) if self.first else self.function,)

    def _start_on_copies(self, args: tuple[Any, ...]) -> Started[Any]:
        """Where arguments come from the host, the results are taken to go there."""
        arrays: list[Any] = []
        outline = tree.flatten(args, arrays)
        given = [operand(array, self._name, "an argument") for array in arrays]
        device = common_device(self._name, given, self.settings.device)
        copies = tree.rebuild(outline, (flights.held(x, device) for x in given))
        for_host = (lambda y: y) if any(x.storage.is_lent for x in given) else None
        return running.start(self._plans, self._call(copies, {}), for_host)

    def _evaluate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.function(*self.first, *args, **kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FunctionCall:
        written: list[object] = []
        if self._parameters is not None:
            given = self._parameters.bind(*self.first, *args, **kwargs).arguments
            tree.flatten([given.get(name) for name in self.writes], written)
        ids = {id(array) for array in written}
        return FunctionCall(self._evaluate, (args, kwargs), self.settings, ids, self.__captured__)
