"""Whole ONNX models beside the peers, from host array to host array (`make perf NAME=models`)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import onnx
import typer

import vkconv.onnx
from perf import backbones, networks, ort, peers, processor, ratios
from vkconv import reference
from vkconv.measure import timing


class Network(NamedTuple):
    build: Callable[[], onnx.ModelProto]
    shape: tuple[int, ...]
    in_ncnn: bool = False
    """Whether `to_ncnn` has all of its operators."""


MODELS = {
    "ResNet-50": Network(networks.resnet50, (1, 3, 224, 224), in_ncnn=True),
    "MobileNetV2": Network(networks.mobilenet_v2, (1, 3, 224, 224), in_ncnn=True),
    "ESRGAN, 2 blocks, 64×64": Network(networks.esrgan, (1, 3, 64, 64)),
    "YOLO-like, 320×320": Network(networks.yolo, (1, 3, 320, 320)),
    "U-Net, 256×256": Network(networks.unet, (1, 3, 256, 256)),
    "VAE decoder, 32×32": Network(lambda: networks.vae_decoder(128), (1, 4, 32, 32)),
}

BETWEEN_LAYERS = {
    "Line recognizer, 48×600": Network(backbones.recognizer, (1, 3, 48, 600)),
    "DenseNet-121": Network(backbones.densenet121, (1, 3, 224, 224)),
    "ShuffleNetV2": Network(backbones.shufflenet_v2, (1, 3, 224, 224)),
}
"""Light networks, whose time goes between their convolutions."""

TOLERANCE = 1e-4
"""The error allowed from onnxruntime's CPU provider. The peers get ten times as much."""

_PRECISIONS = {"vkconv": "full", "vkconv, fast": "fast"}
_PEERS = {"ort-webgpu": peers.ort_webgpu, "ncnn": peers.ncnn, "ort-cpu": peers.ort_cpu}


def _own_call(graph: onnx.ModelProto, x: Any, precision: str) -> Callable[[], Any]:
    session = vkconv.onnx.InferenceSession(graph, precision=precision)
    return lambda: session.run(None, {"x": x})[0]


def checked_timers(model: Network, sides: Sequence[str]) -> dict[str, timing.Timer]:
    graph, x, calls = model.build(), networks.seeded_input(model.shape), {}
    for name in sides:
        if name in _PRECISIONS:
            calls[name] = _own_call(graph, x, _PRECISIONS[name])
        elif model.in_ncnn or name != "ncnn":
            calls[name] = _PEERS[name](graph, x, vkconv.device().info).host_to_host
    (expected,) = ort.cpu_session(graph.SerializeToString()).run(None, {"x": x})
    for name, call in calls.items():
        error = reference.error(call(), expected)
        if not error <= TOLERANCE * (1 if name in _PRECISIONS else 10):
            raise SystemExit(f"{name} gives a wrong result (error {error:.1e})")
    return {name: timing.on_host(call) for name, call in calls.items()}


def race(
    cases: Mapping[str, Mapping[str, timing.Timer]], runs: int, seconds: float
) -> dict[str, dict[str, list[float]]]:
    times: dict[str, dict[str, list[float]]] = {name: {} for name in cases}
    for run in range(runs):
        typer.echo(f"Run {run + 1} of {runs}", err=True)
        for name, timers in cases.items():
            for side, median in timing.interleave(timers, seconds, rounds=1).items():
                times[name].setdefault(side, []).append(median)
    return times


def main(
    runs: Annotated[int, typer.Option(min=1, help="Passes over the models.")] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing each model in each run.")] = 3,
    light: Annotated[
        bool, typer.Option("--light", help="Only the light networks, beside ORT's CPU provider.")
    ] = False,
) -> None:
    """Time whole models, once each side's result has been checked."""
    info = vkconv.device().info
    print(f"{processor.heading(info)}. Medians and ranges of {runs} runs.\n")
    sides = ["vkconv", "ort-cpu"] if light else [*_PRECISIONS, *_PEERS]
    all_light = BETWEEN_LAYERS | {"MobileNetV2": MODELS["MobileNetV2"]}
    for models in (all_light,) if light else (MODELS, BETWEEN_LAYERS):
        checked = {name: checked_timers(model, sides) for name, model in models.items()}
        print(ratios.markdown(race(checked, runs, seconds), sides), end="\n\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
