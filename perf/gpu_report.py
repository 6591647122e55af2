"""Checks, a short tuning and the sweeps on this device, in one file (`make gpu-report`).

The file is saved after each step, so a crash or Ctrl-C keeps all that came before.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import vkconv
from perf import peers, processor, report
from perf.sweep import Side, SuiteSweep, cross
from vkconv import reference
from vkconv.compiler import plan
from vkconv.measure import checks, config_checks, exact_checks, gradient_checks, op_checks, suites
from vkconv.measure.example import Example


def _entry(name: str, verdict: checks.Verdict) -> report.Json:
    return {"name": name, "error": repr(verdict.finding), "passed": verdict.passed}


def _convolution_checks(device: vkconv.Device, check: checks.Check) -> Iterator[report.Json]:
    for algorithm, verdict in checks.verdicts(device, check).items():
        yield _entry(f"{check.name}, {algorithm}", verdict)
    if isinstance(check, exact_checks.ExactCheck):
        return
    for algorithm, verdict in gradient_checks.verdicts(device, check, "weight").items():
        yield _entry(f"{check.name}, weight gradient, {algorithm}", verdict)


def _op_checks(device: vkconv.Device, example: Example) -> Iterator[report.Json]:
    for dtype in ("float32", "float16"):
        error = example.error(example.on(device, dtype, fused=True)(), dtype)
        passed = error <= reference.tolerance(dtype)
        yield {"name": f"{example.name}, {dtype}", "error": repr(error), "passed": passed}


def _checks(device: vkconv.Device) -> Iterator[report.Json]:
    """A driver that refuses one check still gets the others."""
    examples = itertools.chain(*op_checks.GROUPS.values())
    layers = (*checks.CHECKS, *exact_checks.CHECKS)
    pending = [(check.name, _convolution_checks(device, check)) for check in layers]
    pending += [(example.name, _op_checks(device, example)) for example in examples]
    for name, results in pending:
        try:
            yield from results
        except vkconv.DeviceLostError:
            raise
        except vkconv.Error as error:
            yield {"name": name, "error": repr(error), "passed": False}
    for config in config_checks.listing(plan.target_of(device)):
        yield _entry(config.name, config.run(device))


def _sweeps(info: vkconv.DeviceInfo) -> list[SuiteSweep]:
    """The sweeps, with the most important first, since the time may run out."""
    rivals = [Side(name, name) for name in peers.installed(info, on_device=True)]
    auto, fast, im2col, tuned = (Side(name, name) for name in ("auto", "fast", "im2col", "tuned"))
    core, ggml, nets = (suites.cases(name, info.kind == "cpu") for name in ("core", "ggml", "nets"))
    shuffles = cross(["gemm"], ["on", "off"], ["policy"]) if info.kind != "cpu" else []
    small = [case for case in ggml if info.kind != "cpu" or case.flops < suites.CPU_FLOPS]
    trained = [case for case in nets if case.name.startswith("resnet50 n32")]
    return [
        SuiteSweep("ggml", small, [auto, *shuffles, im2col, *rivals], seconds=0.3),
        SuiteSweep("core", core, [auto, fast, tuned, im2col, *rivals], seconds=0.3, tune_seconds=6),
        SuiteSweep("nets", nets, [auto, *rivals], seconds=0.1),
        SuiteSweep("nets", nets, [auto, *rivals], "float16", channels_last=True, seconds=0.1),
        SuiteSweep("nets", nets, [auto], "int8", channels_last=True, seconds=0.1),
        *(
            SuiteSweep("nets", trained, [auto, *rivals], *form, seconds=0.1, gradient=gradient)
            for gradient in ("weight", "input")
            for form in (("float32", False), ("float16", True))
        ),
    ]


def _steps(device: vkconv.Device, into: report.Json, path: Path) -> Iterator[str]:
    for check in _checks(device):
        into.setdefault("checks", []).append(check)
        yield check["name"]
    into["ceilings"] = report.ceilings_of(device)
    for sweep in _sweeps(device.info):
        yield from (case.name for case in sweep.run(device, into, path))


def main(
    minutes: Annotated[float, typer.Option(help="No step starts after this time.")] = 8,
    out: Path = Path("out/gpu-report.json"),
) -> None:
    """Write a report on the default device."""
    deadline, device = time.monotonic() + 60 * minutes, vkconv.device()
    typer.echo(processor.heading(device.info), err=True)
    if device.info.vendor == "nvidia" and not peers.installed(device.info, on_device=True):
        typer.echo("cuDNN is left out. For it, run: .venv/bin/pip install torch", err=True)
    result = report.begin(device.info) | {"complete": False}
    try:
        for step in _steps(device, result, out):
            report.save(result, out)
            typer.echo(step, err=True)
            if time.monotonic() > deadline:
                break
        else:
            result["complete"] = True
    finally:
        report.save(result, out)
        report.render(result, out)
        typer.echo("\n".join(report.summary(result)))
        typer.echo(f"Please send {out}. Its tables are in {out.with_suffix('.md')}.")


if __name__ == "__main__":
    typer.run(main)
