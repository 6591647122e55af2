"""The `foreach` ops, as one op on a *bundle*: a flat tensor in which a list's tensors lie in turn.

They stay there. So an optimizer's lists are joined once, and each of its steps is a few dispatches.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from vkconv.torch import internals
from vkconv.torch.device import cells, segments
from vkconv.torch.device.cells import Geometry, cell_of
from vkconv.torch.device.state import State
from vkconv.torch.device.steps import padded
from vkconv.torch.internals import OpOverload

aten = torch.ops.aten

_ELEMENTWISE = """
    abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp maximum minimum mul neg pow
    reciprocal rsqrt sign sqrt sub zero
"""
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MOST_ELEMENTS = 1 << 26  # In a bundle. A step holds its old and its new values at once.


def ops() -> Iterator[OpOverload]:
    for name, end in itertools.product(_ELEMENTWISE.split(), ("", "_")):
        packet = getattr(aten, f"_foreach_{name}{end}", None)
        for own in packet.overloads() if packet else ():
            op = getattr(packet, own)
            if not own.endswith("out") and internals.is_a_backends(op):
                yield op


def run(op: OpOverload, state: State, /, *args: Any, **kwargs: Any) -> Any:
    """An optimizer's numbers are a plan's arguments from the start."""
    state.numbers_vary = True
    try:
        if not _are_alike([each for each in args if isinstance(each, list)]) or any(
            isinstance(each, torch.Tensor) and each.dim() for each in args
        ):
            return _one_by_one(op, args, kwargs)
        parts = [_on_bundles(op, state, args, kwargs, part) for part in _parts(args)]
    finally:
        state.numbers_vary = False
    return None if parts[0] is None else [*itertools.chain(*parts)]


def norms(state: State, tensors: list[torch.Tensor], order: float) -> torch.Tensor | None:
    """A vector of float32, or None unless the tensors can be bundled."""

    def of_part(own: list[torch.Tensor]) -> torch.Tensor:
        bundle, sizes = _bundle(state, own), tuple(map(torch.Tensor.numel, own))
        return state.vector(len(own), torch.float32, lambda to: to.norms(bundle, sizes, order))

    if order not in segments.ORDERS or not _are_alike([tensors]):
        return None
    return torch.cat([of_part(tensors[part]) for part in _parts([tensors])])


def _one_by_one(op: OpOverload, args: Sequence[Any], kwargs: Any) -> Any:
    return internals.kernel_of(op, torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


def _are_alike(lists: list[list[Any]]) -> bool:
    """Whether each list has distinct whole tensors of one type, or one number many times."""
    of_tensors = [each for each in lists if each and isinstance(each[0], torch.Tensor)]
    if not of_tensors or any(len(each) != len(lists[0]) for each in lists) or len(lists[0]) < 2:
        return False
    if any(own.count(own[0]) < len(own) for own in lists if not isinstance(own[0], torch.Tensor)):
        return False
    if any(x.is_cpu or x.is_neg() for tensors in of_tensors for x in tensors):
        return False
    first, *others = [[*map(_layout, tensors)] for tensors in of_tensors]
    if None in first or any(own != first for own in others) or len({own[-1] for own in first}) > 1:
        return False
    distinct = {tuple(map(cell_of, tensors)) for tensors in of_tensors}
    return len(set(itertools.chain(*distinct))) == len(distinct) * len(first)


def _layout(x: torch.Tensor) -> Any:
    return _of_a_whole((x.shape, x.stride(), x.dtype, x.storage_offset()), cell_of(x).base)


@functools.lru_cache(4096)
def _of_a_whole(view: tuple[Any, ...], base: Geometry) -> Any:
    """None unless it is all of a storage of floats. The strides of axes of size 1 do not count."""
    own = Geometry(*view)
    is_whole = 0 < own.size == base.size and own.dtype == base.dtype and own.is_dense()
    return (own.shape, own.view.strides, own.dtype) if is_whole and own.dtype in _FLOATS else None


def _parts(args: Sequence[Any]) -> Iterator[slice]:
    tensors = next(each for each in args if isinstance(each, list))
    start = elements = 0
    for at, size in enumerate(map(torch.Tensor.numel, tensors)):
        if at > start and elements + size > _MOST_ELEMENTS:
            yield slice(start, at)
            start, elements = at, 0
        elements += size
    yield slice(start, None)


def _on_bundles(op: OpOverload, state: State, args: Sequence[Any], kwargs: Any, part: slice) -> Any:
    def one(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return [_bundle(state, value[part]) if isinstance(value[0], torch.Tensor) else value[0]]

    results = _one_by_one(op, [*map(one, args)], kwargs)
    if results is None:
        return None
    like = next(each for each in args if isinstance(each, list))[part]
    made = [
        cells.new_tensor(Geometry.of(x)._replace(dtype=results[0].dtype), x.nbytes)[0] for x in like
    ]
    state.house(made, results[0])
    return made


def _bundle(state: State, tensors: list[torch.Tensor]) -> torch.Tensor:
    members = [cell_of(x).member for x in tensors]
    if (first := members[0]) and first.count == len(members):
        places = [own.place for own in members if own and own.bundle is first.bundle]
        if places == [*range(len(members))]:
            return first.bundle
    size = sum([padded(x.numel()) for x in tensors])
    bundle = state.vector(size, tensors[0].dtype, lambda record: record.join(tensors))
    state.house(tensors, bundle)
    return bundle
