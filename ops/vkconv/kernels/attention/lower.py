"""From attention or one of its gradients to a sweep, and the config that runs it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vkconv.core.dtypes import FLOAT16, FLOAT32, Shape
from vkconv.core.view import View, innermost
from vkconv.ir.attention import MASKS, Attention, AttentionGradient, Scored
from vkconv.ir.op import with_size
from vkconv.kernels.attention import lanes, tiles
from vkconv.kernels.attention.splits import launch_in_splits
from vkconv.kernels.attention.sweep import SLOTS, AttentionSweep
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.schedule import ceil_div

_SWEEPS = {
    None: ("attend", {"own": "x", "other": "k", "values": "v"}),
    "x": ("to_queries", {"own": "x", "other": "k", "own2": "dy", "other2": "v", "values": "k"}),
    "k": ("to_keys", {"own": "k", "other": "x", "own2": "v", "other2": "dy", "values": "x"}),
    "v": ("to_values", {"own": "k", "other": "x", "values": "dy"}),
}
"""For attention and for the gradient of each operand: the sweep, and the role in each slot."""

_LINE = 16  # Floats in a cache line.
_CACHED = 1 << 17  # Elements from an operand's first line to its last, which a core's cache holds.
_WORTH_A_COPY = 16  # Own rows that share the other rows.


def lower(builder: ScheduleBuilder, op: Scored, views: Mapping[str, View]) -> str:
    gradient = op.of if isinstance(op, AttentionGradient) else None
    kind, roles = _SWEEPS[gradient]
    results = {"y": views["y"]}
    if "totals" in views and not gradient:
        results["y_totals"] = views["totals"]
    slots = {slot: _readable(builder, views[role]) for slot, role in roles.items()}
    *batch, owns, _ = views["y"].shape
    if not (others := slots["values"].shape[-2]):
        for result in results.values():
            builder.copy(_zeros(builder, result.shape), result)
        return "copy"
    if builder.target.lanes > 1 and owns >= _WORTH_A_COPY:
        slots |= _along_the_lanes(builder, slots)

    own_keys = roles["own"] == "k"
    terms = (*MASKS, *["totals"] * bool(gradient), *["along"] * ("own2" in roles))
    for role in filter(views.__contains__, terms):
        term = _readable(builder, views[role])
        term = term.expanded((*batch, others, owns) if own_keys else (*batch, owns, others))
        slots[role] = _turned(term, -2) if own_keys else term
    sweep = AttentionSweep(
        kind=kind,
        views={
            slot: view.expanded((1, *batch, *view.shape[-2:]))
            for slot, view in (slots | results).items()
        },
        scale=op.scale,
        diagonal=op.lead if op.lead is None or not own_keys else -op.lead,
    )
    if isinstance(op, Attention):
        halves = op.rounds or all(views[role].dtype == FLOAT16 for role in roles.values())
        sweep = replace(sweep, takes_halves=halves and builder.info.float16)
        sweep = replace(sweep, zeros_if_masked=op.zeros_if_masked, zeros_if_nan=op.zeros_if_nan)
        sweep = _for_decoding(replace(sweep, fill=op.fill))
    config = (lanes if lanes.suits(builder.target) else tiles).config(sweep, builder.target)
    splits = launch_in_splits(builder, sweep, config)
    return str(config) + f", {splits} splits" * (splits > 1)


def _zeros(builder: ScheduleBuilder, shape: Shape) -> View:
    return View((), (), FLOAT32, 0, builder.table(np.zeros(4, np.uint8)).operand).expanded(shape)


def _readable(builder: ScheduleBuilder, view: View) -> View:
    """The view with no negative stride. If it has no width, a column of zeros stands for it."""
    if not view.shape or view.shape[-1]:
        return view if min(view.strides, default=0) >= 0 else builder.copied(view)
    return _zeros(builder, (*view.shape[:-1], 1))


def _turned(view: View, axis: int) -> View:
    """With an axis in the place of the next."""
    axes = [*range(len(view.shape))]
    axes[axis], axes[axis + 1] = axes[axis + 1], axes[axis]
    return view.transposed(axes)


def _along_the_lanes(builder: ScheduleBuilder, slots: Mapping[str, View]) -> dict[str, View]:
    """Copies of the operands that a CPU could not load as vectors, or not keep in its caches."""
    found = {}
    for slot, back in (("other", 2), ("other2", 2), ("values", 1)):
        if (view := slots.get(slot)) is None:
            continue
        reach = view.strides[back - 3] * view.shape[back - 3]
        if view.strides[-back] > 1 or view.dtype != FLOAT32 or reach > _CACHED:
            pairs = zip(view.shape, view.strides, strict=True)
            distinct = view.sliced([range(size if stride else 1) for size, stride in pairs])
            found[slot] = _copied_in_lines(builder, distinct, len(view.shape) - back).expanded(
                view.shape
            )
    return found


def _copied_in_lines(builder: ScheduleBuilder, view: View, axis: int) -> View:
    """With this axis innermost. Its pitch is an odd number of cache lines, so that all of a cache's
    sets are used.
    """
    padded = with_size(view.shape, axis, (ceil_div(view.shape[axis], _LINE) | 1) * _LINE)
    room = builder.workspace(padded, FLOAT32, innermost(axis, len(padded)))
    builder.copy(view, copy := room.along(axis, range(view.shape[axis])))
    return copy


def _for_decoding(sweep: AttentionSweep) -> AttentionSweep:
    """A lone query that sees all keys needs no causality, and then the heads that share keys and
    values become one workgroup's rows.
    """
    if sweep.owns > 1 or (sweep.diagonal is not None and sweep.diagonal < sweep.others - 1):
        return sweep
    views, shape = sweep.views, sweep.views["y"].shape
    shared = [slot for slot in views if SLOTS[slot][0] == "other"]
    if shape[-3] > 1 and not any(views[slot].strides[-3] for slot in shared):
        views = {
            slot: view.along(len(shape) - 3, range(1)) if slot in shared else _turned(view, -3)
            for slot, view in views.items()
        }
    return replace(sweep, views=views, diagonal=None)
