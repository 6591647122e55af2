"""`vkconv check` and `vkconv bench` on groups of ops: the fused form beside the unfused graph."""

import numpy as np

import vkconv
from vkconv import reference
from vkconv.cli import common
from vkconv.measure import timing
from vkconv.measure.example import Example
from vkconv.measure.op_checks import GROUPS

_FORMS = {"fused": True, "unfused": False}


def _forms(group: str) -> dict[str, bool]:
    """A single op has only one form."""
    return _FORMS if group == "fusion" else {"": True}


def check(device: vkconv.Device, group: str) -> list[bool]:
    """Print the errors from float64, and return whether each is within its tolerance."""
    columns = [(dtype, *form) for dtype in ("float32", "float16") for form in _forms(group).items()]
    rows, verdicts = [], []
    for example in common.progress(GROUPS[group], f"Checking {group}"):
        rows.append([example.name])
        for dtype, _, fused in columns:
            error = example.error(example.on(device, dtype, fused)(), dtype)
            verdicts.append(error <= reference.tolerance(dtype))
            rows[-1].append(f"{error:.1e}" if verdicts[-1] else f"{error:.1e} FAILED")
    common.print_table([group, *(f"{dtype} {form}" for dtype, form, _ in columns)], rows)
    return verdicts


def bench(device: vkconv.Device, group: str, dtype: str, seconds: float) -> None:
    forms, rows = _forms(group), []
    for example in common.progress(GROUPS[group], "Timing"):
        times, moved = race(device, example, dtype, forms, seconds)
        cells = [f"{n:.3f}" for t in times.values() for n in (t * 1e3, moved / t / 1e9)]
        gain = [f"{times['unfused'] / times['fused']:.2f}"] if forms is _FORMS else []
        rows.append([example.name, *cells, *gain])
    columns = [f"{form} {unit}".strip() for form in forms for unit in ("ms", "GB/s")]
    if forms is _FORMS:
        columns.append("gain")
    common.print_table([group, *columns], rows)
    common.say("GB/s counts each operand and result once.")


def race(
    device: vkconv.Device, example: Example, dtype: str, forms: dict[str, bool], seconds: float
) -> tuple[dict[str, float], int]:
    """The seconds of each form, and the bytes of the operands and results."""
    timers = {}
    for form, fused in forms.items():
        call = example.on(device, dtype, fused)
        result = call()
        if not example.error(result, dtype) <= reference.tolerance(dtype):
            raise vkconv.Error(f"{example.name} gives a wrong result, so it is not timed")
        timers[form] = timing.on_device(device, call)
    results = result if isinstance(result, tuple) else [result]
    moved = sum(np.asarray(array).nbytes for array in [*example.arrays(dtype), *results])
    return timing.interleave(timers, seconds), moved
