"""The models that `make test-models` exports, beside onnxruntime (`make perf NAME=zoo`)."""

import functools
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import vkconv.onnx
from perf import models, ort, processor, ratios
from vkconv.measure import timing
from vkconv.onnx.comparison import difference

_FOLDER = Path(__file__).parents[1] / ".models"


def paths(pattern: str = "*") -> list[Path]:
    if not (found := sorted(_FOLDER.glob(f"{pattern}.onnx"))):
        raise SystemExit("There is no such model. Run `make test-models` first.")
    return found


def feed_of(path: Path) -> dict[str, Any]:
    return dict(np.load(path.with_suffix(".npz")))


def has_near_ties(path: Path) -> bool:
    """They fall either way, in a quantized model and among a detector's scores."""
    return path.name.startswith(("resnet50", "retinanet", "mask_rcnn"))


def _timers(path: Path) -> dict[str, timing.Timer]:
    """WebGPU is left out where it fails or is wrong. It leaves some nodes to the CPU provider."""
    feed = feed_of(path)
    sessions = {"vkconv": vkconv.onnx.InferenceSession(path), "ort-cpu": ort.cpu_session(str(path))}
    _, expected = (each.run(None, feed) for each in sessions.values())
    try:
        webgpu = ort.webgpu_session(str(path))
        if (how := difference(webgpu.run(None, feed)[0], expected[0])) and not has_near_ties(path):
            raise ValueError(how)
        sessions["ort-webgpu"] = webgpu
    except Exception as error:  # Its exceptions have no common base.
        typer.echo(f"{path.stem}: WebGPU does not run it: {str(error)[:200]}", err=True)
    return {
        name: timing.on_host(functools.partial(each.run, None, feed))
        for name, each in sessions.items()
    }


def main(
    pattern: Annotated[str, typer.Argument(help="Of the files' names.")] = "*",
    runs: Annotated[int, typer.Option(min=1, help="Turns of each side.")] = ratios.RUNS,
) -> None:
    """Time each model from host array to host array. The tests have checked vkconv's results."""
    info = vkconv.device().info
    times: dict[str, dict[str, list[float]]] = {}
    for path in paths(pattern):  # One at a time, since all together would not fit a small card.
        times |= models.race({path.stem: _timers(path)}, runs, seconds=0)
    print(f"{processor.heading(info)}. Medians and ranges of {runs} runs.\n")
    print(ratios.markdown(times, ["vkconv", "ort-webgpu", "ort-cpu"]))


if __name__ == "__main__":
    typer.run(main)
