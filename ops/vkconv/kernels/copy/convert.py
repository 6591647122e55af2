"""Rounding float32 to float16 with integer arithmetic: the host's side of convert.comp."""

from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.view import View
from vkconv.kernels import split
from vkconv.kernels.schedule import BYTE_COST, ceil_div, round_up, shader
from vkrt import DeviceInfo, Dispatch, Span

_INVOCATIONS = 128


def takes(x: View, y: View) -> bool:
    if (x.dtype, y.dtype) != (FLOAT32, FLOAT16) or y.offset % 2:
        return False
    return x.strides == y.strides and y.is_dense(y.order)


def dispatches(x: View, y: View, info: DeviceInfo) -> list[Dispatch]:
    work, found = 6 * BYTE_COST, []
    for (part,) in split.boxes([y.size], split.most(info, 2 * _INVOCATIONS, work), 2):
        words = Span(y.operand, 2 * (y.offset + part.start), round_up(2 * len(part), 4))
        found.append(
            Dispatch(
                shader=shader("convert"),
                constants={},
                invocations=_INVOCATIONS,
                arguments={"count": len(part)},
                reads={"x": Span(x.operand, 4 * (x.offset + part.start), 4 * len(part))},
                writes={"y": words},
                grid=(ceil_div(len(part), 2 * _INVOCATIONS), 1, 1),
                work=work * len(part),
            )
        )
    return found
