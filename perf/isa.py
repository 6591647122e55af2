"""What AMD's compiler makes of each GPU config (`make isa`). It needs RADV, but no GPU.

RADV_FORCE_FAMILY gives a device with a real chip's properties that compiles and runs nothing.
The exit code is 1 if a config spills, or the large tile misses its goals.
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import vkconv
import vkrt
from vkconv import benchmark, op_checks
from vkconv.conv import plan, select
from vkconv.conv.kernels.base import Config
from vkconv.conv.policy import Target
from vkconv.conv.problem import Problem
from vkconv.graph import fusion
from vkconv.graph.trace import Trace
from vkconv.matvec import FORMATS, Matrices, Matvec
from vkconv.operation import Operation
from vkconv.settings import Switches
from vkconv.suites import Case
from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.pipelines import Pipelines

FAMILIES = ("polaris10", "vega20", "navi21", "gfx1100")
LARGE_TILE, LEAST_FMA_SHARE, MOST_REGISTERS = "gemm 128x128x16", 0.88, 128

_PADDED = Case("3x3", (8, 64, 56, 56), (128, 64, 3, 3), 1, 1)
_CASES = (
    (_PADDED, False),
    (replace(_PADDED, name="3x3 NHWC"), True),
    (Case("1x1", (8, 128, 28, 28), (512, 128, 1, 1)), False),
    (Case("7x7/2", (8, 3, 224, 224), (64, 3, 7, 7), 2, 3), False),
    (Case("3x3 @7", (1, 512, 7, 7), (512, 512, 3, 3), 1, 1), False),
    (Case("3x3 dw", (8, 96, 56, 56), (96, 1, 3, 3), 1, 1, 96), False),
    (Case("3x3 dw NHWC", (8, 96, 56, 56), (96, 1, 3, 3), 1, 1, 96), True),
)
_MULTIPLYING = ("gemm", "register", "depthwise", "coopmat")
_FMA = re.compile(r"v_(pk_)?(fma|fmac|mac|mad|fma_mix|mad_mix)(_legacy)?_f32")
_KINDS: dict[str, str | tuple[str, ...]] = {
    "vector": "v_",
    "scalar": "s_",
    "shared": "ds_",
    "memory": ("global_", "flat_", "buffer_"),
}


@dataclass(frozen=True)
class Row:
    family: str
    case: str
    dtype: str
    policy_shuffles: bool
    config: str
    registers: int
    spills: int
    shared_bytes: int
    waves: int
    mix: dict[str, int]
    """Instructions of the main loop by kind; "fma" counts among "vector" too."""

    @property
    def fma_share(self) -> float:
        return self.mix["fma"] / max(self.mix["vector"], 1)

    @property
    def is_headline(self) -> bool:
        """The large tile on a padded 3×3, with collectives as the policy has them."""
        large = self.config.startswith(LARGE_TILE) and (self.case, self.dtype) == ("3x3", "float32")
        return large and self.config.endswith("shuffle") == self.policy_shuffles

    def faults(self) -> Iterator[str]:
        if self.spills:
            yield "spills"
        if self.is_headline and self.fma_share < LEAST_FMA_SHARE:
            yield f"has under {LEAST_FMA_SHARE:.0%} FMAs"
        if self.is_headline and self.registers > MOST_REGISTERS:
            yield f"needs over {MOST_REGISTERS} registers"


def survey(family: str) -> list[Row]:
    """Runs in a process of its own, since the driver reads the family once."""
    os.environ["RADV_FORCE_FAMILY"] = family
    instance = vkrt.Instance()
    info = instance.devices[0]
    if info.vendor != "amd":
        raise SystemExit("VK_ICD_FILENAMES must name RADV: see `make isa`")
    for name in ("Statistics", "InternalRepresentations"):
        vk.load_extension(instance.handle, f"vkGetPipelineExecutable{name}KHR")
    device = instance.physical[0].open()
    pipelines = Pipelines(device, info, None)
    capture = (
        lib.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        | lib.VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
    )
    rows: dict[CData, Row] = {}
    for dtype in ("float32", "float16"):
        for case, name, dispatch in (*_convolutions(info, dtype), *_other_ops(info, dtype)):
            if (pipeline := pipelines.prepare(dispatch, capture).pipeline) not in rows:
                figures = _figures(device, pipeline)
                rows[pipeline] = Row(family, case, dtype, Target(info).collectives, name, *figures)
    return list(rows.values())


def _convolutions(info: vkrt.DeviceInfo, dtype: str) -> Iterator[tuple[str, str, vkrt.Dispatch]]:
    for case, channels_last in _CASES:
        problem = benchmark.problem_of(case, dtype, channels_last)
        for config in _configs(problem, Target(info)):
            work = plan.schedule(problem, config, info) + config.packing(problem).schedule()
            for dispatch in work.dispatches:
                stem = dispatch.shader.stem.split("-")[0]
                yield case.name, str(config) if stem in _MULTIPLYING else stem, dispatch


def _other_ops(info: vkrt.DeviceInfo, dtype: str) -> Iterator[tuple[str, str, vkrt.Dispatch]]:
    """Plans on a runtime that builds nothing are lists of dispatches."""
    runtime: Any = types.SimpleNamespace(info=info, prepare=lambda dispatch: dispatch)
    device, element = vkconv.Device(runtime, Switches(), Path("none")), np.dtype(dtype)
    operations: list[tuple[str, Operation, dict[str, int]]] = []
    for example in itertools.chain(*op_checks.GROUPS.values()):
        trace = Trace(device)
        with trace.active():
            shapes = example.arguments + example.constants
            made = example.definition(vkconv, *(trace.argument(s, element, False) for s in shapes))
        trace.graph.results = [*map(trace.value_of, made if isinstance(made, tuple) else [made])]
        fusion.fuse(trace.graph)
        for node in trace.graph.nodes:
            sizes = {n: value.dtype.itemsize for n, value in (node.inputs | node.outputs).items()}
            operations.append((example.name, node.operation, sizes))
    for kind, rows in itertools.product(FORMATS, (1, 8)):
        sizes = dict.fromkeys(("x", "w", "y"), element.itemsize)
        operations.append((f"{kind}, {rows} rows", Matvec(Matrices(kind, 4096, 4096), rows), sizes))
    for (name, operation, sizes), steady in itertools.product(operations, (True, False)):
        planned = operation.plan(device, sizes, steady)
        packing = planned.packing.schedule().dispatches if planned.packing else []
        for dispatch in planned.schedule.dispatches + packing:
            yield name, dispatch.shader.stem.split("-")[0], dispatch


def _configs(problem: Problem, target: Target) -> Iterator[Config]:
    """Every config of the direct kernels, and the best of those that are built on them."""
    if problem.groups > 1:
        yield from select.KERNELS["depthwise"].configs(problem, target)
        return
    for configs in select.search_space(problem, target):
        yield from (
            configs[:1] if configs and configs[0].algorithm in ("winograd", "split") else configs
        )
    yield select.KERNELS["im2col"].configs(problem, target)[0]


def _figures(device: CData, pipeline: CData) -> tuple[int, int, int, int, dict[str, int]]:
    which = vk.struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    listed = vk.listing(
        "VkPipelineExecutableStatisticKHR", "vkGetPipelineExecutableStatisticsKHR", device, which
    )
    stats = {vk.text(item.name): item.value.u64 for item in listed}
    spills = stats["Spilled VGPRs"] + stats["Spilled SGPRs"] + stats["Scratch size"]
    mix = instruction_mix(_assembly(device, which))
    return stats["VGPRs"], spills, stats["LDS size"], stats["Subgroups per SIMD"], mix


def _assembly(device: CData, which: CData) -> str:
    query = "vkGetPipelineExecutableInternalRepresentationsKHR"
    items = vk.listing("VkPipelineExecutableInternalRepresentationKHR", query, device, which)
    texts = [ffi.new("char[]", item.dataSize + 1) for item in items]
    for item, text in zip(items, texts, strict=True):
        item.pData = text
    vk.call(query, device, which, ffi.new("uint32_t *", len(items)), items)
    return next(
        vk.text(text)
        for item, text in zip(items, texts, strict=True)
        if vk.text(item.name) == "Assembly"
    )


def instruction_mix(assembly: str) -> dict[str, int]:
    """Of the loop with the most FMAs, or of the whole shader if it has no loop."""
    lines = [line.split(";")[0].split() for line in assembly.splitlines() if line.strip()]
    labels = {line[0][:-1]: at for at, line in enumerate(lines) if line and line[0].endswith(":")}
    names = [line[0] if line else "" for line in lines]
    loops = [
        names[labels[line[-1]] : at + 1]
        for at, line in enumerate(lines)
        if "branch" in names[at] and labels.get(line[-1], at) < at
    ]
    body = max(loops or [names], key=lambda loop: sum(bool(_FMA.match(name)) for name in loop))
    mix = {kind: sum(name.startswith(prefix) for name in body) for kind, prefix in _KINDS.items()}
    return mix | {"fma": sum(bool(_FMA.match(name)) for name in body)}


def table(rows: list[Row]) -> str:
    lines = [
        "| target | case | type | config | registers | spills | shared KiB | waves | FMA "
        "| other vector | scalar | shared | memory | FMA share |",
        "|---" * 14 + "|",
    ]
    for row in rows:
        mix = row.mix
        cells = [row.family, row.case, row.dtype, row.config, row.registers, row.spills]
        cells += [f"{row.shared_bytes / 1024:g}", row.waves, mix["fma"], mix["vector"] - mix["fma"]]
        cells += [mix["scalar"], mix["shared"], mix["memory"], f"{row.fma_share:.1%}"]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=spawn, max_tasks_per_child=1) as pool:
        rows = [row for found in pool.map(survey, FAMILIES) for row in found]
    path = Path("out/isa.md")
    path.parent.mkdir(exist_ok=True)
    path.write_text(table(rows), "utf-8")
    headlines = [row for row in rows if row.is_headline]
    print(f"{table(headlines)}\nAll {len(rows)} pipelines are in {path}.")
    faults = [
        f"{r.config} on {r.family} ({r.case}, {r.dtype}) {fault}"
        for r in rows
        for fault in r.faults()
    ]
    if missing := set(FAMILIES) - {row.family for row in headlines}:
        faults.append(f"the large tile was not built for {sorted(missing)}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
