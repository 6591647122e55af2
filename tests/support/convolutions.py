"""Random convolutions, and onnxruntime's results for them."""

import numpy as np
import onnxruntime
from hypothesis import strategies as st
from onnx import TensorProto, helper

from vkconv.ir import activations
from vkconv.measure.checks import Check


@st.composite
def convolutions(draw, ranks=(1, 2, 3), transposed=(False, True), kind="any"):
    """`kind` is "any", "plain" (what ONNX can state), "depthwise", "winograd", "thin" or "fft"."""
    # A generator spreads the cases evenly. Hypothesis's own draws begin with a dozen tiny ones.
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(*options):
        return options[random.integers(len(options))]

    def per_axis(*options):
        return tuple(pick(*options) for _ in range(rank))

    rank, flipped = pick(*ranks), pick(*transposed)
    groups, c, k = pick(1, 1, 2, 3), pick(1, 2, 3, 4, 8, 13, 16), pick(1, 3, 4, 8, 17, 36)
    taps, stride, dilation = per_axis(1, 1, 2, 3, 4), per_axis(1, 1, 2, 3), per_axis(1, 1, 1, 2)
    if flipped:  # Each phase of the stride can need a pipeline.
        stride = (*[1] * (rank - 2), *(min(s, 2) for s in stride[-2:-1]), stride[-1])
    if kind == "depthwise":
        groups, c, k = pick(2, 5, 8, 19), 1, pick(1, 1, 2, 3)
    if kind == "thin":
        c, k = pick(4, 8, 20, 72), pick(1, 2, 3, 4)
    if kind == "fft" and flipped:
        stride = (1,) * rank
    if kind == "winograd":
        rank, groups, taps, stride, dilation = 2, 1, (3, 3), (1, 1), (1, 1)
    reach = [d * (n - 1) + 1 for d, n in zip(dilation, taps, strict=True)]
    image = [r + pick(0, 1, 2, 3, 7, 11 if rank < 3 else 2) for r in reach]
    most = [
        (min(n, r + 1) - 1) if not flipped else (n - 1) // 2
        for n, r in zip(image, reach, strict=True)
    ]
    padding = tuple(
        tuple(int(p) for p in random.integers(0, m + 1, 2) * pick(0, 1, 1)) for m in most
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if flipped:
        options["output_padding"] = tuple(int(random.integers(s)) for s in stride)
    else:
        modes = ("zeros", "zeros", "reflect", "replicate", "circular")
        options["padding_mode"] = pick(*modes) if kind == "plain" else pick(*modes, "symmetric")
    x = (pick(1, 1, 2, 3), groups * c, *image)
    w = (groups * c, k, *taps) if flipped else (groups * k, c, *taps)
    if kind == "plain":
        return Check("random", x, w, options, flipped)
    last = pick(False, True) or kind == "thin"
    options |= {"channels_last": last, "activation": pick(None, *activations.NAMES)}
    dtype = pick("float32", "float32", "float16")
    return Check("random", x, w, options, flipped, pick(False, True), dtype)


def by_onnxruntime(check, arrays):
    options, rank = check.options, len(check.w) - 2
    pairs = np.broadcast_to(options.get("padding", 0), (rank, 2))
    attributes = {
        "strides": np.broadcast_to(options.get("stride", 1), rank).tolist(),
        "dilations": np.broadcast_to(options.get("dilation", 1), rank).tolist(),
        "group": options.get("groups", 1),
    }
    if check.transposed:
        extra = np.broadcast_to(options.get("output_padding", 0), rank)
        attributes["output_padding"] = extra.tolist()
    nodes, source = [], "x"
    if (mode := options.get("padding_mode", "zeros")) == "zeros":
        attributes["pads"] = pairs.T.ravel().tolist()
    else:
        pads = np.pad(pairs, ((2, 0), (0, 0))).T.ravel().tolist()
        mode, source = {"replicate": "edge", "circular": "wrap"}.get(mode, mode), "padded"
        nodes.append(helper.make_node("Constant", [], ["pads"], value_ints=pads))
        nodes.append(helper.make_node("Pad", ["x", "pads"], [source], mode=mode))
    kind = "ConvTranspose" if check.transposed else "Conv"
    nodes.append(helper.make_node(kind, [source, "weight"], ["y"], **attributes))
    x, w, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("x", "weight", "y")
    )
    graph = helper.make_graph(nodes, "conv", [x, w], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]
