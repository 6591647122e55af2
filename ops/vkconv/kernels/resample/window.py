"""Pooling, resizing and padding: the host's side of window.comp."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.core import varying
from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import Order, View, c_order
from vkconv.ir.peaks import FindPeaks, ToPeaks
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Adjoint, Rule
from vkconv.kernels import enums, serial, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.resample import means
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, ceil_div, shader_storing
from vkrt import Dispatch, Span, UnsupportedError

MAX_TAPS = 16384  # The most taps in one pass.
_AXES = 4
_UNROLLED = 5  # Longer windows share one pipeline.
_SPREAD_TAPS = 16  # With more unrolled taps, an invocation has registers for one output only.
_JOINT_TAPS = 64  # Larger windows are cheaper an axis at a time.
_INVOCATIONS = 128


class _WindowAxis(NamedTuple):
    outputs: int = 1
    x_stride: int = 0
    y_stride: int = 0
    rule: Rule | None = None
    place_stride: int = 0


class _Pass(NamedTuple):
    kind: str
    """One of `enums.WINDOW`."""
    fill: float = 0.0
    places: View | None = None
    """The places of the peaks, for "to_peaks". They have the layout of x."""
    divides: bool = False
    values: View | None = None
    """Where "find_peaks" stores the peaks themselves. They have the layout of y."""


def lower(builder: ScheduleBuilder, op: Resample, views: Mapping[str, View]) -> str:
    x, y = views["x"], views["y"]
    about = _Pass("peak" if op.maximum else "weighted_sum", op.fill)
    rules = {axis: rule for axis, rule in enumerate(op.rules) if rule}
    if op.maximum or not means.needs_division(rules):
        _in_passes(builder, about, rules, x, y)
    elif len(rules) == 1 or _share_a_pass(x, y.order, rules):
        _in_passes(builder, about._replace(divides=True), rules, x, y)
    else:
        sums = builder.workspace(y.shape, FLOAT32, y.order)
        _in_passes(builder, about, {a: means.Unweighted.of(r) for a, r in rules.items()}, x, sums)
        means.divide(builder, rules, sums, y)
    return "window"


def _in_passes(
    builder: ScheduleBuilder, about: _Pass, every: Mapping[int, Rule], x: View, y: View
) -> None:
    """Applies the rules in as few passes as is worthwhile, with float32 between the passes."""
    order, waiting = y.order, [*every.items()]
    while waiting:
        rules = dict([waiting.pop()])
        while waiting and _share_a_pass(x, order, rules | dict(waiting[-1:])):
            rules.update([waiting.pop()])
        shape = tuple([rules[a].outputs if a in rules else n for a, n in enumerate(x.shape)])
        result = builder.workspace(shape, FLOAT32, order) if waiting else y
        direct = min(x.strides) >= 0 and len(_axes(x, result, order, rules)) <= _AXES
        x = x if direct else builder.dense(x, order)
        with builder.writing(result, order, direct) as written:
            builder.launch(_pass(builder, about, x, written, _axes(x, written, order, rules)))
        x = result


def find_peaks(builder: ScheduleBuilder, op: FindPeaks, views: Mapping[str, View]) -> str:
    if not op.keeps_values:
        return _in_one_pass(builder, "find_peaks", op.rules, views)
    with builder.storable(views["values"]) as values:
        return _in_one_pass(builder, "find_peaks", op.rules, {**views, "values": values})


def to_peaks(builder: ScheduleBuilder, op: ToPeaks, views: Mapping[str, View]) -> str:
    rules = [rule and Adjoint.of(rule) for rule in op.rules]
    return _in_one_pass(builder, "to_peaks", rules, views)


def _in_one_pass(
    builder: ScheduleBuilder, kind: str, listed: Sequence[Rule | None], views: Mapping[str, View]
) -> str:
    rules = {axis: rule for axis, rule in enumerate(listed) if rule}
    x, y = views["x"], views["y"]
    order = y.order if _count_axes(x, y.order, rules) <= _AXES else c_order(len(y.shape))
    x, places = builder.dense(x, order), views.get("places")
    about = _Pass(
        kind,
        -math.inf if kind == "find_peaks" else 0.0,
        places=places and builder.dense(places, order),
    )
    image = (x if kind == "find_peaks" else y).shape
    place_strides = {a: math.prod([image[b] for b in rules if b > a]) for a in rules}
    with contextlib.ExitStack() as results:
        y = results.enter_context(builder.writing(y, order))
        if "values" in views:
            about = about._replace(
                values=results.enter_context(builder.writing(views["values"], order))
            )
        builder.launch(_pass(builder, about, x, y, _axes(x, y, order, rules, place_strides)))
    return "window"


def _axes(
    x: View, y: View, order: Order, rules: Mapping[int, Rule], place_strides: Mapping[int, int] = {}
) -> list[_WindowAxis]:
    """The axes of a pass, the innermost first. Neighbours without a rule merge where the strides of
    x and y allow it.
    """
    axes: list[_WindowAxis] = []
    for axis in reversed(order):
        own = _WindowAxis(
            y.shape[axis],
            x.strides[axis],
            y.strides[axis],
            rules.get(axis),
            place_strides.get(axis, 0),
        )
        if own.outputs == 1 and own.rule is None:
            continue
        size, x_stride, y_stride, rule, _ = axes[-1] if axes else _WindowAxis()
        if axes and not (rule or own.rule) and own[1:3] == (size * x_stride, size * y_stride):
            axes[-1] = _WindowAxis(size * own.outputs, x_stride, y_stride)
        else:
            axes.append(own)
    return axes


def _share_a_pass(x: View, order: Order, rules: Mapping[int, Rule]) -> bool:
    taps = [rule.most_taps for rule in rules.values()]
    return _count_axes(x, order, rules) <= _AXES and math.prod(taps) <= _JOINT_TAPS


def _count_axes(x: View, order: Order, rules: Mapping[int, Rule]) -> int:
    """The number of axes in a pass over a dense x."""
    dense = View.dense(tuple([size or 2 for size in x.shape]), x.dtype, order)
    return len(_axes(dense, dense, order, rules))


def _pass(
    builder: ScheduleBuilder, about: _Pass, x: View, y: View, axes: list[_WindowAxis]
) -> Iterator[Dispatch]:
    used, lanes = len(axes), builder.target.lanes
    has_runs = axes[0][1:4] == (1, 1, None) and bool(x.size)
    in_words = has_runs and _fills_words(x, y, axes)
    if not has_runs or axes[0].outputs % lanes or 1 in (x.itemsize, y.itemsize):
        lanes = 1
    elif lanes > 1:
        axes = [_WindowAxis(axes[0].outputs // lanes, lanes, lanes), *axes[1:]]
    sizes, strides, y_strides, rules, _ = zip(*axes, *[_WindowAxis()] * (_AXES - used), strict=True)
    tables = {i: rule.table() for i, rule in enumerate(rules) if rule}
    taps = [max(1, int(tables[i]["taps"].max())) if i in tables else 0 for i in range(_AXES)]
    if (window := math.prod(filter(None, taps))) > MAX_TAPS:
        raise UnsupportedError(f"a window can be {MAX_TAPS:,} long, and this one is {window:,}")
    steps = [
        stride * (rule.step if rule else 0) for stride, rule in zip(strides, rules, strict=True)
    ]
    starts = [sum(len(table) for j, table in tables.items() if j < i) for i in range(_AXES)]
    weights = {i: own for i, r in enumerate(rules) if r and (own := r.weights()) is not None}
    if about.kind.endswith("peaks"):
        weights = {}
        for i, table in tables.items():
            _give_places(table, axes[i], about.kind)
    if about.divides:
        for table in tables.values():
            table["first_weight"] = means.divisors(table)
    joined = builder.table(_joined(tables, weights))

    def span(view: View, box: split.Box, steps: tuple[int, ...]) -> Span:
        with_lanes = (range(lanes), *box)
        return split.span(view.operand, with_lanes, (1, *steps), view.itemsize, view.offset)

    def x_span(box: split.Box, x: View = x) -> Span:
        read = list(box)
        for i, table in tables.items():
            own = table[box[i].start : box[i].stop]
            last = own["start"] + (np.maximum(own["taps"], 1) - 1) * rules[i].step
            read[i] = range(own["start"].min(), last.max() + 1)
        return span(x, tuple(read), strides) if x.size else Span(x.operand, 0, 0)

    def y_span(box: split.Box) -> Span:
        return span(y, box, y_strides)

    def too_wide(box: split.Box) -> int | None:
        if 4 * max(x.extent, y.extent) <= SPAN_LIMIT:
            return None
        return (
            split.outermost(box) if max(x_span(box).size, y_span(box).size) > SPAN_LIMIT else None
        )

    constants = {f"TAPS_{i}": n if n <= _UNROLLED else MAX_TAPS for i, n in enumerate(taps)}
    constants |= {
        "AXES": used,
        "KIND": enums.WINDOW[about.kind],
        "LANES": lanes,
        "UNROLLED": _UNROLLED,
        "DIVIDES": about.divides,
    }
    stored = about.values or (y._replace(dtype=FLOAT32) if about.kind == "find_peaks" else y)
    constants |= {
        "X_ELEMENT": enums.ELEMENT[x.dtype.name],
        "Y_ELEMENT": enums.ELEMENT[stored.dtype.name],
        "IN_WORDS": in_words,
        "KEEPS_VALUES": bool(about.values),
    }
    constants["WEIGHTED"] = sum(1 << i for i in weights)
    unrolled = math.prod(n for n in taps if 0 < n <= _UNROLLED)
    plain = [i for i in range(_AXES) if i not in tables] if unrolled <= _SPREAD_TAPS else []
    work, per_workgroup = BYTE_COST * (8 + 2 * window) * lanes, _INVOCATIONS // lanes
    most = split.most(builder.info, per_workgroup, work)
    for box in split.boxes(sizes, most, 4 if in_words else 1, too_wide):
        # An invocation has four outputs along an axis without a table, if there is such an axis.
        spread = max((i for i in plain if len(box[i]) > 2), default=None)
        axis, outputs = (0, 4) if in_words else (0, 1) if spread is None else (spread, 4)
        count = split.count(box) // len(box[axis]) * ceil_div(len(box[axis]), outputs)
        read = x_span(box).touching(split.count(box) * lanes * window * x.itemsize)
        places = {"places": x_span(box, about.places)} if about.places else {}
        writes = {"y": y_span(box)}
        if about.kind == "find_peaks":  # The shader's y is for floats.
            values = {"y": span(about.values, box, y_strides)} if about.values else {}
            writes = {"places": writes["y"], **values}
        yield Dispatch(
            shader=shader_storing("window", builder.info, stored),
            constants=constants | {"SPREAD_AXIS": axis, "OUTPUTS": outputs},
            invocations=_INVOCATIONS,
            arguments={
                "sizes": [*map(varying.len, box)],
                "firsts": [p.start + (starts[i] if i in tables else 0) for i, p in enumerate(box)],
                "strides": _wrapped(strides),
                "steps": _wrapped(steps),
                "y_strides": _wrapped(y_strides),
                "count": count,
                "x_skip": (read.offset // x.itemsize - x.offset) % (1 << 32),
                "fill": about.fill,
            },
            reads={"x": read, "tables": joined} | places,
            writes=writes,
            grid=(ceil_div(count, per_workgroup), 1, 1),
            work=serial.work(builder.info, work * split.count(box), work * outputs / lanes),
            subgroup_size=lanes if lanes > 1 else 0,
        )


def _fills_words(x: View, y: View, axes: list[_WindowAxis]) -> bool:
    """Whether x has bytes, and its runs along the first axis are whole words, as are y's."""
    strides = [stride for axis in axes[1:] for stride in (axis.x_stride, axis.y_stride)]
    return x.itemsize == 1 and not any(
        n % 4 for n in (axes[0].outputs, x.offset, y.offset, *strides)
    )


def _give_places(table: NDArray[Any], axis: _WindowAxis, kind: str) -> None:
    """Overwrites a table's weights with places: for "find_peaks" that of the first tap, and
    otherwise the output's own. The second weight becomes the step to the next tap.
    """
    assert axis.rule is not None
    first = table["start"] if kind == "find_peaks" else np.arange(len(table))
    table["first_weight"].view("u4")[:] = first * axis.place_stride
    table["other_weight"].view("u4")[:] = axis.rule.step * axis.place_stride


def _joined(
    tables: Mapping[int, NDArray[Any]], weights: Mapping[int, NDArray[np.float32]]
) -> NDArray[np.uint8]:
    """The tables, and after them the weights, at which their entries are made to point."""
    word = sum([table.nbytes for table in tables.values()]) // 4
    for i, own in weights.items():
        tables[i]["other_weight"].view("u4")[:] = word + own.shape[1] * np.arange(len(own))
        word += own.size
    parts = [*tables.values(), *weights.values()]
    return np.concatenate([part.ravel().view(np.uint8) for part in parts])


def _wrapped(numbers: tuple[int, ...] | list[int]) -> list[int]:
    return [number % (1 << 32) for number in numbers]
