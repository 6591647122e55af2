"""What PyTorch on vkconv costs the host, on a card's shim (`make perf NAME=torch_host`).

Nothing executes there, so each time is the host's share alone.
"""

import functools
import resource
import statistics
import time
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple
from unittest import mock

import torch
import torchvision
import typer

import vkconv
from perf import processor, pytorch, ratios, shim, table
from perf.pytorch import COMPILED, DEVICE
from vkconv.torch.device import steps

_IMAGES = (16, 3, 224, 224)
_WARM, _TIMED, _LONG = 3, 15, 500


def scheduled_adamw(parameters: Any) -> Any:
    optimizer = torch.optim.AdamW(parameters)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _LONG)
    optimizer.register_step_post_hook(lambda *_: schedule.step())
    return optimizer


class StepCosts(NamedTuple):
    milliseconds: float
    dispatches: float
    uploaded: float
    downloaded: float
    late_plans: int
    """The records that were traced after the third step."""
    device_growth: int
    host_growth: int
    """Bytes that the peak has grown by since the tenth step."""


def training(side: str, optimizer_for: Callable[[Any], Any], count: int) -> StepCosts:
    model, x = torchvision.models.resnet50(), torch.randn(_IMAGES)
    step = pytorch.trainer(model, x, side, optimizer_for)
    for _ in range(_WARM):
        step()
    before, times, peaks = vkconv.device().stats(), [], []
    with mock.patch.object(steps, "traced", wraps=steps.traced) as traced:
        for _ in range(count):
            times.append(_seconds(step))
            on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
            peaks.append((vkconv.device().stats().peak_bytes, on_host))
    after = vkconv.device().stats()
    device_growth, host_growth = (b - a for a, b in zip(peaks[9 - _WARM], peaks[-1], strict=True))
    return StepCosts(
        1e3 * statistics.median(times),
        (after.dispatches - before.dispatches) / count,
        (after.bytes_uploaded - before.bytes_uploaded) / count,
        (after.bytes_downloaded - before.bytes_downloaded) / count,
        traced.call_count,
        device_growth,
        host_growth,
    )


def first_call(name: str, is_training: bool, side: str) -> float:
    """Seconds from a model on the CPU to its first result."""
    model, x = torchvision.models.get_model(name), torch.randn(1 + is_training, *_IMAGES[1:])
    return _seconds(
        lambda: (pytorch.trainer if is_training else pytorch.classifier)(model, x, side)()
    )


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _steps_table(card: str, runs: int) -> str:
    from perf import torch_host  # The workers have to find their functions by name.

    def costs(*arguments: Any) -> StepCosts:
        return shim.call(card, functools.partial(torch_host.training, *arguments))

    cases = {
        "vk, SGD with momentum": (DEVICE, pytorch.sgd),
        "vk, AdamW and a schedule": (DEVICE, torch_host.scheduled_adamw),
        "torch.compile, SGD with momentum": (COMPILED, pytorch.sgd),
    }
    found = [[costs(*case, _TIMED) for case in cases.values()] for _ in range(runs)]
    rows = []
    for name, own in zip(cases, zip(*found, strict=True), strict=True):
        time_taken, last = ratios.spread([each.milliseconds for each in own], ""), own[0]
        moved = f"{last.uploaded / 1e6:.2f}", f"{last.downloaded / 1e6:.2f}"
        rows.append([name, time_taken, f"{last.dispatches:.0f}", *moved])
    long = costs(DEVICE, torch_host.scheduled_adamw, _LONG)
    headings = ["A ResNet-50 step at batch 16", "ms", "Dispatches", "MB up", "MB down"]
    return (
        f"{table.markdown(headings, rows)}\n\n"
        f"In {_LONG} steps with AdamW, {long.late_plans} plans are made after the third. From the "
        f"tenth, the peak grows by {long.device_growth >> 10} KiB on the device, and by "
        f"{long.host_growth >> 10} KiB on the host."
    )


def _first_calls_table(card: str, runs: int) -> str:
    from perf import torch_host

    cases = {
        "ResNet-50, inference": ("resnet50", False),
        "ViT-B, inference": ("vit_b_16", False),
        "ResNet-50, training": ("resnet50", True),
    }
    times: dict[str, dict[str, list[float]]] = {name: {DEVICE: [], COMPILED: []} for name in cases}
    for _ in range(runs):
        for name, case in cases.items():
            for side, own in times[name].items():
                own.append(shim.call(card, functools.partial(torch_host.first_call, *case, side)))
    return ratios.markdown(times, [DEVICE, COMPILED])


def main(
    runs: Annotated[int, typer.Option(min=1)] = ratios.RUNS,
    card: str = "navi31",
    first: Annotated[bool, typer.Option("--first", help="Time first calls instead.")] = False,
) -> None:
    print(f"{card}'s shim on {processor.name()}, PyTorch {torch.__version__}, {runs} runs\n")
    print((_first_calls_table if first else _steps_table)(card, runs))


if __name__ == "__main__":
    typer.run(main)
