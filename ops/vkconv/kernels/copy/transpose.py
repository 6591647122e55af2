"""Copies that turn tiles in shared memory: the host's side of transpose.comp."""

import math
from collections.abc import Iterator

from vkconv.kernels import split
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, can_store, ceil_div, shader
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch

_INVOCATIONS = 128
_TILE = 32


def turning_axis(walk: Walk, target: Target) -> int:
    """The axis on which the source is contiguous, or 0 if transposing tiles does not pay.

    It does not pay along a short axis, where neighbours share cache lines anyway.
    """
    axis = next((axis for axis, step in enumerate(walk.strides["a"]) if abs(step) == 1), 0)
    floats = all(view.dtype.kind == "f" for view in walk.views.values())
    long = min(walk.sizes[0], walk.sizes[axis]) >= _TILE // 2
    storable = can_store(walk.views["y"].dtype, target.info)
    return axis if floats and long and storable and not target.policy.serial else 0


def dispatches(walk: Walk, axis: int, info: DeviceInfo) -> Iterator[Dispatch]:
    tile = [_TILE if each in (0, axis) else 1 for each in range(len(walk.sizes))]
    tiling = {"AXES": len(tile), "VECTOR_WIDTH": 1, "A_AXIS": axis}
    tiling |= {"TILE": _TILE, "LINES": _INVOCATIONS // _TILE}

    def workgroups(box: split.Box) -> int:
        return math.prod(map(ceil_div, map(len, box), tile))

    def too_wide(box: split.Box) -> int | None:
        too_many = workgroups(box) > info.max_workgroups[0]
        return split.outermost(box) if too_many else walk.too_wide(box)

    work = 8 * BYTE_COST
    for box in split.boxes(walk.sizes, split.most(info, _TILE * _TILE, work), 1, too_wide):
        encoding, spans = walk.encode(box), walk.spans(box)
        yield Dispatch(
            shader=shader("transpose", half=walk.views["y"].itemsize == 2),
            constants=encoding.constants("ay") | tiling,
            invocations=_INVOCATIONS,
            arguments={"words": encoding.words},
            reads={"a": spans["a"]},
            writes={"y": spans["y"]},
            grid=(workgroups(box), 1, 1),
            work=work * split.count(box),
        )
