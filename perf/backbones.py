"""Networks whose time goes between their convolutions, as ONNX graphs with seeded weights."""

from typing import Any

import onnx

from perf.networks import Builder

# Filter size, widened and output channels, squeeze-and-excite, and stride in height and width.
_RECOGNIZER_BLOCKS = (
    (3, 16, 16, True, (1, 1)),
    (3, 72, 24, False, (2, 2)),
    (3, 88, 24, False, (1, 1)),
    (5, 96, 40, True, (2, 1)),
    (5, 240, 40, True, (1, 1)),
    (5, 240, 40, True, (1, 1)),
    (5, 120, 48, True, (1, 1)),
    (5, 144, 48, True, (1, 1)),
    (5, 288, 96, True, (2, 1)),
    (5, 576, 96, True, (1, 1)),
    (5, 576, 96, True, (1, 1)),
)


def _batch_norm(b: Builder, x: str, c: int) -> Any:
    near_one, near_zero = 1 + b.normal(2, c, scale=0.1), b.normal(2, c, scale=0.1)
    return b.BatchNormalization(x, near_one[0], *near_zero, near_one[1])


def _classifier(b: Builder, x: str, c: int) -> onnx.ModelProto:
    pooled = b.Flatten(b.GlobalAveragePool(x))
    logits = b.Gemm(pooled, b.normal(1000, c, scale=c**-0.5), b.normal(1000), transB=1)
    return b.model({"x": ["N", 3, "H", "W"]}, logits)


def densenet121() -> onnx.ModelProto:
    b, c, growth = Builder(), 64, 32

    def activated(x: str, channels: int) -> Any:
        return b.Relu(_batch_norm(b, x, channels))

    x = b.MaxPool(
        b.Relu(b.conv("x", 3, c, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for block, layers in enumerate((6, 12, 24, 16)):
        if block:
            x, c = b.conv(activated(x, c), c, c // 2, 1), c // 2
            x = b.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
        features = [x]
        for _ in range(layers):
            narrow = b.Relu(b.conv(activated(b.Concat(*features, axis=1), c), c, 4 * growth, 1))
            features.append(b.conv(narrow, 4 * growth, growth))
            c += growth
        x = b.Concat(*features, axis=1)
    return _classifier(b, activated(x, c), c)


def shufflenet_v2() -> onnx.ModelProto:
    b, c = Builder(), 24

    def branch(x: str, channels: int, half: int, stride: int) -> Any:
        y = b.conv(b.Relu(b.conv(x, channels, half, 1)), half, half, 3, stride, half)
        return b.Relu(b.conv(y, half, half, 1))

    def shuffled(x: str, half: int) -> Any:
        shape = b.Shape(x)
        pairs = b.Concat(b.Slice(shape, [0], [1]), [2, half], b.Slice(shape, [2], [4]), axis=0)
        return b.Reshape(b.Transpose(b.Reshape(x, pairs), perm=[0, 2, 1, 3, 4]), shape)

    x = b.MaxPool(
        b.Relu(b.conv("x", 3, c, 3, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for half, blocks in ((58, 4), (116, 8), (232, 4)):
        left = b.Relu(b.conv(b.conv(x, c, c, 3, 2, c), c, half, 1))
        x, c = shuffled(b.Concat(left, branch(x, c, half, 2), axis=1), half), 2 * half
        for _ in range(blocks - 1):
            left, right = b.Split(x, [half, half], axis=1, outputs=2)
            x = shuffled(b.Concat(left, branch(right, half, half, 1), axis=1), half)
    return _classifier(b, b.Relu(b.conv(x, c, 1024, 1)), 1024)


def recognizer(classes: int = 6625, width: int = 120, heads: int = 8) -> onnx.ModelProto:
    """A reader of text lines, 48 pixels high: MobileNetV3's small backbone, two attention blocks,
    and the odds of each character for every 8 pixels. It has 2.0 million weights.
    """
    b, c = Builder(), 16

    def excited(x: str, channels: int) -> Any:
        squeezed = b.Relu(b.conv(b.GlobalAveragePool(x), channels, channels // 4, 1))
        return b.Mul(x, b.HardSigmoid(b.conv(squeezed, channels // 4, channels, 1), alpha=1 / 6))

    def dense(x: str, inputs: int, outputs: int) -> Any:
        return b.Add(b.MatMul(x, b.normal(inputs, outputs, scale=inputs**-0.5)), b.normal(outputs))

    def norm(x: str) -> Any:
        return b.LayerNormalization(x, 1 + b.normal(width, scale=0.1), b.normal(width, scale=0.1))

    def attention(x: str) -> Any:
        packed = b.Reshape(dense(x, width, 3 * width), [0, 0, 3, heads, width // heads])
        packed = b.Transpose(packed, perm=[2, 0, 3, 1, 4])
        q, k, v = (b.Gather(packed, index) for index in range(3))
        scores = b.MatMul(b.Mul(q, (width // heads) ** -0.5), b.Transpose(k, perm=[0, 1, 3, 2]))
        attended = b.Transpose(b.MatMul(b.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3])
        return dense(b.Reshape(attended, [0, 0, width]), width, width)

    x = b.HardSwish(b.conv("x", 3, c, 3, 2))
    for index, (taps, wide, k, excites, strides) in enumerate(_RECOGNIZER_BLOCKS):
        activation = b.Relu if index < 3 else b.HardSwish
        y = activation(b.conv(x, c, wide, 1)) if wide > c else x
        weights = b.normal(wide, 1, taps, taps, scale=1.2 / taps), b.normal(wide, scale=0.1)
        y = activation(b.Conv(y, *weights, strides=strides, group=wide, pads=[taps // 2] * 4))
        y = b.conv(excited(y, wide) if excites else y, wide, k, 1)
        x, c = b.Add(x, y) if k == c and strides == (1, 1) else y, k
    x = b.AveragePool(b.HardSwish(b.conv(x, c, 576, 1)), kernel_shape=[3, 2], strides=[3, 2])
    x = b.Transpose(b.Reshape(b.conv(x, 576, width, 1), [0, width, -1]), perm=[0, 2, 1])
    for _ in range(2):
        x = b.Add(x, attention(norm(x)))
        y = dense(norm(x), width, 2 * width)
        x = b.Add(x, dense(b.Mul(y, b.Sigmoid(y)), 2 * width, width))
    odds = b.Softmax(dense(norm(x), width, classes), axis=-1)
    return b.model({"x": ["N", 3, 48, "W"]}, odds)
