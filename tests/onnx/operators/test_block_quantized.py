"""Weights that are quantized in blocks, in onnxruntime's operators and in ONNX's own."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import vkconv.onnx
from tests.support.onnx_models import (
    Stored,
    agrees,
    assert_agrees,
    integers,
    one_node,
    parsed,
    run_node,
)
from tests.support.values import assert_close, normal
from vkconv.onnx.errors import Fail

NBITS, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
N = 21


def nbits(bits, block, k, dtype="f4", zeros=None):
    """B, the scales and the zero points, and the attributes."""
    blocks = -(-k // block)
    b = integers(0, 256, N, blocks, block * bits // 8, dtype="u1")
    points = {
        None: None,
        "packed": integers(0, 256, N, -(-blocks * bits // 8), dtype="u1"),
        "floats": (normal(N, blocks, seed=1) + 2 ** (bits - 1)).astype(dtype),
    }
    scales = (normal(N, blocks) / 2**bits).astype(dtype)
    return [b, scales, points[zeros]], {"K": k, "N": N, "bits": bits, "block_size": block}


def stored(arrays):
    return [None if each is None else Stored(each) for each in arrays]


@pytest.mark.parametrize(
    ("bits", "block", "k", "dtype", "zeros", "kind"),
    [
        (4, 32, 64, "f4", None, "uint4x32 float_scale"),
        (4, 128, 300, "f2", "packed", "uint4x32 half_pair"),
        (4, 16, 40, "f4", "floats", "uint4x16 float_pair"),
        (8, 64, 192, "f4", "packed", "uint8x32 float_pair"),
        (2, 32, 160, "f4", "packed", "uint2x32 float_pair"),
    ],
)
def test_matmul_nbits(bits, block, k, dtype, zeros, kind):
    weights, attributes = nbits(bits, block, k, dtype, zeros)
    a, bias = normal(1, 2, k, dtype=dtype), Stored(normal(N), dtype)
    session = agrees(NBITS, a, *stored(weights), None, bias, **attributes)
    assert kind in str(session.explain({"x0": a}))


def test_matmul_nbits_whose_weights_are_inputs_or_in_another_order():
    weights, attributes = nbits(4, 16, 48, zeros="floats")
    agrees(NBITS, normal(2, 48), *nbits(4, 16, 48, zeros="packed")[0], **attributes)
    order = np.random.default_rng(0).permutation(48).astype("i4") // 16
    agrees(NBITS, normal(2, 48), *stored([*weights, order]), **attributes)


def test_matmul_nbits_names_a_wrong_shape():
    (b, scales, _), attributes = nbits(4, 32, 64)
    with pytest.raises(Fail, match="scales must have 21 rows of 2"):
        run_node(NBITS, normal(1, 64), *stored([b, scales[1:]]), **attributes)
    with pytest.raises(Fail, match="take rows of 64"):
        run_node(NBITS, normal(1, 60), *stored([b, scales]), **attributes)


def product_of(model, op, a, transposed=False, **attributes):
    """The model's one result becomes the second factor of a product."""
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("a", 1, a.shape))
    if transposed:
        graph.node.append(helper.make_node("Transpose", ["y0"], ["t"]))
    graph.node.append(helper.make_node(op, ["a", "t" if transposed else "y0"], ["y"], **attributes))
    graph.output[0].name = "y"
    return model


@pytest.mark.parametrize(
    ("dtype", "scales", "axis", "block", "op", "kind"),
    [
        (ml_dtypes.int4, (3, N), 0, 32, "MatMul", "uint4x32"),
        (ml_dtypes.uint4, (N, 5), 1, 16, "Gemm", "uint4x16"),
        (np.int8, (2, N), 0, 64, "MatMul", "uint8x32"),
        (ml_dtypes.int4, (N,), 1, 0, "MatMul", "uint4x32"),
        (ml_dtypes.uint4, (75, 2), 1, 16, "MatMul", None),  # Its blocks lie across the sums.
    ],
)
def test_a_dequantized_factor(dtype, scales, axis, block, op, kind):
    limits, a = ml_dtypes.iinfo(dtype), normal(2, 75)
    shape, attributes = ((N, 75), {"transB": 1, "alpha": 0.5}) if op == "Gemm" else ((75, N), {})
    x, zero = (integers(limits.min, limits.max + 1, *s, dtype=dtype) for s in (shape, scales))
    factors = stored([x, normal(*scales), zero])
    model, _ = one_node("DequantizeLinear", *factors, axis=axis, block_size=block)
    session = assert_agrees(product_of(model, op, a, **attributes), {"a": a})
    assert kind is None or kind in str(session.explain({"a": a}))


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1"])
def test_a_factor_in_ggufs_blocks(kind):
    own, a = gguf.GGMLQuantizationType[kind], normal(2, 64)
    data = gguf.quantize(normal(N, 64), own)
    about = {"format": f"gguf:{kind.lower()}", "shape": [N, 64], "opset": 29}
    model, _ = one_node("DequantizePacked", Stored(data.ravel()), **about)
    session = vkconv.onnx.InferenceSession(product_of(model, "MatMul", a, transposed=True))
    assert_close(session.run(None, {"a": a})[0], a @ gguf.dequantize(data, own).T)
    assert (kind in str(session.explain({"a": a}))) == (kind == "Q4_0")
    with pytest.raises(Fail, match="is not"):
        run_node("DequantizePacked", data.ravel()[1:], **about)


def test_a_loops_body_reads_packed_weights():
    (b, scales, _), _ = nbits(4, 32, 64)
    model = parsed("""
        g (float[3, 2, 64] x) => (float[3, 2, 21] y) {
            y = Scan <num_scan_inputs = 1, body = b (float[2, 64] a) => (float[2, 21] c) {
                c = com.microsoft.MatMulNBits <K = 64, N = 21, block_size = 32> (a, w, s)
            }> (x)
        }
    """)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(map(numpy_helper.from_array, (b, scales), "ws"))
    assert_agrees(model, {"x": normal(3, 2, 64)})


def test_matmul_nbits_of_a_constant():
    weights, attributes = nbits(4, 32, 64)
    agrees(NBITS, *stored([normal(2, 64), *weights]), **attributes)


def test_an_initializer_that_is_fed_takes_the_place_of_the_packed_one():
    (b, scales, _), attributes = nbits(4, 32, 64)
    model, feed = one_node(NBITS, normal(2, 64), *stored([b, scales]), **attributes)
    model.graph.input.append(helper.make_tensor_value_info("x2", 1, scales.shape))
    assert_agrees(model, feed, feed | {"x2": 2 * scales})


@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_from_packed_bytes(has_zeros):
    zeros = integers(0, 256, 9, 2, dtype="u1") if has_zeros else None
    data, scales, zeros = stored([integers(0, 256, 9, 24, dtype="u1"), normal(9, 3), zeros])
    agrees(GATHER, data, [[8, 0], [-2, 3]], scales, zeros, block_size=16)


@pytest.mark.parametrize(("axis", "scales"), [(1, (40, 2)), (0, (3, 20))])
def test_gathering_from_4_bit_integers(axis, scales):
    data, zeros = (integers(0, 16, *s, dtype=ml_dtypes.uint4) for s in ((40, 20), scales))
    data, scales, zeros = stored([data, normal(*scales), zeros])
    agrees(GATHER, data, [[39, 0], [-2, 17]], scales, zeros, block_size=16, quantize_axis=axis)
