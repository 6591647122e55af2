"""Networks as ONNX graphs, in the pieces that PyTorch's exporter leaves. The tests use them too."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vkconv.measure.suites import MOBILENET_V2

_IR_VERSION = 9


class Builder:
    """`builder.Relu(x)` adds a node and returns its output's name. Arrays become constants."""

    def __init__(self, opset: int = 17) -> None:
        self._opset, self._random = opset, np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __getattr__(self, op: str) -> Any:
        def add(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            name = f"{op}_{len(self._nodes)}"
            made = [f"{name}:{index}" for index in range(outputs)]
            self._nodes.append(
                helper.make_node(op, [*map(self._named, inputs)], made, name, **attributes)
            )
            return made[0] if outputs == 1 else made

        return add

    def normal(self, *shape: int, scale: float = 1) -> Any:
        return self._random.standard_normal(shape, np.float32) * np.float32(scale)

    def conv(self, x: str, c: int, k: int, taps: int = 3, stride: int = 1, groups: int = 1) -> Any:
        """A convolution with seeded weights that keep the values about as large as they are."""
        w = self.normal(k, c // groups, taps, taps, scale=math.sqrt(1.5 * groups / c) / taps)
        return self.conv_with(x, w, self.normal(k, scale=0.1), stride, groups)

    def conv_with(self, x: str, w: Any, bias: Any, stride: int, groups: int = 1) -> Any:
        window = {"kernel_shape": w.shape[2:], "pads": [w.shape[2] // 2] * 4}
        return self.Conv(x, w, bias, strides=[stride] * 2, group=groups, **window)

    def model(self, inputs: Mapping[str, Any], *outputs: str) -> onnx.ModelProto:
        """`inputs` has the shape of each float32 input."""
        given = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()]
        made = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "network", given, made, self._constants)
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def resnet50() -> onnx.ModelProto:
    """The pretrained microsoft/resnet-50 (Apache-2.0), which it downloads."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored, b = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors")), Builder()

    def layer(x: str, name: str, stride: int = 1) -> Any:
        norm = {
            n: stored[f"resnet.{name}.normalization.{n}"]
            for n in ("weight", "bias", "running_mean", "running_var")
        }
        scale = norm["weight"] / np.sqrt(norm["running_var"] + 1e-5)
        w = stored[f"resnet.{name}.convolution.weight"] * scale[:, None, None, None]
        return b.conv_with(x, w, norm["bias"] - norm["running_mean"] * scale, stride)

    x = b.Relu(layer("x", "embedder.embedder", 2))
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name, stride = f"encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            y = b.Relu(layer(b.Relu(layer(x, f"{name}.layer.0")), f"{name}.layer.1", stride))
            y = layer(y, f"{name}.layer.2")
            x = b.Relu(b.Add(y, x if block else layer(x, f"{name}.shortcut", stride)))
    head = stored["classifier.1.weight"], stored["classifier.1.bias"]
    return b.model(
        {"x": ["N", 3, 224, 224]}, b.Gemm(b.Flatten(b.GlobalAveragePool(x)), *head, transB=1)
    )


def mobilenet_v2() -> onnx.ModelProto:
    b, c = Builder(), 32
    x = b.Clip(b.conv("x", 3, c, stride=2), 0.0, 6.0)
    for expansion, k, blocks, stride in MOBILENET_V2:
        for block in range(blocks):
            wide = c * expansion
            y = b.Clip(b.conv(x, c, wide, 1), 0.0, 6.0) if expansion > 1 else x
            y = b.Clip(b.conv(y, wide, wide, 3, 1 if block else stride, wide), 0.0, 6.0)
            y, c = b.conv(y, wide, k, 1), k
            x = b.Add(x, y) if block else y
    x = b.Flatten(b.GlobalAveragePool(b.Clip(b.conv(x, c, 1280, 1), 0.0, 6.0)))
    logits = b.Gemm(x, b.normal(1000, 1280, scale=0.03), b.normal(1000), transB=1)
    return b.model({"x": ["N", 3, 224, 224]}, logits)


def _doubled(b: Builder, x: str, mode: str = "nearest") -> Any:
    coordinates = "asymmetric" if mode == "nearest" else "half_pixel"
    return b.Resize(
        x,
        "",
        [1.0, 1, 2, 2],
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor",
    )


def esrgan(width: int = 64, blocks: int = 2) -> onnx.ModelProto:
    """RRDBNet, which enlarges four times. The published one has 23 blocks."""
    b, growth = Builder(), width // 2

    def dense(x: str) -> Any:
        parts = [x]
        for i in range(4):
            joined = b.Concat(*parts, axis=1) if i else x
            parts.append(b.LeakyRelu(b.conv(joined, width + i * growth, growth), alpha=0.2))
        return b.Add(b.Mul(b.conv(b.Concat(*parts, axis=1), 3 * width, width), 0.2), x)

    x = first = b.conv("x", 3, width)
    for _ in range(blocks):
        x = b.Add(b.Mul(dense(dense(dense(x))), 0.2), x)
    x = b.Add(first, b.conv(x, width, width))
    for doubles in (True, True, False):
        x = b.LeakyRelu(b.conv(_doubled(b, x) if doubles else x, width, width), alpha=0.2)
    return b.model({"x": ["N", 3, "H", "W"]}, b.conv(x, width, 3))


def yolo() -> onnx.ModelProto:
    """A C2f block, spatial pyramid pooling and a head that decodes boxes, as in YOLOv8."""
    b = Builder()

    def unit(x: str, *shape: int) -> Any:
        return b.Mul(y := b.conv(x, *shape), b.Sigmoid(y))

    left, right = b.Split(unit(unit("x", 3, 16, 3, 2), 16, 16, 1), [8, 8], axis=1, outputs=2)
    fine = unit(b.Concat(left, right, b.Add(right, unit(right, 8, 8)), axis=1), 24, 16, 1)
    pyramid = [unit(fine, 16, 16, 3, 2)]
    for _ in range(3):
        pyramid.append(b.MaxPool(pyramid[-1], kernel_shape=[5, 5], pads=[2] * 4))
    merged = b.Concat(_doubled(b, unit(b.Concat(*pyramid, axis=1), 64, 16, 1)), fine, axis=1)
    batch = b.Unsqueeze(b.Gather(b.Shape("x"), 0), [0])
    head = b.Reshape(b.conv(merged, 32, 35, 1), b.Concat(batch, [35, -1], axis=0))
    bins, classes = b.Slice(head, [0], [32], [1]), b.Slice(head, [32], [2**63 - 1], [1])
    bins = b.Softmax(b.Transpose(b.Reshape(bins, [0, 4, 8, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = b.Reshape(b.Conv(bins, np.arange(8.0).reshape(1, 8, 1, 1)), [0, 4, -1])
    cells = b.Cast(b.Range(0, b.Gather(b.Shape(head), 2), 1), to=TensorProto.FLOAT)
    boxes = b.Div(b.Sub(cells, sides), 100.0)
    return b.model({"x": ["N", 3, "H", "W"]}, b.Concat(boxes, b.Sigmoid(classes), axis=1))


def unet() -> onnx.ModelProto:
    b = Builder()

    def unit(x: str, c: int, k: int) -> Any:
        y = b.Conv(b.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), b.normal(k, c, 3, 3, scale=0.2))
        return b.PRelu(b.InstanceNormalization(y, b.normal(k), b.normal(k)), b.normal(k, 1, 1))

    top = unit("x", 3, 8)
    middle = unit(b.MaxPool(top, kernel_shape=[2, 2], strides=[2, 2]), 8, 16)
    bottom = unit(b.AveragePool(middle, kernel_shape=[2, 2], strides=[2, 2]), 16, 16)
    x = unit(b.Concat(middle, _doubled(b, bottom, "linear"), axis=1), 32, 16)
    x = b.Concat(top, b.ConvTranspose(x, b.normal(16, 8, 2, 2, scale=0.2), strides=[2, 2]), axis=1)
    return b.model({"x": ["N", 3, "H", "W"]}, b.Softmax(b.conv(x, 16, 4, 1), axis=1))


def vae_decoder(c: int = 32) -> onnx.ModelProto:
    b = Builder()

    def norm(x: str) -> Any:
        rows = b.InstanceNormalization(
            b.Reshape(x, [0, 8, -1]), np.ones(8), np.zeros(8), epsilon=1e-6
        )
        return b.Add(b.Mul(b.Reshape(rows, b.Shape(x)), b.normal(c, 1, 1)), b.normal(c, 1, 1))

    def unit(x: str, k: int = c) -> Any:
        return b.conv(b.Mul(y := norm(x), b.Sigmoid(y)), c, k)

    def projected(x: str) -> Any:
        return b.Add(b.MatMul(x, b.normal(c, c, scale=c**-0.5)), b.normal(c))

    x = b.conv("x", 4, c)
    x = b.Add(x, unit(unit(x)))
    tokens = b.Transpose(b.Reshape(norm(x), [0, c, -1]), perm=[0, 2, 1])
    scores = b.MatMul(projected(tokens), b.Transpose(projected(tokens), perm=[0, 2, 1]))
    attended = b.MatMul(b.Softmax(b.Mul(scores, c**-0.5), axis=-1), projected(tokens))
    x = b.Add(x, b.Reshape(b.Transpose(projected(attended), perm=[0, 2, 1]), b.Shape(x)))
    return b.model({"x": ["N", 4, "H", "W"]}, unit(b.conv(_doubled(b, x), c, c), 3))


def vocoder(c: int = 32) -> onnx.ModelProto:
    """A vocoder like HiFi-GAN: transposed convolutions, and dilated ones with skips after each."""
    b = Builder()

    def conv(x: str, c: int, k: int, taps: int, dilation: int = 1) -> Any:
        w, pads = b.normal(k, c, taps, scale=(c * taps) ** -0.5), [taps // 2 * dilation] * 2
        return b.Conv(x, w, b.normal(k, scale=0.1), dilations=[dilation], pads=pads)

    x = conv("x", 20, c, 7)
    for rate in (8, 4):
        w = b.normal(c, c := c // 2, 2 * rate, scale=(4 * c) ** -0.5)
        x = b.ConvTranspose(b.LeakyRelu(x), w, strides=[rate], pads=[rate // 2] * 2)
        for dilation in (1, 5):
            x = b.Add(x, conv(b.LeakyRelu(conv(b.LeakyRelu(x), c, c, 7, dilation)), c, c, 3))
    return b.model({"x": ["N", 20, "T"]}, b.Tanh(conv(b.LeakyRelu(x), c, 1, 7)))


def unet3d(c: int = 8) -> onnx.ModelProto:
    """A network like nnU-Net: strided convolutions down, transposed ones up, and instance norms."""
    b = Builder()

    def unit(x: str, c: int, k: int, stride: int = 1) -> Any:
        y = b.Conv(x, b.normal(k, c, 3, 3, 3, scale=0.1), strides=[stride] * 3, pads=[1] * 6)
        return b.LeakyRelu(b.InstanceNormalization(y, b.normal(k), b.normal(k)))

    top = unit("x", 1, c)
    bottom = unit(unit(top, c, 2 * c, 2), 2 * c, 2 * c)
    up = b.ConvTranspose(bottom, b.normal(2 * c, c, 2, 2, 2, scale=0.2), strides=[2] * 3)
    x = unit(b.Concat(top, up, axis=1), 2 * c, c)
    return b.model({"x": ["N", 1, "D", "H", "W"]}, b.Conv(x, b.normal(2, c, 1, 1, 1)))


def seeded_input(shape: Sequence[int]) -> Any:
    return np.random.default_rng(1).standard_normal(shape, np.float32)
