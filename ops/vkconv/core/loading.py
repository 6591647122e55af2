"""Weights from safetensors and GGUF files, through their own packages."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv.core import file_kinds
from vkconv.core.blocks import GGUF
from vkconv.core.operands import operand
from vkconv.core.storage import Snapshot, Storage
from vkconv.core.weights import Weights, from_blocks
from vkrt import UnsupportedError


def load_weights(path: str | os.PathLike[str]) -> dict[str, Weights]:
    """Every tensor of a safetensors or GGUF file, by name.

    Q4_0 and Q8_0 stay quantized. The others get the types that `asarray` would give them.
    """
    with Path(path).open("rb") as file:
        head = file.read(file_kinds.HEAD)
    where, is_gguf = f"load_weights: {os.fspath(path)!r}", head.startswith(b"GGUF")
    if (kind := file_kinds.of(head)) and kind.for_weights:
        raise ValueError(f"{where} is {kind.name}. {kind.for_weights}")
    try:
        return dict(_gguf(Path(path), where) if is_gguf else _safetensors(Path(path), where))
    except ImportError as error:
        raise ImportError(f"{where} needs a package. Run: pip install {error.name}") from None
    except (UnsupportedError, MemoryError):
        raise
    except Exception as error:  # The readers raise all kinds of errors on damaged files.
        raise ValueError(f"{where} is not a sound safetensors or GGUF file: {error}") from None


def _safetensors(path: Path, where: str) -> Iterator[tuple[str, Weights]]:
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (it is no dict)
            if (kind := file.get_slice(name).get_dtype()).startswith(("F4", "F6_", "F8_")):
                raise UnsupportedError(
                    f"{where} has tensors of type {kind} (as in {name!r}), which need "
                    "their scales. Use the model's float16 or bfloat16 weights"
                )
            yield name, _named(file.get_tensor(name), name)


def _gguf(path: Path, where: str) -> Iterator[tuple[str, Weights]]:
    import gguf

    reader = gguf.GGUFReader(path)
    known = ("F16", "F32", "F64", "BF16", "I8", "I16", "I32", "I64", *GGUF)
    refused = {
        t.tensor_type.name: t.name for t in reader.tensors if t.tensor_type.name not in known
    }
    if refused:
        listed = ", ".join(f"{kind} (as in {name!r})" for kind, name in refused.items())
        raise UnsupportedError(
            f"{where} has tensors of type {listed}, and the quantized types that vkconv reads are "
            "Q4_0 and Q8_0. Quantize the model again with llama-quantize --pure"
        )
    for tensor in reader.tensors:
        kind, data = tensor.tensor_type.name, np.array(tensor.data)  # The file may change later.
        if data.dtype == np.uint8 and reader.byte_order != "I":
            raise UnsupportedError(f"{where} has {kind} tensors in the other byte order")
        if kind in GGUF:
            yield (
                tensor.name,
                from_blocks(data, kind, tuple(map(int, tensor.shape[::-1])), tensor.name),
            )
        else:
            values = gguf.dequantize(data, tensor.tensor_type) if kind == "BF16" else data
            yield tensor.name, _named(values, tensor.name)


def _named(array: NDArray[Any], name: str) -> Weights:
    dtype = operand(array, "load_weights", repr(name)).dtype
    return Weights.of(Snapshot(Storage(array.size, dtype, None, array=array), name), array.shape)
