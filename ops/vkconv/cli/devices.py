"""`vkconv info` and `vkconv check`."""

import typer

import vkconv
from vkconv import checks, context, settings
from vkconv.cli import common
from vkconv.conv.policy import POLICIES
from vkconv.conv.select import ALGORITHMS


def info() -> None:
    """List the Vulkan devices."""
    found = vkconv.devices()
    for device in found:
        source = "measured" if POLICIES[device.architecture].measured else "from public reports"
        low, high = device.subgroup_range
        shapes = ", ".join("x".join(map(str, shape)) for shape in device.matrix_shapes)
        rows = {
            "kind": device.kind,
            "driver": device.driver,
            "vendor": device.vendor,
            "policy": f"{device.architecture} ({source})",
            "cores": str(device.cores or "unknown"),
            "memory": f"{device.memory / 2**30:.1f} GiB",
            "largest tensor": f"{device.max_allocation / 2**30:.1f} GiB",
            "workgroup": f"{device.max_invocations} invocations",
            "shared memory": f"{device.max_shared_memory >> 10} KiB",
            "subgroup": f"{device.subgroup_size}" + f", from {low} to {high}" * (low < high),
            "float16 stores": "yes" if device.float16 else "no",
            "matrix shapes": shapes or "none",
        }
        common.print_table([f"device {device.index}", device.name], rows.items())
    common.console().print(
        f"The default is device {context.choose(found, settings.device()).index}."
    )


def check(device: common.DeviceOption = None) -> None:
    """Compare every algorithm with a float64 reference on this device."""
    opened = common.announce(device)
    rows = [
        list(checks.results(opened, each)) for each in common.progress(checks.CHECKS, "Checking")
    ]
    common.print_table(
        ["relative error", *ALGORITHMS], ([row[0].check.name, *map(_cell, row)] for row in rows)
    )
    failed = sum(not result.passed for row in rows for result in row)
    passed = sum(result.passed and result.error is not None for row in rows for result in row)
    common.console().print(
        f"{passed} passed, {failed} failed. A dash: the algorithm does not apply."
    )
    raise typer.Exit(1 if failed else 0)


def _cell(result: checks.Result) -> str:
    return ("-" if result.error is None else f"{result.error:.1e}") + " FAILED" * (
        not result.passed
    )
