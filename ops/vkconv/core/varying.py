"""Sizes that vary. Planning with them once gives the plan for a whole class of sizes.

A `Size` stands in for an int. Its arithmetic is written on a `Tape`, which can repeat it for other
inputs. Whatever else is done with it, from a comparison to handing it to NumPy, leaves a *guard*:
a register of the tape, and the value that it must have. So no decision can depend on a size
unnoticed. It is no subclass of `int`, since C code reads those without asking.

A `Size` has no hash, so no cache finds anything by it. One that is keyed by a size's text or bytes
must keep only what is `fixed`.
"""

import builtins
import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence, Sized
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np

_Item = TypeVar("_Item")
_P = ParamSpec("_P")
_Function: TypeAlias = Callable[[Any, Any], Any]
_Builder: TypeAlias = Callable[[list[Any]], Any]

_PROBES = ((1, 1), (1, 6), (2, 11), (3, 28))
"""Factors and terms that give other inputs. What is the same for all of them is taken as fixed."""


class VariesError(Exception):
    """No guard can cover what was to be done, such as looking something up by a size."""


class SizeGuards(NamedTuple):
    registers: Sequence[int]
    wanted: list[Any]

    def hold(self, tape: "Tape") -> bool:
        return [*map(tape.values.__getitem__, self.registers)] == self.wanted


class Tape:
    """Registers, of which the first are the inputs. Each expression has one, however often it is
    worked out.
    """

    def __init__(self, inputs: Sequence[int]) -> None:
        self.values: list[Any] = list(inputs)
        self.inputs = [cast("int", Size(self, at)) for at in builtins.range(builtins.len(inputs))]
        self._probes = [[n * factor + term for factor, term in _PROBES] for n in inputs]
        self._steps: list[tuple[int, _Function, int, int]] = []
        self._registers: dict[Hashable, int] = {}
        self._guards: dict[int, Any] | None = None

    def load(self, inputs: Sequence[int]) -> None:
        """Work out all registers for these inputs. Each `Size` then has its new value."""
        values = self.values
        values[: builtins.len(inputs)] = inputs
        for result, function, left, right in self._steps:
            try:
                values[result] = function(values[left], values[right])
            except (ArithmeticError, TypeError, ValueError):  # The guard on a divisor has failed.
                values[result] = None

    def watched(self, work: Callable[[], _Item]) -> tuple[_Item, SizeGuards]:
        """Its result, and the guards under which it would do the same for other inputs."""
        guards: dict[int, Any] = {}
        self._guards = guards
        try:
            return work(), SizeGuards([*guards], [*guards.values()])
        finally:
            self._guards = None

    def pinned(self, register: int) -> Any:
        if self._guards is None:
            raise VariesError("a size that varies has outlived its planning")
        value = self._guards[register] = self.values[register]
        return value

    def result(self, function: _Function, left: Any, right: Any) -> Any:
        """A `Size`, or else a plain value behind a guard."""
        operands = self._register(left), self._register(right)
        if (register := self._registers.get(key := (function, *operands))) is None:
            value = function(*[self.values[each] for each in operands])
            pairs = zip(*[self._probes[each] for each in operands], strict=True)
            register = self._add(value, [_probe(function, *pair) for pair in pairs])
            self._steps.append((register, function, *operands))
            self._registers[key] = register  # It comes last, since Ctrl-C may come at any time.
        value = self.values[register]
        if isinstance(value, bool) or self._probes[register].count(value) == builtins.len(_PROBES):
            return self.pinned(register)
        return Size(self, register)

    def _register(self, number: Any) -> int:
        if type(number) is Size:
            return number.register
        key: Any = type(number), number
        if key not in self._registers:
            self._registers[key] = self._add(number, [number] * builtins.len(_PROBES))
        return self._registers[key]

    def _add(self, value: Any, probes: list[Any]) -> int:
        register = builtins.len(self.values)
        self._probes[register:] = [probes]
        self.values.append(value)
        return register


def _probe(function: _Function, left: Any, right: Any) -> Any:
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        return function(left, right)
    return None


def _method(function: _Function, reflected: bool = False, neutral: int | None = None) -> _Function:
    divides = function in (operator.floordiv, operator.mod, operator.truediv)

    def method(self: "Size", other: Any) -> Any:
        if isinstance(other, bool | np.integer | np.float64):
            other = float(other) if isinstance(other, float) else int(other)
        elif isinstance(other, np.ndarray | np.generic):  # It has NumPy's types and rounding.
            value = self.tape.pinned(self.register)
            return function(other, value) if reflected else function(value, other)
        elif type(other) not in (Size, int, float):
            return NotImplemented
        if type(other) is int and other == neutral and isinstance(self, int):
            return self
        left, right = (other, self) if reflected else (self, other)
        if divides and not right:
            raise ZeroDivisionError
        return self.tape.result(function, left, right)

    return method


def _on_its_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(self.tape.pinned(self.register), *more)


class Size:
    """It passes for an int, or for a float if it is one."""

    __slots__ = ("register", "tape")
    __array_priority__ = 1  # NumPy then leaves the arithmetic to us.

    def __init__(self, tape: Tape, register: int) -> None:
        self.tape, self.register = tape, register

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.values[self.register])

    __add__ = __radd__ = _method(operator.add, neutral=0)
    __mul__ = __rmul__ = _method(operator.mul, neutral=1)
    __sub__, __rsub__ = _method(operator.sub, neutral=0), _method(operator.sub, True)
    __floordiv__ = _method(operator.floordiv, neutral=1)
    __rfloordiv__ = _method(operator.floordiv, True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, True)
    __mod__, __rmod__ = _method(operator.mod), _method(operator.mod, True)
    __and__ = __rand__ = _method(operator.and_)
    __or__ = __ror__ = _method(operator.or_)

    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)

    __index__, __int__ = _on_its_value(operator.index), _on_its_value(int)
    __float__, __round__ = _on_its_value(float), _on_its_value(round)
    __format__, __repr__ = _on_its_value(format), _on_its_value(repr)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.tape.pinned(self.register), dtype)

    def __hash__(self) -> int:
        raise VariesError

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> Any:
        return applied(math.floor, self)

    def __trunc__(self) -> Any:
        return applied(math.trunc, self)

    def __ceil__(self) -> Any:
        return applied(math.ceil, self)

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << int(bits))

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << int(bits))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> int:
        return int(applied(int.bit_length, self))


def varies(value: object) -> bool:
    return type(value) is Size


def applied(function: Callable[..., _Item], number: Any, *other: Any) -> _Item:
    """A pure function of one or two numbers. It leaves no guard."""
    operands = (function, number, *other) if other else (operator.call, function, number)
    tape = next((each.tape for each in (number, *other) if type(each) is Size), None)
    return cast("_Item", tape.result(*operands)) if tape else function(number, *other)


def range(*ends: int) -> builtins.range:
    """As the built-in one, but the ends may vary."""
    if Size not in map(type, ends):
        return builtins.range(*ends)
    start, stop, step = (0, *ends, 1) if builtins.len(ends) == 1 else (*ends, 1)[:3]
    return cast("builtins.range", _VaryingRange(start, stop, int(step)))


def len(items: Sized) -> int:
    """As the built-in one, but the result may vary."""
    return items.length if type(items) is _VaryingRange else builtins.len(items)


def part(size: int, item: slice) -> builtins.range:
    """As `range(size)[item]`, for a slice whose ends may vary too."""
    is_plain = Size not in map(type, (size, item.start, item.stop))
    return (builtins.range(size) if is_plain else _VaryingRange(0, size, 1))[item]


def gcd(*numbers: int) -> int:
    """The guard is on the result alone."""
    if Size not in map(type, numbers):
        return math.gcd(*numbers)
    return int(functools.reduce(functools.partial(applied, math.gcd), numbers))


class _VaryingRange:
    __slots__ = ("length", "start", "step", "stop")

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.length = max(stop - start if step == 1 else -((start - stop) // step), 0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, builtins.range | _VaryingRange):
            return False
        alike = self.step == other.step or self.length < 2
        return alike and self.length == len(other) and (not self or self.start == other.start)

    def __hash__(self) -> int:
        raise VariesError

    def __bool__(self) -> bool:
        return self.length > 0

    def __len__(self) -> int:
        return int(self.length)

    def __iter__(self) -> Iterator[int]:
        return (self.start + at * self.step for at in builtins.range(self.length))

    def __getitem__(self, key: int | slice) -> Any:
        start, step, length = self.start, self.step, self.length
        if not isinstance(key, slice):
            if not -length <= key < length:
                raise IndexError("range object index out of range")
            return start + (key + length if key < 0 else key) * step
        if key.step is not None and key.step <= 0:
            return builtins.range(start, self.stop, step)[key]

        def place(end: int | None, default: int) -> int:
            if end is None:
                return start + default * step
            return start + (max(end + length, 0) if end < 0 else min(end, length)) * step

        return range(place(key.start, 0), place(key.stop, length), step * (key.step or 1))


class Deferred(NamedTuple):
    """In a template: the result of a call, which is made each time that the template is filled."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Template(Generic[_Item]):
    """Tuples, lists, dicts and dataclasses with sizes in them, from which plain ones are made."""

    def __init__(self, structure: _Item) -> None:
        self._structure, self._builder = structure, _builder(structure)
        self.varies = self._builder is not None

    def filled(self, values: list[Any]) -> _Item:
        """For the registers of a tape. The parts that do not vary are shared."""
        return self._builder(values) if self._builder else self._structure


def _builder(piece: Any) -> _Builder | None:
    """None if it does not vary."""
    if type(piece) is Size:
        return operator.itemgetter(piece.register)
    if (taken := _taken_apart(piece)) is None:
        return None
    items, assemble = taken
    varying = [(at, own) for at, each in enumerate(items) if (own := _builder(each))]
    if not varying and type(piece) is not Deferred:
        return None

    def build(values: list[Any]) -> Any:
        own = items.copy()
        for at, builder in varying:
            own[at] = builder(values)
        return assemble(own)

    return build


def _taken_apart(piece: Any) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
    """Its items, and what makes such a thing of them."""
    kind = type(piece)
    if kind is Deferred:
        return [*piece.arguments], lambda items: piece.function(*items)
    if kind is _VaryingRange:
        return [piece.start, piece.stop, piece.step], lambda items: builtins.range(*items)
    if kind in (tuple, list):
        return [*piece], kind
    if issubclass(kind, tuple):
        return [*piece], functools.partial(tuple.__new__, kind)
    if kind is dict:
        return [*piece.values()], lambda items: dict(zip(piece, items, strict=True))
    if dataclasses.is_dataclass(kind):
        fields = {each.name: getattr(piece, each.name) for each in dataclasses.fields(kind)}
        return [*fields.values()], lambda items: kind(**dict(zip(fields, items, strict=True)))
    return None


def _mapped(function: Callable[[Any], Any], piece: Any) -> Any:
    if type(piece) is Size:
        return function(piece)
    taken = _taken_apart(piece)
    return taken[1]([_mapped(function, each) for each in taken[0]]) if taken else piece


def any_varies(structure: Hashable) -> bool:
    try:
        hash(structure)
    except VariesError:
        return True
    return False


def fixed(structure: _Item) -> _Item:
    """With a plain number in the place of each size, behind a guard."""
    return cast("_Item", _mapped(lambda size: size.tape.pinned(size.register), structure))


def key_of(structure: Any) -> Hashable:
    """A key for a cache. Two are equal only if their structures are so at all sizes."""
    if not any_varies(structure):
        return cast("Hashable", structure)
    if type(structure) is Size:
        return Size, structure.register
    taken = _taken_apart(structure)
    if taken is None:
        raise VariesError
    return type(structure), *map(key_of, taken[0])


def cached(most: int) -> Callable[[Callable[_P, _Item]], Callable[_P, _Item]]:
    """As `functools.lru_cache`. A call with a size that varies goes past the cache."""

    def decorate(function: Callable[_P, _Item]) -> Callable[_P, _Item]:
        remembering: Any = functools.lru_cache(most)(function)

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _Item:
            try:
                result: _Item = remembering(*args, **kwargs)
            except VariesError:
                return function(*args, **kwargs)
            return result

        return call

    return decorate
