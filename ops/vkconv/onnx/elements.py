"""ONNX's element types, so that a model can run without the `onnx` package being imported."""

from vkconv.core.coding import dtype_named
from vkconv.core.dtypes import Dtype

FLOAT, UINT8, INT8, UINT16, INT16, INT64, FLOAT16 = 1, 2, 3, 4, 5, 7, 10

_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
_NUMBERS = {dtype_named(name): number for number, name in _NAMES.items()}


def dtype_of(element: int) -> Dtype:
    if element in _NAMES:
        return dtype_named(_NAMES[element])
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element)


def number_of(dtype: Dtype) -> int:
    if dtype in _NUMBERS:
        return _NUMBERS[dtype]
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)
