"""The formats of weights that are quantized in blocks. shaders/lib/chunk.glsl reads them.

A *chunk* is 32 neighbouring weights of one output channel, and is one block or two. It has a
*header* for each block, and then the weights' bits. A weight is (its bits − zero) × scale.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.core.dtypes import FLOAT16, Array

CHUNK = 32

# The type and the count of a header's numbers: the scale, and then the zero point.
# Without a zero point, the middle of the range is the zero.
_HEADERS = {
    "no_header": ("f4", 0),
    "half_scale": ("f2", 1),
    "half_pair": ("f2", 2),
    "float_scale": ("f4", 1),
    "float_pair": ("f4", 2),
}


class BlockFormat(NamedTuple):
    bits: int
    header: str = "no_header"
    blocks: int = 1
    """The blocks in a chunk."""

    @property
    def header_bytes(self) -> int:
        """The bytes of all headers of a chunk."""
        dtype, count = _HEADERS[self.header]
        return self.blocks * count * np.dtype(dtype).itemsize

    @property
    def chunk_bytes(self) -> int:
        return self.header_bytes + CHUNK * self.bits // 8


GGUF = {"Q8_0": BlockFormat(8, "half_scale"), "Q4_0": BlockFormat(4, "half_scale")}
"""Q8_0 has signed bytes. A byte of Q4_0 has weights i and i + 16."""

_AFFINE = {
    f"uint{bits}x{CHUNK // blocks} {header}": BlockFormat(bits, header, blocks)
    for bits in (2, 4, 8)
    for header in ("half_pair", "float_scale", "float_pair")
    for blocks in (1, 2)
}
"""These have their weights in order, from a byte's lowest bits on."""

FORMATS = {"float32": BlockFormat(32), "float16": BlockFormat(16), **GGUF, **_AFFINE}


def packed(data: NDArray[np.uint8], bits: int, scales: Array, zeros: Array) -> tuple[Array, str]:
    """Chunks, and the name of their format.

    `data` is (..., chunks, bytes), and the scales and zero points are (..., chunks, blocks).
    """
    if scales.dtype == FLOAT16:
        header = "half_pair"
    else:
        header = "float_scale" if (zeros == 1 << bits - 1).all() else "float_pair"
    dtype, count = _HEADERS[header]
    numbers = np.stack([scales, zeros][:count], -1, dtype=dtype, casting="unsafe")
    headers = np.ascontiguousarray(numbers).reshape(*data.shape[:-1], -1).view(np.uint8)
    own = BlockFormat(bits, header, scales.shape[-1])
    name = next(name for name, each in _AFFINE.items() if each == own)
    return np.concatenate([headers, data], -1), name


def dequantized(chunks: NDArray[np.uint8], name: str) -> Array:
    """The weights in float32, with a row for each block."""
    own, (data, scales, zeros) = FORMATS[name], _parts(chunks, name)
    if name == "Q8_0":
        data = data ^ 0x80
    fields = data[..., None] >> np.arange(0, 8, own.bits, dtype=np.uint8) & (1 << own.bits) - 1
    fields = fields.mT if name == "Q4_0" else fields
    values: Array = fields.astype(np.float32, "C").reshape(-1, CHUNK // own.blocks)
    values -= zeros
    values *= scales
    return values


def ends(chunks: NDArray[np.uint8], name: str) -> Array:
    """For each block, the two weights between which all of its own lie."""
    _, scales, zeros = _parts(chunks, name)
    result: Array = (np.array([0, (1 << FORMATS[name].bits) - 1], np.float32) - zeros) * scales
    return result


def _parts(chunks: NDArray[np.uint8], name: str) -> tuple[Array, Array, Array | int]:
    """The bits of each chunk, and columns with the blocks' scales and zero points."""
    own = FORMATS[name]
    dtype, count = _HEADERS[own.header]
    headers, data = np.split(chunks.reshape(-1, own.chunk_bytes), [own.header_bytes], 1)
    numbers = headers.copy().view(dtype).astype(np.float32).reshape(-1, count)
    return data, numbers[:, :1], numbers[:, 1:] if count == 2 else 1 << own.bits - 1
