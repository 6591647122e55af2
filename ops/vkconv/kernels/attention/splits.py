"""Dividing a sweep's other rows among workgroups, whose results attend_merge.comp joins."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from vkconv.core.view import View
from vkconv.kernels.attention.sweep import SLOTS, AttentionSweep, SweepConfig, launch
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT, ceil_div, even_part, round_up, shader

_LEAST_ROWS = 512  # The fewest other rows that are worth a split and a merge.
_MOST_SPLITS = 64  # For filling the device. A limit may take more.
_BUSY = 2  # Workgroups for each core.


@dataclass(frozen=True, kw_only=True)
class Merge(SweepConfig):
    def shader(self, halves: bool) -> Path:
        return shader("attend_merge", half=halves)

    def constants(self, sweep: AttentionSweep) -> dict[str, float]:
        return {}

    def loop_steps(self, sweep: AttentionSweep) -> int:
        return 1


def launch_in_splits(builder: ScheduleBuilder, sweep: AttentionSweep, config: SweepConfig) -> int:
    """Returns the number of splits."""
    length = _split_length(sweep, config, builder.target)
    if (splits := ceil_div(sweep.others, length)) == 1:
        launch(builder, sweep, config)
        return 1
    rows = (splits, *sweep.views["y"].shape[1:-1])
    partial = {"y": builder.workspace((*rows, sweep.columns))}
    if sweep.kind == "attend":
        partial["y_totals"] = builder.workspace((*rows, 2))
    views = {slot: view.expanded((splits, *view.shape[1:])) for slot, view in sweep.views.items()}
    launch(builder, replace(sweep, views=views | partial, split_length=length), config)

    merged = {slot: _by_row(sweep.views[slot]) for slot in partial if slot in sweep.views}
    merged["values"] = _by_row(partial["y"])
    if "y_totals" in partial:
        merged["other"] = _by_row(partial["y_totals"])
    size = min(round_up(sweep.columns, builder.info.subgroup_size), 128)
    merge = Merge(block_own=1, block_other=1, slice=size, invocations=size)
    launch(builder, replace(sweep, views=merged, scale=1.0, diagonal=None), merge)
    return splits


def _by_row(view: View) -> View:
    """(splits, ..., rows, columns) as (1, ..., rows, splits, columns)."""
    rank = len(view.shape)
    turned = view.transposed((*range(1, rank - 1), 0, rank - 1))
    return turned.expanded((1, *turned.shape))


def _split_length(sweep: AttentionSweep, config: SweepConfig, target: Target) -> int:
    info, block, workgroups = target.info, config.block_other, config.workgroups(sweep)
    filling = min(_BUSY * target.cores // workgroups, sweep.others // _LEAST_ROWS, _MOST_SPLITS)
    limits = [ceil_div(sweep.others, max(filling, 1)) + block - 1]
    limits.append(math.trunc(info.work_budget / target.cores / config.work(sweep)))
    if info.loop_limit:
        limits.append(info.loop_limit // config.loop_steps(sweep) * block)
    for slot, view in sweep.views.items():
        for name, stride in zip(SLOTS[slot], view.strides[-2:], strict=True):
            if name == "other" and stride:
                limits.append(SPAN_LIMIT // 2 // (stride * view.itemsize))
    return even_part(ceil_div(sweep.others, block), max(min(limits) // block, 1)) * block
