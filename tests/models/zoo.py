"""Real models as files in .models/, each beside an .npz of its inputs. `perf.zoo` times them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageOps
from skimage import data

from perf import networks

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".models"


def stored(name, make):
    """A model's path and its inputs. `make` writes both, unless they are there."""
    path = FOLDER / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        FOLDER.mkdir(exist_ok=True)
        make(path)
    return path, dict(np.load(path.with_suffix(".npz")))


def exported(name, exporter):
    command = [sys.executable, "-m", "tests.models.exports", name, exporter]
    return stored(f"{name}-{exporter}", lambda _: subprocess.run(command, cwd=ROOT, check=True))


def downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def kokoro():
    return downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def minilm():
    def make(path):
        path.write_bytes(downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx").read_bytes())
        ids = np.random.default_rng(0).integers(1000, 30000, (4, 48))
        mask = (np.arange(48) < np.array([[48], [31], [7], [20]])).astype(np.int64)
        np.savez(
            path.with_suffix(".npz"),
            input_ids=ids * mask,
            attention_mask=mask,
            token_type_ids=0 * ids,
        )

    return stored("minilm", make)


def for_imagenet(picture):
    pixels = np.asarray(ImageOps.fit(Image.fromarray(picture), (224, 224))) / 255
    x = np.moveaxis((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), -1, 0)
    return x[None].astype(np.float32)


def quantize(source, target, form, feeds, **options):
    """By onnxruntime's quantizer, as QDQ, QOperator or dynamic."""
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    # On x86 without VNNI, onnxruntime's own sums of uint8 times int8 saturate. Its weights are int8
    # for each channel, whatever it is asked for, and then 7 bits keep it right.
    options = {"weight_type": q.QuantType.QUInt8, "reduce_range": options["per_channel"]} | options
    if form == "dynamic":
        q.quantize_dynamic(source, target, **options)
    else:
        options.setdefault("activation_type", q.QuantType.QUInt8)
        q.quantize_static(source, target, Reader(), q.QuantFormat[form], **options)


def _pictures():
    return [{"x": for_imagenet(each())} for each in (data.chelsea, data.coffee, data.astronaut)]


def _classifier(network):
    def make(path):
        onnx.save(network(), path)
        np.savez(path.with_suffix(".npz"), **_pictures()[0])

    return lambda: stored(network.__name__, make)


FORMS = ("QDQ", "QOperator", "dynamic")
IN_FLOATS = {
    "resnet50": _classifier(networks.resnet50),
    "mobilenet_v2": _classifier(networks.mobilenet_v2),
    "minilm": minilm,
}


def quantized(name, form):
    def make(path):
        source, feed = IN_FLOATS[name]()
        options = {"per_channel": form != "dynamic"}
        if name == "minilm":  # Its opset has no scales by channel, and its masks suit no byte.
            options = {"per_channel": False, "op_types_to_quantize": ["MatMul", "Gather"]}
        quantize(source, path, form, _pictures() if "x" in feed else [feed], **options)
        np.savez(path.with_suffix(".npz"), **feed)

    return stored(f"{name}-{form}", make)
