"""Whole ONNX models beside the peers, from host array to host array (`make perf-models`)."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

import vkconv.onnx
from perf import networks, peers
from vkconv import reference, timing

_MODELS = {
    "ResNet-50": (networks.resnet50, (1, 3, 224, 224), ("ort-webgpu", "ncnn")),
    "MobileNetV2": (networks.mobilenet_v2, (1, 3, 224, 224), ("ort-webgpu", "ncnn")),
    "ESRGAN, 2 blocks, 64×64": (networks.esrgan, (1, 3, 64, 64), ("ort-webgpu",)),
    "YOLO-like, 320×320": (networks.yolo, (1, 3, 320, 320), ("ort-webgpu",)),
    "U-Net, 256×256": (networks.unet, (1, 3, 256, 256), ("ort-webgpu",)),
    "VAE decoder, 32×32": (lambda: networks.vae_decoder(128), (1, 4, 32, 32), ("ort-webgpu",)),
}
_PEERS = {"ort-webgpu": peers.ort_webgpu, "ncnn": peers.ncnn}
_OPENERS = {
    "vkconv": "from vkconv.onnx import InferenceSession as session",
    "ort-webgpu": "from perf.webgpu import session",
}


def race(
    model: onnx.ModelProto, shape: tuple[int, ...], rivals: tuple[str, ...]
) -> dict[str, float]:
    """Each side's result is checked against onnxruntime's CPU provider first."""
    x, session = networks.seeded_input(shape), vkconv.onnx.InferenceSession(model)
    calls: dict[str, Callable[[], Any]] = {"vkconv": lambda: session.run(None, {"x": x})[0]}
    calls |= {name: _PEERS[name](model, x, vkconv.device().info).host_to_host for name in rivals}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for name, call in calls.items():
        if not (error := reference.error(call(), expected)) <= (1e-4 if name == "vkconv" else 1e-3):
            raise SystemExit(f"{name} gives a wrong result (error {error:.1e})")
    return timing.interleave({name: timing.on_host(call) for name, call in calls.items()}, 5, 5)


def first_result(opener: str, path: Path) -> float:
    """Seconds from starting a process to its first result."""
    code = f"""{opener}
import numpy
session({str(path)!r}).run(None, dict(x=numpy.ones((1, 3, 224, 224), "f4")))
print(flush=True)"""
    start = time.perf_counter()
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if process.stdout is None or not process.stdout.readline():
            raise SystemExit(f"{opener}: no result")
        return time.perf_counter() - start


def _row(name: str, times: dict[str, float]) -> str:
    own = times["vkconv"]
    cells = [f"{times[p] * 1e3:.0f} ({times[p] / own:.1f}×)" if p in times else "" for p in _PEERS]
    return f"| {name} | {own * 1e3:.0f} | {' | '.join(cells)} |"


def main() -> None:
    info = vkconv.device().info
    print(
        f"{info.name}, {info.driver}\n\n| ms | vkconv | {' | '.join(_PEERS)} |\n|---|---|---|---|"
    )
    for name, (build, shape, rivals) in _MODELS.items():
        print(_row(name, race(build(), shape, rivals)), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(networks.resnet50(), path := Path(folder, "resnet50.onnx"))
        timers = {
            name: functools.partial(first_result, code, path) for name, code in _OPENERS.items()
        }
        timing.interleave(timers, 0, 1)  # This warms the caches.
        print(_row("ResNet-50, from process start", timing.interleave(timers, 0, 5)))


if __name__ == "__main__":
    main()
