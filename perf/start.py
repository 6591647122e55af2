"""From a process's start to its first result, beside onnxruntime (`make perf NAME=start`).

Both sides have run before, so the files and the caches are warm. On a shim nothing executes, so our
time there is the host's share alone.
"""

import functools
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import typer

from perf import backbones, models, networks, processor, ratios, shim, workloads
from vkconv.measure import timing

_MODULES = {"vkconv": "vkconv.onnx", "ort-cpu": "onnxruntime"}
_LARGE = {"ResNet-50": "resnet50", "YOLO-like, 640²": "yolo", "ViT-B": "vit"}
_PROGRAM = """import sys, numpy, {} as ort
session = ort.InferenceSession(sys.argv[1] + ".onnx", providers=["CPUExecutionProvider"])
session.run(None, dict(numpy.load(sys.argv[1] + ".npz")))
print(flush=True)"""


def first_result(module: str, model: Path) -> float:
    command = [*shim.interpreter(), "-c", _PROGRAM.format(module), str(model.with_suffix(""))]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        if process.stdout is None or not process.stdout.readline():
            raise SystemExit(f"{module} gave no result for {model.name}")
        return time.perf_counter() - start


def times(paths: dict[str, Path], runs: int) -> dict[str, dict[str, list[float]]]:
    cases: dict[str, dict[str, timing.Timer]] = {
        name: {side: functools.partial(first_result, own, path) for side, own in _MODULES.items()}
        for name, path in paths.items()
    }
    for timers in cases.values():
        timing.interleave(timers, 0, 1)
    return models.race(cases, runs, 0)


def _saved(model: onnx.ModelProto, shape: tuple[int, ...], path: Path) -> Path:
    feed: dict[str, Any] = {"x": networks.seeded_input(shape)}
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), **feed)
    return path


def main(
    runs: int = ratios.RUNS,
    card: Annotated[str, typer.Option(help='A shim, or "" for the default device.')] = "navi31",
) -> None:
    from perf import start  # The worker has to find its function by name.

    print(f"{card or 'The default device'}, on {processor.name()}. {runs} runs.\n")
    with tempfile.TemporaryDirectory() as folder:
        small = {
            "YOLO-like, narrow, 320²": (networks.yolo(), (1, 3, 320, 320)),
            "Line recognizer": (backbones.recognizer(), (1, 3, 48, 600)),
        }
        for paths in (
            {name: workloads.stored(own) for name, own in _LARGE.items()},
            {name: _saved(*own, Path(folder, f"{name}.onnx")) for name, own in small.items()},
        ):
            found = shim.call(card or None, functools.partial(start.times, paths, runs))
            print(ratios.markdown(found, [*_MODULES]), end="\n\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
