"""Real models beside onnxruntime's CPU provider. Those that need no PyTorch also run in CI."""

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.stats

import vkconv.onnx
from tests.models import zoo
from tests.support.onnx_models import assert_agrees, assert_same, theirs

pytestmark = pytest.mark.usefixtures("device")

BY_BOTH = (
    *("detr", "vit", "whisper_encoder", "whisper_decoder"),
    *("swin_upscaler", "optical_flow", "conv_lstm", "diffusion_unet"),
)


@pytest.mark.models
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", BY_BOTH)
def test_a_network_from_pytorch(name, exporter):
    assert_agrees(*zoo.exported(name, exporter), tolerance=1e-3)


@pytest.mark.models
@pytest.mark.parametrize("name", ["retinanet", "mask_rcnn"])
def test_a_detector_with_its_post_processing(name):
    """torch.export cannot trace their branches on the number of boxes."""
    path, feed = zoo.exported(name, "torchscript")

    def detections(session):
        """By their places. Two scores that are a rounding error apart come in either order."""
        results = session.run(None, feed)
        return [each[np.argsort(results[0] @ [1, 2, 3, 5])] for each in results]

    ours = detections(vkconv.onnx.InferenceSession(path))
    assert len(ours[0]) >= 20
    assert_same(ours, detections(theirs(path)), 1e-3)


@pytest.mark.models
@pytest.mark.parametrize("name", ["vit", "whisper_decoder", "diffusion_unet"])
def test_half_precision(name):
    assert_agrees(*zoo.exported(name, "dynamo"), tolerance=1e-2, precision="half")


@pytest.mark.models
def test_kokoro_before_and_after_its_stft():
    """It takes the phases of bins that hold only rounding errors. So onnxruntime's own samples
    change by half of their size when its optimizer is turned on.
    """
    model = onnx.load(zoo.kokoro())
    feed = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 48, 123, 138, 55, 4, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype("f4"),
        "speed": np.ones(1, "f4"),
    }
    (stft,) = [node for node in model.graph.node if node.op_type == "STFT"]
    bins = onnx.helper.make_tensor_value_info(stft.output[0], 1, [1, "frames", 11, 2])
    model.graph.output.append(bins)
    audio, expected = theirs(model).run(None, feed)
    assert_same(vkconv.onnx.InferenceSession(model).run([bins.name], feed), [expected], 1e-3)
    model.graph.node.remove(stft)
    model.graph.input.append(model.graph.output.pop())
    results = vkconv.onnx.InferenceSession(model).run(None, feed | {bins.name: expected})
    assert_same(results, [audio], 1e-3)


@pytest.mark.download
def test_minilm_and_as_onnxruntime_optimizes_it(tmp_path):
    path, feed = zoo.minilm()
    assert_agrees(path, feed, tolerance=1e-3)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    assert b"com.microsoft" in (tmp_path / "fused.onnx").read_bytes()
    assert_agrees(tmp_path / "fused.onnx", feed, tolerance=1e-3)


@pytest.mark.download
def test_a_piper_voice_without_its_noise():
    path = zoo.downloaded(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    ids = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    feed = {"input": ids, "input_lengths": np.array([15]), "scales": np.float32([0, 1, 0])}
    assert_agrees(path, feed, tolerance=1e-3)


def _beside_onnxruntime(name, form):
    """Our result and onnxruntime's.

    A tie that falls the other way moves all that follows, between its own optimization levels too.
    Where those happen to agree, the measure is what quantizing has done to the float model.
    """
    path, feed = zoo.quantized(name, form)
    ours = vkconv.onnx.InferenceSession(path).run(None, feed)[0]
    plain, optimized = (theirs(path, each).run(None, feed)[0] for each in (False, True))
    in_floats = theirs(zoo.IN_FLOATS[name]()[0]).run(None, feed)[0]
    error = min(np.linalg.norm(ours - each) for each in (plain, optimized))
    assert error <= max(np.linalg.norm(plain - optimized), np.linalg.norm(plain - in_floats) / 3)
    return ours, plain


@pytest.mark.download
@pytest.mark.parametrize("form", zoo.FORMS)
def test_a_quantized_resnet50(form):
    ours, expected = _beside_onnxruntime("resnet50", form)
    assert ours.argmax() == expected.argmax()
    assert 281 <= ours.argmax() <= 285  # ImageNet's house cats.
    assert_same(ours, expected, 0.1)


@pytest.mark.models
@pytest.mark.parametrize("form", zoo.FORMS)
def test_a_quantized_mobilenet(form):
    _beside_onnxruntime("mobilenet_v2", form)


@pytest.mark.models
@pytest.mark.parametrize("form", zoo.FORMS)
def test_a_quantized_transformer(form):
    """One tie among an input's ten million roundings moves all that follows, for onnxruntime's own
    levels too. So on many inputs, we must be no further off than they are, beyond chance.
    """
    path, feed = zoo.quantized("minilm", form)
    sessions = vkconv.onnx.InferenceSession(path), theirs(path), theirs(path, optimized=True)
    excess = []
    for ids in np.random.default_rng(0).integers(1000, 30000, (32, *feed["input_ids"].shape)):
        own = feed | {"input_ids": ids * feed["attention_mask"]}
        ours, plain, optimized = (session.run(None, own)[0] for session in sessions)
        error = min(np.linalg.norm(ours - each) for each in (plain, optimized))
        excess.append(error - np.linalg.norm(plain - optimized))
    assert np.mean(excess) <= 2 * scipy.stats.sem(excess)


@pytest.mark.models
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["mobilenet_v2", "minilm"])
def test_each_quantized_value_from_onnxruntimes_earlier_ones(tmp_path, name, form):
    """So no tie can spread, and only ties may differ."""
    path, feed = zoo.quantized(name, form)
    model, cut = onnx.load(path), tmp_path / "cut.onnx"
    graph, levels = model.graph, onnx.TensorProto.UINT8
    quantizing = (node for node in graph.node if node.op_type.startswith(("Quantize", "QLinear")))
    names = [node.output[0] for node in quantizing]
    del graph.output[:]
    graph.output.extend(onnx.helper.make_tensor_value_info(name, levels, None) for name in names)
    onnx.save(model, cut)
    expected = theirs(cut).run(None, feed)

    given = {f"given {name}": each for name, each in zip(names, expected, strict=True)}
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in names else name for name in node.input]
    graph.input.extend(onnx.helper.make_tensor_value_info(name, levels, None) for name in given)
    ours = vkconv.onnx.InferenceSession(model.SerializeToString()).run(None, feed | given)
    steps = np.concatenate(
        [abs(a.astype(int) - b).ravel() for a, b in zip(ours, expected, strict=True)]
    )
    assert steps.max() <= 1
    assert steps.mean() < 1e-5
