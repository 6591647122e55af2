"""The host's side of dequantize.comp."""

from collections.abc import Iterator, Mapping

from vkconv.core.view import View
from vkconv.ir.elementwise import call
from vkconv.ir.quantized import Dequantize
from vkconv.kernels import split, strided
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise import chain
from vkconv.kernels.elementwise.lower import evaluate
from vkconv.kernels.schedule import BYTE_COST, ceil_div, round_up, shader
from vkrt import DeviceInfo, Dispatch, Span

_INVOCATIONS = 128
_WORDS = 23
_WORK = 5 * BYTE_COST


def lower(builder: ScheduleBuilder, op: Dequantize, views: Mapping[str, View]) -> str:
    if views["x"].itemsize == 1:
        formula = call("mul", call("sub", "a", "b"), "c")
        evaluate(builder, formula, views["y"], views["x"], views["zero"], views["scale"])
        return "dequantize"
    words = builder.dense(views["x"])
    with builder.writing(views["y"]) as y:
        # A walk takes the bytes for words, so its spans of x count four times too much.
        walk = chain.walk_of({**views, "x": View.dense(op.shape, words.dtype), "y": y})
        builder.launch(_dispatches(builder.info, op, walk, words))
    return "dequantize"


def _dispatches(
    info: DeviceInfo, op: Dequantize, walk: strided.Walk, words: View
) -> Iterator[Dispatch]:
    width = walk.vector_width
    limit = width * split.most(info, _INVOCATIONS, width * _WORK)
    for box in split.boxes(walk.sizes, limit, width, walk.too_wide):
        encoding, reads = walk.encode(box), walk.spans(box)
        word, skip = divmod(reads["x"].offset // 4, 4)
        size = round_up(skip + reads["x"].size // 4, 4)
        reads["x"] = Span(words.operand, 4 * (words.offset + word), size)
        writes, own = {"y": reads.pop("y")}, {"AXES": len(box), "VECTOR_WIDTH": width}
        yield Dispatch(
            shader=shader("dequantize"),
            constants={**encoding.constants(walk.views), **own, "SIGNED": op.signed},
            invocations=_INVOCATIONS,
            arguments={"skip": skip, "words": strided.filled(encoding.words, _WORDS)},
            reads=reads,
            writes=writes,
            grid=(ceil_div(split.count(box), width * _INVOCATIONS), 1, 1),
            work=_WORK * split.count(box),
        )
