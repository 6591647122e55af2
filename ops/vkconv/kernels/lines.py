"""Kernels in which an invocation has a line: all places of its operands along one axis."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.kernels import serial, split
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch, UnsupportedError, Words, spirv

_INVOCATIONS = 128


class Lines:
    """The lines of some operands along one axis.

    A kernel may reach the operands in `along` anywhere on the axis, where their strides must not be
    negative. Their first places, and the other operands, are broadcast to `shape`.
    """

    def __init__(self, views: Mapping[str, View], shape: Shape, axis: int, *along: str) -> None:
        self._lengths = {
            role: views[role].shape[axis] if views[role].strides[axis] else 1 for role in along
        }
        self._reach = {
            role: (views[role].shape[axis] - 1) * views[role].strides[axis] * views[role].itemsize
            for role in along
        }
        if max(self._reach.values()) > SPAN_LIMIT:
            raise UnsupportedError(f"the axis reaches across more than {SPAN_LIMIT:,} bytes")
        starts = {
            role: (view.along(axis, range(1)) if role in along else view).expanded(shape)
            for role, view in views.items()
        }
        self.walk = Walk.over(starts, starts["y"].order[::-1])

    def dispatches(
        self,
        info: DeviceInfo,
        shader: Path,
        constants: Mapping[str, float],
        arguments: Mapping[str, int],
        work: float,
        vector_width: int = 1,
        longest: float | None = None,
        steps: int = 1,
        lanes: int = 1,
    ) -> Iterator[Dispatch]:
        """`work` is for each invocation on average, and `longest` for one that takes more. An
        invocation touches `steps` places of its line. With `lanes`, a subgroup acts as one
        invocation (lanes.glsl), if the box is wide enough for that.

        Invocations may share all of their lines. The shader then has `AXIS`, the axis of the box
        that tells them apart, and `first`, where the box starts on it.
        """
        walk, module = self.walk, spirv.load(shader)
        shared = walk.strides["y"].index(0) if "AXIS" in module.constants else None
        each = vector_width if lanes == 1 else 1  # Steps that overlap can double the invocations.
        limit = each * split.most(info, _INVOCATIONS // min(lanes, 2), each * work)
        for box in split.boxes(walk.sizes, limit, vector_width, walk.too_wide):
            encoding = walk.encode(box)
            reads = walk.spans(box)
            for role, reach in self._reach.items():
                starts, itemsize = reads[role], walk.views[role].itemsize
                most = min(
                    starts.touched * self._lengths[role], split.count(box) * steps * itemsize
                )
                reads[role] = starts._replace(size=starts.size + reach).touching(most)
            step = walk.step(box, vector_width, lanes)
            writes, tiling = (
                {"y": reads.pop("y")},
                {"AXES": len(box), "VECTOR_WIDTH": step.vector_width},
            )
            if "LANES" in module.constants:
                tiling["LANES"] = step.lanes
            listed: dict[str, float | Words] = dict(arguments)
            listed["words"] = encoding.words
            if shared is not None:
                tiling["AXIS"], listed["first"] = shared, box[shared].start
            yield Dispatch(
                shader=shader,
                constants={**constants, **encoding.constants(walk.views), **tiling},
                invocations=_INVOCATIONS,
                arguments=listed,
                reads=reads,
                writes=writes,
                grid=(ceil_div(step.invocations, _INVOCATIONS), 1, 1),
                work=serial.work(info, work * split.count(box), longest or work),
                subgroup_size=step.subgroup_size,
            )
