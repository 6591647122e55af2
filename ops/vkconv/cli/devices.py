"""`vkconv info` and `vkconv check`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import vkconv
from vkconv.cli import common, feeding, groups, models
from vkconv.compiler.plan import target_of
from vkconv.core import context, parsing
from vkconv.kernels.conv.select import ALGORITHMS
from vkconv.kernels.policy import Target
from vkconv.measure import checks, config_checks, exact_checks, gradient_checks, op_checks

_GROUPS = ("conv", "int8", "gradients", "configs", *op_checks.GROUPS)


def info() -> None:
    """List the Vulkan devices."""
    for device in vkconv.devices():
        target = Target(device)
        source = "measured" if target.policy.measured else "from public reports"
        low, high = device.subgroup_range
        rows = {
            "kind": device.kind,
            "driver": device.driver,
            "vendor": device.vendor,
            "policy": f"{target.row} ({source})",
            "cores": str(device.cores or "unknown"),
            "memory": f"{device.memory / 2**30:.1f} GiB",
            "largest tensor": f"{device.max_allocation / 2**30:.1f} GiB",
            "workgroup": f"{device.max_invocations} invocations",
            "shared memory": f"{device.max_shared_memory >> 10} KiB",
            "subgroup": f"{device.subgroup_size}"
            + (f", from {low} to {high}" if low < high else ""),
            "float16 stores": "yes" if device.float16 else "no",
            "matrix shapes": _shapes(device.matrix_shapes),
            "int8 matrix shapes": _shapes(device.byte_matrix_shapes),
            "int8 dot products": device.byte_dots or "not accelerated",
        }
        common.print_table([f"device {device.index}", device.name], rows.items())
    common.say(f"The default is device {context.default_info().index}.")


def _shapes(shapes: Iterable[tuple[int, ...]]) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in shapes) or "none"


def check(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[GROUP...|MODEL]",
            help=f"Any of {', '.join(_GROUPS)} (the default is all), or an .onnx file.",
        ),
    ] = None,
    size: common.SizeOption = None,
    feed: common.FeedOption = None,
    device: common.DeviceOption = None,
) -> None:
    """Compare every algorithm, config, op and fusion with float64, or a model with onnxruntime."""
    if names and len(names) == 1 and names[0] not in _GROUPS and models.is_model(names[0]):
        common.announce(device)
        runs = models.check(Path(names[0]), feeding.MadeUpInputs(feed or [], size), device)
        raise typer.Exit(0 if runs else 1)
    if size or feed:
        raise ValueError("--size and --feed are for a model")
    chosen = [parsing.choice("check", "a group", name, _GROUPS) for name in names or _GROUPS]
    opened, verdicts = common.announce(device), []
    own = {"conv": _convolutions, "int8": _bytes, "gradients": _gradients, "configs": _configs}
    for name in dict.fromkeys(chosen):
        verdicts += own[name](opened) if name in own else groups.check(opened, name)
    common.say(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed.")
    raise typer.Exit(0 if all(verdicts) else 1)


def _convolutions(device: vkconv.Device) -> list[bool]:
    listed = common.progress(checks.CHECKS, "Checking conv")
    return _by_algorithm("conv", {each.name: checks.verdicts(device, each) for each in listed})


def _bytes(device: vkconv.Device) -> list[bool]:
    listed = common.progress(exact_checks.CHECKS, "Checking int8")
    return _by_algorithm("int8", {each.name: checks.verdicts(device, each) for each in listed})


def _gradients(device: vkconv.Device) -> list[bool]:
    rows = {
        f"{each.name}, {of}": gradient_checks.verdicts(device, each, of)
        for each in common.progress(checks.CHECKS, "Checking gradients")
        for of in gradient_checks.OPERANDS
    }
    return _by_algorithm("gradients", rows)


def _by_algorithm(title: str, rows: dict[str, dict[str, checks.Verdict]]) -> list[bool]:
    cells = ([name, *(str(row.get(a, "-")) for a in ALGORITHMS)] for name, row in rows.items())
    common.print_table([f"{title} (a dash: not run)", *ALGORITHMS], cells)
    return [verdict.passed for row in rows.values() for verdict in row.values()]


def _configs(device: vkconv.Device) -> list[bool]:
    """There are hundreds, so only those that fail get a row."""
    listed = common.progress(config_checks.listing(target_of(device)), "Checking configs")
    found = {each.name: each.run(device) for each in listed}
    rows = [[name, str(verdict)] for name, verdict in found.items() if not verdict.passed]
    rows.append([f"{len(found) - len(rows)} of {len(found)}", "within their bounds"])
    common.print_table(["configs that auto can choose", "error"], rows)
    return [verdict.passed for verdict in found.values()]
