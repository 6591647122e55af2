"""The operators for weights that are quantized in blocks.

As a model loads, `onnx/block_weights.py` turns a product with constant ones into `BlockProduct`.
"""

import math
from dataclasses import dataclass

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import INT8, UINT8, Array
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.matmul import scaled_matmul
from vkconv.functional.operands import as_type
from vkconv.functional.quantized import along_axis, dequantized
from vkconv.functional.resample import pad
from vkconv.onnx import elements
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError

_GGUF_TYPES = """
    q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k tq1_0 tq2_0 mxfp4 nvfp4
    iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs
"""


@dataclass(frozen=True)
class NBits:
    """The attributes of `MatMulNBits` that say how its N×K weights are stored."""

    K: int
    N: int
    block_size: int
    bits: int = 4

    def parts(self, B: Tensor, scales: Tensor, zeros: Tensor | None) -> tuple[Tensor, ...]:
        """The bytes, the scales and the zero points, each with a row for each of the N channels."""
        if self.block_size < 16 or self.block_size.bit_count() != 1:
            raise ValueError(f"block_size must be a power of 2 from 16 on, got {self.block_size}")
        blocks = -(-self.K // self.block_size)
        if zeros is None:
            zeros = constant(np.broadcast_to(np.uint8(1 << self.bits - 1), (self.N, blocks)))
        elif zeros.dtype == UINT8:
            zeros = self._rows("zero_points", zeros, -(-blocks * self.bits // 8))
            zeros = unpacked(zeros, self.bits)[:, :blocks]
        else:
            zeros = self._rows("zero_points", zeros, blocks)
        data = self._rows("B", B, blocks * self.block_size * self.bits // 8)
        return data, self._rows("scales", scales, blocks), zeros

    def _rows(self, name: str, x: Tensor, length: int) -> Tensor:
        if x.size != self.N * length:
            raise ValueError(f"{name} must have {self.N} rows of {length}, got {x.shape}")
        return x.reshape(self.N, length)


def unpacked(data: Tensor, bits: int) -> Tensor:
    """A byte for each field of the last axis. A byte's lowest bits come first."""
    if data.dtype != UINT8:
        raise TypeError(f"packed weights must be uint8, got {data.dtype}")
    if bits == 8:
        return data
    fields = data[..., None] >> constant(np.arange(0, 8, bits), UINT8) & (1 << bits) - 1
    return fields.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


@operator("com.microsoft.MatMulNBits", choices={"bits": (2, 4, 8), "weight_prepacked": (0,)})
def matmul_nbits(
    A: Tensor,
    B: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    stored: NBits,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits rounding A, which is never done."""
    if not B.size:  # The projection is left out.
        zeros = constant(np.zeros((*A.shape[:-1], stored.N), A.dtype))
        return zeros if bias is None else zeros + bias
    data, *factors = stored.parts(B, scales, zero_points)
    block = constant(np.arange(stored.K) // stored.block_size) if g_idx is None else g_idx
    scale, zero = (index.take(each, block[: stored.K], 1) for each in factors)
    w = dequantized(unpacked(data, stored.bits)[:, : stored.K], scale, zero)
    return scaled_matmul(A, w, 1, bias, transposed=True)


@operator("vkconv.BlockProduct")
def block_product(
    A: Tensor,
    weights: Tensor,
    C: Tensor | None = None,
    *,
    columns: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
) -> Tensor:
    """As `Gemm` with transB. The weights' rows have `columns`, and are filled to whole chunks."""
    A = A.mT if transA else A
    if A.shape[-1:] != (columns,):
        raise ValueError(f"the weights take rows of {columns}, got {A.shape}")
    if filling := weights.shape[1] - columns:
        A = pad(A, [(0, 0)] * (A.ndim - 1) + [(0, filling)])
    return scaled_matmul(A, weights, alpha, C, beta, transposed=True)


@operator("com.microsoft.GatherBlockQuantized", choices={"bits": (2, 4, 8)})
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the gathered weights are dequantized. int4 and uint4 come as int8."""
    if data.dtype not in (INT8, UINT8):
        raise UnsupportedError(f"its data must be constant integers, and is {data.dtype}")
    op, is_packed = "GatherBlockQuantized", data.dtype == UINT8
    axis = parsing.axis(op, "gather_axis", gather_axis, data.ndim)
    blocked = parsing.axis(op, "quantize_axis", quantize_axis, data.ndim)
    rows = index.take(data, indices, axis)
    rows = unpacked(rows, bits) if is_packed else rows

    def gathered(factor: Tensor, are_fields: bool = False) -> Tensor:
        places = indices % data.shape[axis] // block_size if blocked == axis else indices
        own = index.take(factor, places, axis)
        own = unpacked(own, bits)[..., : scales.shape[-1]] if are_fields else own
        moved = blocked + (indices.ndim - 1) * (blocked > axis)
        return own if blocked == axis else along_axis(own, rows.shape, moved, block_size)

    zero = constant(1 << bits - 1, UINT8) if is_packed else None
    zero = zero if zero_points is None else gathered(zero_points, is_packed)
    return as_type(dequantized(rows, gathered(scales), zero), scales.dtype)


@operator(
    "DequantizePacked",
    known=("x",),
    choices={
        "format": [f"gguf:{name}" for name in _GGUF_TYPES.split()],
        "output_dtype": (elements.FLOAT, elements.FLOAT16),
    },
)
def dequantize_packed(
    x: Array, *, format: str, shape: list[int], output_dtype: int = elements.FLOAT
) -> Array:
    try:
        import gguf
    except ImportError:
        raise UnsupportedError("it needs a package. Run: pip install gguf") from None
    kind = gguf.GGMLQuantizationType[format.removeprefix("gguf:").upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    is_whole = shape and min(shape) >= 0 and shape[-1] % weights == 0
    if not is_whole or (x.dtype, x.shape) != (UINT8, (math.prod(shape) // weights * size,)):
        raise ValueError(f"{x.dtype} {x.shape} is not {shape} in blocks of {format}")
    values = gguf.dequantize(np.ascontiguousarray(x).reshape(-1, size), kind) if x.size else x
    return values.reshape(shape).astype(elements.dtype_of(output_dtype), copy=False)
