"""The device "vk" beside `torch.compile`, torchvulkan and a session (`make perf NAME=pytorch`).

PyTorch has room for one added device, so each side has a process of its own.
"""

import contextlib
import functools
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import torch
import torchvision
import typer
from torch.nn import functional

import vkconv.onnx
import vkconv.torch
from perf import models, processor, ratios
from vkconv import reference
from vkconv.measure import timing

DEVICE, COMPILED, TORCHVULKAN, SESSION = "vk", "torch.compile", "torchvulkan", "ONNX session"
_SHAPE = (8, 3, 128, 128)

Call: TypeAlias = Callable[[], Any]
"""A call that takes tensors on the host, and gives its result there."""


def placed(model: Any, side: str) -> tuple[Any, str]:
    """The model as this side runs it, and the device that its inputs go to."""
    if side == COMPILED:
        return torch.compile(model, backend="vkconv", options={"strict": True}), "cpu"
    if side == TORCHVULKAN:
        import torchvulkan  # noqa: F401 (it adds its device)

        return model.to("vulkan"), "vulkan"
    if side == DEVICE:
        vkconv.torch.enable()
    return model.to(side), side


def sgd(parameters: Any) -> Any:
    return torch.optim.SGD(parameters, 1e-4, momentum=0.9)


def trainer(model: Any, x: Any, side: str, optimizer_for: Callable[[Any], Any] = sgd) -> Call:
    model, where = placed(model.train(), side)
    optimizer, labels = optimizer_for(model.parameters()), torch.arange(len(x))

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x.to(where)), labels.to(where))
        loss.backward()
        optimizer.step()
        return float(loss.detach().cpu())

    return step


def classifier(model: Any, x: Any, side: str) -> Call:
    if side == SESSION:
        return _session(model.eval(), x)
    model, where = placed(model.eval(), side)
    classify: Call = torch.no_grad()(lambda: model(x.to(where)).cpu().numpy())
    return classify


def _session(model: Any, x: Any) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (x,), path, input_names=["x"], external_data=False, verbose=False)
        session = vkconv.onnx.InferenceSession(path.read_bytes())
    return lambda: session.run(None, {"x": x.numpy()})[0]


_CASES: dict[str, tuple[Callable[[Any, Any, str], Call], list[str]]] = {
    "Training step": (trainer, [DEVICE, COMPILED, TORCHVULKAN]),
    "Inference": (classifier, [DEVICE, COMPILED, TORCHVULKAN, SESSION]),
}


@functools.cache
def _started(case: str, side: str) -> tuple[Any, timing.Timer]:
    """The first result, and a timer for the later calls."""
    torch.manual_seed(0)
    call = _CASES[case][0](torchvision.models.resnet18(), torch.randn(_SHAPE), side)
    first, _ = call(), call()  # An optimizer's second step is not like its first.
    return first, timing.on_host(call)


def first_result(case: str, side: str) -> Any:
    return _started(case, side)[0]


def seconds_of(case: str, side: str) -> float:
    return _started(case, side)[1]()


def _race(case: str, runs: int, seconds: float) -> ratios.Times:
    def timer(process: ProcessPoolExecutor, side: str) -> timing.Timer:
        result = process.submit(first_result, case, side).result()
        if not (error := reference.error(result, first_result(case, "cpu"))) <= 1e-3:
            raise SystemExit(f"{side}: a wrong result (error {error:.1e})")
        return lambda: process.submit(seconds_of, case, side).result()

    spawning = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        timers = {
            side: timer(stack.enter_context(ProcessPoolExecutor(1, spawning)), side)
            for side in _CASES[case][1]
        }
        return models.race({case: timers}, runs, seconds)[case]


def main(
    runs: Annotated[int, typer.Option(min=1)] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing each case in each run.")] = 4,
) -> None:
    """Time ResNet-18 at 8×3×128×128."""
    print(f"{processor.heading(vkconv.device().info)}, PyTorch {torch.__version__}")
    times = {case: _race(case, runs, seconds) for case in _CASES}
    print(ratios.markdown(times, [DEVICE, COMPILED, TORCHVULKAN, SESSION]))


if __name__ == "__main__":
    typer.run(main)
