"""The `torch.compile` backend beside torchvulkan and an ONNX session (`make perf NAME=pytorch`)."""

import copy
import functools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import torch
import torchvision
import typer
from torch.nn import functional

import vkconv.onnx
from perf import processor, ratios, shim, table
from vkconv import reference
from vkconv.measure import timing

_SHAPE = (8, 3, 128, 128)
_OWN = "vkconv"

Call: TypeAlias = Callable[[], Any]
"""A call that takes tensors on the host, and gives its result there."""


def _compiled(model: Any) -> Any:
    return torch.compile(copy.deepcopy(model), backend="vkconv", options={"strict": True})


def _stepper(model: Any, x: Any, labels: Any, where: str = "cpu") -> Call:
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-4, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x.to(where)), labels.to(where))
        loss.backward()
        optimizer.step()
        return float(loss.detach().cpu())

    return step


def _classifier(model: Any, x: Any, where: str = "cpu") -> Call:
    model.eval()
    classify: Call = torch.no_grad()(lambda: model(x.to(where)).cpu())
    return classify


def _session(model: Any, x: Any) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (x,), path, input_names=["x"], external_data=False, verbose=False)
        session = vkconv.onnx.InferenceSession(path.read_bytes())
    return lambda: session.run(None, {"x": x.numpy()})[0]


def _race(calls: Mapping[str, Call], expected: Any, runs: int, seconds: float) -> ratios.Times:
    for side, call in calls.items():
        if not (error := reference.error(call(), expected)) <= 1e-3:
            raise SystemExit(f"{side}: a wrong result (error {error:.1e})")
    timers = {side: timing.on_host(call) for side, call in calls.items()}
    times = defaultdict[str, list[float]](list)
    for _ in range(runs):
        for side, taken in timing.interleave(timers, seconds).items():
            times[side].append(taken)
    return times


def resnet18(runs: int, seconds: float) -> dict[str, ratios.Times]:
    import torchvulkan  # noqa: F401 (it adds the device "vulkan")

    model, x, labels = torchvision.models.resnet18(), torch.randn(_SHAPE), torch.arange(_SHAPE[0])
    steps = {
        _OWN: _stepper(_compiled(model), x, labels),
        "torchvulkan": _stepper(copy.deepcopy(model).to("vulkan"), x, labels, "vulkan"),
    }
    training = _race(steps, _stepper(model, x, labels)(), runs, seconds)
    classifiers = {
        _OWN: _classifier(_compiled(model), x),
        "torchvulkan": _classifier(copy.deepcopy(model).to("vulkan"), x, "vulkan"),
        "ONNX session": _session(model.eval(), x),
    }
    inference = _race(classifiers, _classifier(model, x)(), runs, seconds)
    return {"Training step": training, "Inference": inference}


class HostShare(NamedTuple):
    """What one training step costs the host."""

    milliseconds: float
    optimizer_milliseconds: float
    uploaded: int
    downloaded: int
    state: int
    """The bytes of the parameters and buffers."""
    images: int


def resnet50_on_a_shim(batch: int, steps: int = 7) -> HostShare:
    """Nothing executes, so the time is the host's alone."""
    model, x = _compiled(torchvision.models.resnet50()), torch.randn(batch, 3, 224, 224)
    optimizer, taken = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
    for _ in range(2 + steps):
        before, start = vkconv.device().stats(), time.perf_counter()
        optimizer.zero_grad()
        functional.cross_entropy(model(x), torch.arange(batch)).backward()
        middle = time.perf_counter()
        optimizer.step()
        end = time.perf_counter()
        taken.append((1e3 * (end - start), 1e3 * (end - middle)))
    after = vkconv.device().stats()
    whole, optimizing = map(statistics.median, zip(*taken[2:], strict=True))
    return HostShare(
        whole,
        optimizing,
        after.bytes_uploaded - before.bytes_uploaded,
        after.bytes_downloaded - before.bytes_downloaded,
        sum(each.nbytes for each in model.state_dict().values()),
        x.nbytes,
    )


def _host_table(card: str, batch: int, runs: int) -> str:
    from perf import pytorch  # The workers have to find the function by name.

    measure = functools.partial(pytorch.resnet50_on_a_shim, batch)
    shares = [shim.call(card, measure) for _ in range(runs)]
    last = shares[-1]
    rows = {
        "Host time, ms": ratios.spread([each.milliseconds for each in shares], ""),
        "of which the optimizer": ratios.spread([s.optimizer_milliseconds for s in shares], ""),
        "To the device, MB": f"{last.uploaded / 1e6:.1f}",
        "From the device, MB": f"{last.downloaded / 1e6:.1f}",
        "The weights and buffers, MB": f"{last.state / 1e6:.1f}",
        "The images, MB": f"{last.images / 1e6:.1f}",
    }
    return table.markdown([f"A ResNet-50 step at batch {batch} on {card}'s shim", ""], rows.items())


def main(
    runs: Annotated[int, typer.Option(min=1)] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing each case in each run.")] = 8,
    card: str = "navi31",
    batch: Annotated[int, typer.Option(help="On the shim.")] = 16,
) -> None:
    """Time ResNet-18 at 8×3×128×128, and then the host's share of training ResNet-50."""
    torch.manual_seed(0)
    info = vkconv.device().info
    print(f"{processor.heading(info)}, PyTorch {torch.__version__}")
    print(ratios.markdown(resnet18(runs, seconds), [_OWN, "torchvulkan", "ONNX session"]))
    print(f"\n{_host_table(card, batch, runs)}")


if __name__ == "__main__":
    typer.run(main)
