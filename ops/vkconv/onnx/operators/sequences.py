"""A sequence is a list, and an empty optional is None. Neither copies its tensors."""

from typing import Any

import numpy as np

from vkconv.core import parsing
from vkconv.onnx.operands import ints
from vkconv.onnx.operators import movement
from vkconv.onnx.registry import operator

_BLIND: dict[str, Any] = {"runs": "both", "blind": True, "known": ("position",)}


@operator("SequenceEmpty", **_BLIND)
def sequence_empty(*, dtype: int = 1) -> list[Any]:
    return []


@operator("SequenceConstruct", **_BLIND)
def sequence_construct(*inputs: Any) -> list[Any]:
    return list(inputs)


@operator("SequenceAt", **_BLIND)
def sequence_at(input_sequence: list[Any], position: Any) -> Any:
    return input_sequence[_place(position, len(input_sequence), len(input_sequence) - 1)]


@operator("SequenceInsert", **_BLIND)
def sequence_insert(input_sequence: list[Any], tensor: Any, position: Any = None) -> list[Any]:
    at = _place(position, len(input_sequence), len(input_sequence))
    return [*input_sequence[:at], tensor, *input_sequence[at:]]


@operator("SequenceErase", **_BLIND)
def sequence_erase(input_sequence: list[Any], position: Any = None) -> list[Any]:
    rest = list(input_sequence)
    del rest[_place(position, len(rest), len(rest) - 1)]
    return rest


def _place(position: Any, length: int, last: int) -> int:
    if not -length <= (at := last if position is None else int(position.item())) <= last:
        raise IndexError(f"position must be from {-length} to {last}, got {at}")
    return at


@operator("SequenceLength", runs="both", describes=True)
def sequence_length(input_sequence: list[Any]) -> Any:
    return np.array(len(input_sequence), np.int64)


@operator("SplitToSequence", runs="both", known=("split",))
def split_to_sequence(
    input: Any, split: Any = None, *, axis: int = 0, keepdims: int = 1
) -> list[Any]:
    length = input.shape[parsing.axis("SplitToSequence", "axis", axis, input.ndim)]
    if split is not None and split.ndim:
        sizes = ints(split)
    else:
        step = 1 if split is None else parsing.integer("SplitToSequence", "split", split.item(), 1)
        sizes = [min(step, length - start) for start in range(0, length, step)]
    parts = movement.split_(input, sizes, outputs=len(sizes), axis=axis) if sizes else ()
    return [
        part if keepdims or split is not None else movement.squeeze(part, axis) for part in parts
    ]


@operator("ConcatFromSequence", runs="both")
def concat_from_sequence(input_sequence: list[Any], *, axis: int, new_axis: int = 0) -> Any:
    if not input_sequence:
        raise ValueError("the sequence is empty")
    parts = [movement.unsqueeze(part, axis) if new_axis else part for part in input_sequence]
    return movement.concat(*parts, axis=axis)


@operator("Optional", runs="both", blind=True)
def optional(input: Any = None, *, type: Any = None) -> Any:
    return input


@operator("OptionalGetElement", runs="both", blind=True)
def optional_get_element(input: Any) -> Any:
    if input is None:
        raise ValueError("the optional is empty")
    return input


@operator("OptionalHasElement", runs="both", describes=True)
def optional_has_element(input: Any = None) -> Any:
    return np.array(input is not None)
