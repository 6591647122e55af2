"""`vkconv.compile`."""

import functools
from collections.abc import Callable
from typing import Any, overload

from vkconv.compiler import tree
from vkconv.compiler.compiled import Compiled, Settings
from vkconv.core import parsing
from vkconv.core.weights import operand
from vkconv.functional import guards
from vkconv.ir.contraction import parse_precision


class HalfCompiled(Compiled):
    """At "half". A call whose values overflow float16 is repeated in float32."""

    def _settings_for(self, args: Any, kwargs: Any) -> Settings:
        arrays: list[Any] = []
        tree.flatten((args, kwargs), arrays)
        operands = (operand(array, self._name, "an argument") for array in arrays)
        return guards.for_arguments(self.settings, operands)

    def _results(self, args: Any, kwargs: Any) -> Any:
        settings = self._settings_for(args, kwargs)
        return guards.checked(self.run(settings, args, kwargs)[0], self, settings, args, kwargs)

    def _evaluate(self, args: Any, kwargs: Any) -> Any:
        results, checks = super()._evaluate(args, kwargs), guards.Guards(ValueError, True)
        tensors: list[Any] = []
        tree.flatten(results, tensors)
        return results, checks.report(tensors)


@overload
def compile(
    function: Callable[..., Any], *, memory: int | None = None, precision: str | None = None
) -> Compiled: ...
@overload
def compile(
    *, memory: int | None = None, precision: str | None = None
) -> Callable[[Callable[..., Any]], Compiled]: ...
def compile(function: Any = ..., *, memory: int | None = None, precision: str | None = None) -> Any:
    """Trace `function` once for each signature, and from then on replay its plan.

    Arrays and tensors among the arguments may change from call to call. Every other argument is
    part of the signature, and all that the function captures is a snapshot.

    A plan that needs more than `memory` bytes on the device, or by default more than is free, is
    divided into tiles. With `precision="fast"` its convolutions may take Winograd, and "half" also
    runs it in float16, with float32 sums. The default is "full", or that of a function that is
    compiled already. Without a function, this gives a decorator.
    """
    memory = parsing.budget("compile", memory)
    parsed = parse_precision("compile", "full" if precision is None else precision)
    if function is ...:
        return functools.partial(compile, memory=memory, precision=precision)
    if not callable(function):
        raise TypeError(f"compile: expected a function of tensors, got {function!r}")
    first: tuple[Any, ...] = ()
    if isinstance(function, Compiled):
        if memory is None and precision is None:
            return function
        memory = function.settings.memory if memory is None else memory
        parsed = function.settings.precision if precision is None else parsed
        function, first = function.function, function.first
    kind = HalfCompiled if parsed == "half" else Compiled
    return kind(function, first, settings=Settings(precision=parsed, memory=memory))
