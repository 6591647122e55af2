"""A sequence is a list, and an empty optional is None. Neither copies its tensors."""

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import shape
from vkconv.onnx.model import OnnxValue
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator


@operator("SequenceEmpty", blind=True)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct", blind=True)
def sequence_construct(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@operator("SequenceAt", blind=True, known=("position",))
def sequence_at(input_sequence: list[Tensor], position: Array) -> Tensor:
    return input_sequence[_place(position, len(input_sequence), len(input_sequence) - 1)]


@operator("SequenceInsert", blind=True, known=("position",))
def sequence_insert(
    input_sequence: list[Tensor], tensor: Tensor, position: Array | None = None
) -> list[Tensor]:
    at = _place(position, len(input_sequence), len(input_sequence))
    return [*input_sequence[:at], tensor, *input_sequence[at:]]


@operator("SequenceErase", blind=True, known=("position",))
def sequence_erase(input_sequence: list[Tensor], position: Array | None = None) -> list[Tensor]:
    rest = list(input_sequence)
    del rest[_place(position, len(rest), len(rest) - 1)]
    return rest


def _place(position: Array | None, length: int, last: int) -> int:
    if not -length <= (at := last if position is None else int(position.item())) <= last:
        raise IndexError(f"position must be from {-length} to {last}, got {at}")
    return at


@operator("SequenceLength", describes=True)
def sequence_length(input_sequence: list[Tensor]) -> Array:
    return np.array(len(input_sequence), np.int64)


@operator("SplitToSequence", known=("split",))
def split_to_sequence(
    input: Tensor, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = parsing.axis("SplitToSequence", "axis", axis, input.ndim)
    if split is None and not keepdims:
        return list(shape.unstack(input, axis))
    if split is not None and split.ndim:
        return shape.split_by_sizes(input, ints(split), axis)
    step = 1 if split is None else parsing.integer("SplitToSequence", "split", split.item(), 1)
    length = input.shape[axis]
    sizes = [min(step, length - start) for start in range(0, length, step)]
    return shape.split_by_sizes(input, sizes, axis)


@operator("ConcatFromSequence")
def concat_from_sequence(input_sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    if not input_sequence:
        raise ValueError("the sequence is empty")
    return (shape.stack if new_axis else shape.concat)(input_sequence, axis)


@operator("Optional", blind=True)
def optional(input: OnnxValue = None, *, type: object = None) -> OnnxValue:
    return input


@operator("OptionalGetElement", blind=True)
def optional_get_element(input: OnnxValue) -> OnnxValue:
    if input is None:
        raise ValueError("the optional is empty")
    return input


@operator("OptionalHasElement", describes=True)
def optional_has_element(input: OnnxValue = None) -> Array:
    return np.array(input is not None)
