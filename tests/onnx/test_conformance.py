"""ONNX's own node tests, and whole networks beside onnxruntime's CPU provider."""

import math
import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image, ImageOps
from skimage.data import chelsea

import vkconv.onnx
from perf import backbones, networks
from tests.support.values import assert_close
from tools import onnx_coverage

LIGHT = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))
NEVER_REFUSED = ("Conv", "Pool", "Gemm", "MatMul", "Softmax", "Concat")


@pytest.mark.slow
def test_node_cases_pass_or_are_refused_and_listed(device):
    cases = onnx_coverage.cases()
    refusals = {case.name: onnx_coverage.verdict(case) for case in cases}
    assert [*refusals.values()].count(None) > 1453  # What onnxruntime 1.32 passes of onnx 1.24's.
    for case in cases:
        graph = case.model.graph
        if len(graph.output) == 1 and any(op in graph.node[0].op_type for op in NEVER_REFUSED):
            assert refusals[case.name] is None, case.name
    if (listed := onnx_coverage.listed_version()) != onnx.__version__:
        pytest.skip(f"the cases pass, but the table is of onnx {listed}, not {onnx.__version__}")
    page = onnx_coverage.TABLE.read_text("utf-8")
    assert page == onnx_coverage.table(refusals), "run `make onnx-table`"


def test_development_installs_the_onnx_that_the_table_lists():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    extras = project["project"]["optional-dependencies"]
    assert f"onnx=={onnx_coverage.listed_version()}" in extras["dev"]


def assert_as_onnxruntime(model, *inputs, tolerance=1e-4, **options):
    data = model.SerializeToString()
    ours, theirs = vkconv.onnx.InferenceSession(data, **options), onnxruntime.InferenceSession(data)
    for x in inputs:
        feed = {ours.get_inputs()[0].name: x}
        results = ours.run(None, feed)
        for result, expected in zip(results, theirs.run(None, feed), strict=True):
            assert result.dtype == expected.dtype
            assert expected.std() > 0
            assert_close(result, expected, tolerance)
    return results[0]


SMALL = {
    "yolo": (networks.yolo, 3),
    "unet": (networks.unet, 3),
    "esrgan": (lambda: networks.esrgan(16, 1), 3),
    "vae": (networks.vae_decoder, 4),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_networks_at_two_sizes(device, name):
    build, channels = SMALL[name]
    shapes = [(1, channels, 32, 32), (2, channels, 16, 32)]
    assert_as_onnxruntime(build(), *map(networks.seeded_input, shapes))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["full", "half"])
def test_a_network_with_a_discrete_gpus_choices(open_device, hazards, precision):
    open_device(architecture="turing+", kind="discrete", cores=40, staging=True)
    x, tolerance = networks.seeded_input((1, 4, 8, 8)), 1e-4 if precision == "full" else 1e-2
    assert_as_onnxruntime(networks.vae_decoder(64), x, tolerance=tolerance, precision=precision)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "softmaxes"), [("yolo", 1), ("vae", 0)])
def test_half_precision(guarded, debug_log, name, softmaxes):
    build, channels = SMALL[name]
    x = networks.seeded_input((1, channels, 16, 16))
    assert_as_onnxruntime(build(), x, tolerance=1e-2, precision="half")
    assert "x_size=2, w_size=2" in debug_log.text
    problems = re.findall(r"Problem\(.*", debug_log.text)
    assert all("precision='half'" in problem for problem in problems)
    # Only the model's input and a softmax's result are read as float32. Attention stores none.
    assert sum("x_size=4" in problem for problem in problems) == 1 + softmaxes


def with_seeded_weights(model):
    """The light models make each weight from one number. Logits are compared too, since a softmax
    would hide their errors.
    """
    graph, random = model.graph, np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        name, shape = node.output[0], stored[node.input[0]]
        values = random.standard_normal(shape, np.float32)
        if name in variances:
            values = 1 + values * values / 4
        elif len(shape) > 1:
            values *= math.sqrt(2 / (values.size / max(shape[0], shape[-2] * (shape[0] == 1))))
        graph.initializer.append(numpy_helper.from_array(values / (1 + (len(shape) == 1)), name))
        graph.node.remove(node)
    if (last := graph.node[-1]).op_type == "Softmax":
        graph.output.append(onnx.helper.make_tensor_value_info(last.input[0], 1, None))
    model.ir_version = 4
    return model


def test_there_are_nine_light_models():
    assert len(LIGHT) == 9


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_models(open_device, path):
    open_device()
    onnxruntime.set_default_logger_severity(3)
    assert_as_onnxruntime(
        with_seeded_weights(onnx.load(path)), networks.seeded_input((1, 3, 224, 224))
    )


@pytest.mark.download
def test_resnet50_on_a_photograph(device):
    pixels = np.asarray(ImageOps.fit(Image.fromarray(chelsea()), (224, 224))) / 255
    x = np.moveaxis((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), -1, 0)
    logits = assert_as_onnxruntime(networks.resnet50(), x[None].astype(np.float32))
    assert 281 <= logits.argmax() <= 285  # ImageNet's house cats.


@pytest.mark.download
def test_the_vocoder_of_a_piper_voice(device):
    from huggingface_hub import hf_hub_download

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = onnx.load(hf_hub_download("rhasspy/piper-voices", file))
    first = next(node for node in voice.graph.node if node.name == "/dec/conv_pre/Conv")
    latent = onnx.helper.make_tensor_value_info(first.input[0], 1, [1, 192, "frames"])
    voice.graph.value_info.append(latent)
    vocoder = onnx.utils.Extractor(voice).extract_model([latent.name], ["output"])
    assert_as_onnxruntime(vocoder, *(networks.seeded_input((1, 192, n)) for n in (40, 57)))


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (backbones.densenet121, (2, 3, 64, 32)),
        (backbones.shufflenet_v2, (1, 3, 64, 96)),
        (backbones.recognizer, (1, 3, 48, 133)),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_networks_whose_time_goes_between_the_layers(device, build, shape):
    assert_as_onnxruntime(build(), networks.seeded_input(shape))
