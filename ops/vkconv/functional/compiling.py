"""`vkconv.compile`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from vkconv.compiler.calls import Settings
from vkconv.compiler.compiled import Compiled
from vkconv.core import parsing
from vkconv.core.precision import parse_precision

Names: TypeAlias = str | Sequence[str] | None


@overload
def compile(
    function: Callable[..., Any],
    *,
    memory: int | None = None,
    precision: str | None = None,
    writes: Names = None,
) -> Compiled: ...
@overload
def compile(
    *, memory: int | None = None, precision: str | None = None, writes: Names = None
) -> Callable[[Callable[..., Any]], Compiled]: ...
def compile(
    function: Any = ...,
    *,
    memory: int | None = None,
    precision: str | None = None,
    writes: Names = None,
) -> Any:
    """Trace `function` once for each signature, and from then on replay its plan.

    Arrays and tensors among the arguments may change from call to call. Every other argument is
    part of the signature. If something that the function captures changes, it is traced again.
    It may write to the arguments that `writes` names.

    A plan that needs more than `memory` bytes on the device, or by default more than is free, is
    divided into tiles. With `precision="fast"` its convolutions may take Winograd or the FFT, and
    "half" also runs it in float16, with float32 sums. The default is "full". A function that is
    compiled already keeps the options that are not given. Without a function, this gives a
    decorator.
    """
    memory = parsing.budget("compile", memory)
    parsed = parse_precision("compile", "full" if precision is None else precision)
    if function is ...:
        return functools.partial(compile, memory=memory, precision=precision, writes=writes)
    if not callable(function):
        raise TypeError(f"compile: expected a function of tensors, got {function!r}")
    if not isinstance(function, Compiled):
        settings = Settings(precision=parsed, memory=memory)
        return Compiled(function, settings, _parameters(function, writes))
    if memory is None and precision is None and writes is None:
        return function
    settings = Settings(
        precision=function.settings.precision if precision is None else parsed,
        memory=function.settings.memory if memory is None else memory,
    )
    names = function.writes if writes is None else _parameters(function.function, writes)
    return Compiled(function.function, settings, names, function.first)


def _parameters(function: Callable[..., Any], writes: Names) -> tuple[str, ...]:
    names = tuple(writes) if isinstance(writes, tuple | list) else (writes,)
    if writes is None:
        return ()
    known = list(inspect.signature(function).parameters)
    return tuple([parsing.choice("compile", "each name in writes", name, known) for name in names])
