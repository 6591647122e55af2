"""Constant weights of few bits become quantized `Weights`, as a model loads.

A product reads those as it reads GGUF's, so no float of them is ever stored. Whatever does not fit
is left to its own handlers, which also report a bad shape.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from vkconv.compiler import host
from vkconv.core import blocks
from vkconv.core.blocks import CHUNK
from vkconv.core.dtypes import FLOAT16, FLOAT32, INT8, UINT8, Array
from vkconv.core.weights import Weights, from_array, from_blocks
from vkconv.onnx import elements
from vkconv.onnx.model import Model, OnnxNode, every_node, needed
from vkconv.onnx.operators.block_quantized import NBits
from vkconv.onnx.values import array_of

_NBITS, _GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
_DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}

_Factors: TypeAlias = tuple[Weights, Weights, Weights | None]


class _BlockMatrix(NamedTuple):
    weights: Weights
    columns: int
    """The length of a row, before it was filled to whole chunks."""


def packed(model: Model) -> Model:
    ops = {node.op for node in every_node(model.nodes)}
    if ops.isdisjoint((_NBITS, _GATHER, "DequantizePacked", *_DEQUANTIZE)):
        return model
    packer = _BlockPacker(model)
    nodes = packer.rewritten(model.nodes, [each.name for each in model.outputs])
    return replace(model, nodes=nodes, constants=packer.constants)


class _BlockPacker:
    def __init__(self, model: Model) -> None:
        self.constants = dict(model.constants)
        self._makers = {name: node for node in every_node(model.nodes) for name in node.makes}

    def rewritten(self, nodes: Sequence[OnnxNode], outputs: list[str]) -> list[OnnxNode]:
        return [*map(self._widened, needed([*map(self._rewritten, nodes)], outputs))]

    def _rewritten(self, node: OnnxNode) -> OnnxNode:
        given = node.attributes
        if body := node.body:
            nodes = self.rewritten(body.nodes, [each.name for each in body.outputs])
            return replace(node, attributes=given | {"body": replace(body, nodes=nodes)})
        if node.op == _NBITS:
            *_, g_idx, term = _inputs(node, 6)
            found = None if g_idx else self._of_nbits(node)
        elif node.op in ("MatMul", "Gemm"):
            _, b, term = _inputs(node, 3)
            found = self._made_by(self._makers.get(b), axis=int(bool(given.get("transB"))))
        else:
            return node
        if found is None:
            return node
        self.constants[name := f"blocks for {node.outputs}"] = found.weights
        kept = {key: given[key] for key in ("alpha", "beta", "transA") if key in given}
        inputs, attributes = (node.inputs[0], name, term), kept | {"columns": found.columns}
        return replace(node, op="vkconv.BlockProduct", inputs=inputs, attributes=attributes)

    def _widened(self, node: OnnxNode) -> OnnxNode:
        """Any other constant of 2 or 4 bits takes a byte, since the device has no such type."""
        if node.op not in (_GATHER, *_DEQUANTIZE) or node.inputs[0] not in self.constants:
            return node
        inputs = list(node.inputs)
        for at, name in enumerate(inputs):
            if (x := self.constants.get(name)) is not None and _BITS.get(x.dtype.name, 8) < 8:
                inputs[at] = wide = f"{name} as int8"
                if wide not in self.constants:
                    self.constants[wide] = from_array(array_of(x).astype(INT8), name)
        return replace(node, inputs=tuple(inputs))

    def _factors(self, node: OnnxNode, first: int) -> _Factors | None:
        """The integers, the scales and the zero points, if those are constants."""
        data, scales, zeros = _inputs(node, first + 3)[first:]
        if not self.constants.keys() >= {data, scales, zeros or data}:
            return None
        own = self.constants[data], self.constants[scales], self.constants.get(zeros)
        return own if own[0].size and own[1].dtype in (FLOAT32, FLOAT16) else None

    def _of_nbits(self, node: OnnxNode) -> _BlockMatrix | None:
        if (factors := self._factors(node, 1)) is None:
            return None
        given = node.attributes
        try:
            stored = NBits(**{k: given[k] for k in ("K", "N", "block_size", "bits") if k in given})
            with host.evaluating():
                data, scales, zeros = map(array_of, stored.parts(*factors))
        except (ValueError, TypeError):
            return None
        if data.dtype != UINT8:
            return None
        parts = data, stored.bits, scales, zeros, stored.block_size
        return _in_chunks(*parts, stored.K, node.inputs[1])

    def _made_by(self, node: OnnxNode | None, axis: int) -> _BlockMatrix | None:
        """The matrix that a node gives, for a product that sums along this axis of it."""
        if node is None:
            return None
        if node.op == "Transpose" and node.attributes.get("perm", [1, 0]) == [1, 0]:
            return self._made_by(self._makers.get(node.inputs[0]), 1 - axis)
        if node.op == "DequantizePacked" and axis == 1:
            return self._of_gguf(node)
        return self._of_integers(node, axis) if node.op in _DEQUANTIZE else None

    def _of_gguf(self, node: OnnxNode) -> _BlockMatrix | None:
        kind, shape = node.attributes["format"][len("gguf:") :].upper(), node.attributes["shape"]
        x = self.constants.get(node.inputs[0])
        if x is None or kind not in blocks.GGUF or len(shape) != 2 or min(shape) <= 0:
            return None
        size = shape[0] * shape[1] // CHUNK * blocks.GGUF[kind].chunk_bytes
        if shape[1] % CHUNK or (x.dtype, x.shape) != (UINT8, (size,)):
            return None
        return _BlockMatrix(from_blocks(array_of(x), kind, tuple(shape), node.inputs[0]), shape[1])

    def _of_integers(self, node: OnnxNode, axis: int) -> _BlockMatrix | None:
        """Bytes without blocks are left to the products on integers."""
        if (factors := self._factors(node, 0)) is None:
            return None
        (x, scale, zero), given = factors, node.attributes
        bits, block = _BITS.get(x.dtype.name), given.get("block_size", 0)
        if x.ndim != 2 or not bits or (bits == 8 and not block):
            return None
        k, c = x.shape if axis else x.shape[::-1]
        is_along = given.get("axis", 1) in (axis, axis - 2)
        scales = array_of(scale)
        zeros = np.zeros_like(scales) if zero is None else array_of(zero).astype(scale.dtype)
        if zeros.size != scales.size:
            return None
        if given.get("output_dtype") == elements.FLOAT:
            scales = scales.astype(FLOAT32)
        if scales.size == 1 or (not block and not is_along and scales.shape == (k,)):
            block = c
            scales, zeros = (np.broadcast_to(a.reshape(-1, 1), (k, 1)) for a in (scales, zeros))
        elif block > 0 and is_along and block % 16 == 0:
            scales, zeros = (scales, zeros) if axis else (scales.T, zeros.T)
        else:
            return None
        if not scales.shape == zeros.shape == (k, -(-c // block)):
            return None
        offset = 1 << bits - 1 if x.dtype.name.startswith("int") else 0
        values = array_of(x).astype(INT8 if offset else UINT8).view(UINT8)
        fields = (values if axis else values.T) + np.uint8(offset)
        parts = _packed_fields(fields, bits), bits, scales, zeros + offset, block
        return _in_chunks(*parts, c, node.inputs[0])


def _inputs(node: OnnxNode, count: int) -> tuple[str, ...]:
    return (*node.inputs, *[""] * count)[:count]


def _packed_fields(fields: Array, bits: int) -> Array:
    step = 8 // bits
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % step)])
    data: Array = sum([fields[:, at::step] << at * bits for at in range(step)])  # type: ignore[assignment]
    return data


def _in_chunks(
    data: Array, bits: int, scales: Array, zeros: Array, block: int, columns: int, name: str
) -> _BlockMatrix:
    """Each array has a row for each output channel. A chunk repeats a longer block's header."""
    chunks, size = -(-columns // CHUNK), CHUNK * bits // 8
    data = data[:, : chunks * size]
    data = np.pad(data, [(0, 0), (0, chunks * size - data.shape[1])])
    step = CHUNK if block % CHUNK == 0 or block >= columns else CHUNK // 2
    starts = np.arange(0, chunks * CHUNK, step).reshape(chunks, -1)
    owners = np.minimum(starts, columns - 1) // block
    headers = scales[:, owners], zeros[:, owners]
    stored, kind = blocks.packed(data.reshape(-1, chunks, size), bits, *headers)
    stored = np.ascontiguousarray(stored)
    return _BlockMatrix(from_blocks(stored, kind, (len(data), chunks * CHUNK), name), columns)
