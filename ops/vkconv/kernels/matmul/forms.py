"""How a subproblem's shader finds y and the operands of its chains: the host's side of
epilogue.glsl and prologue.glsl.
"""

import math
from typing import NamedTuple

from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.kernels import chains, enums, split
from vkconv.kernels.matmul.integers import BYTE_VALUES, VALUES_TABLE, W_SUMS, W_ZERO
from vkconv.kernels.matmul.packing import WeightLayout
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.strided import ELEMENTS
from vkrt import Span, Words

_PIXELS_OF_Y, _IN_VECTORS = 1 << 4, 1 << 8
_IN_FLOATS = WeightLayout(1)
_STEPS = {name: number << 5 for name, number in enums.STEP.items()}


class Forms(NamedTuple):
    constants: dict[str, float]
    words: Words
    reads: dict[str, Span]


class _Strides(NamedTuple):
    pixel: Shape
    """In the order of the shader's coordinates: column, row, slice, image."""
    channel: Shape
    """The innermost axis first."""


def forms_of(
    subproblem: Subproblem,
    vector_width: int,
    layout: WeightLayout = _IN_FLOATS,
    on_lanes: bool = False,
) -> Forms:
    """The kernel's stores have this width, and its weights this layout. See also lanes.glsl."""
    fused, image = subproblem.fused, subproblem.y
    epilogue = fused.epilogue if subproblem.closes else ()
    sizes = fused.channel_axes[::-1]
    of_integers, reads = _zero_points(subproblem, layout, on_lanes)
    words: list[int | str] = [*reads]
    words += [subproblem.y_channels.start, *sizes] if len(sizes) > 1 else []
    addresses = len(reads)  # Each takes two words.

    def form(own: _Strides, of_y: _Strides, element: int) -> int:
        bits, first = element << 24, len(words)
        if own.pixel == of_y.pixel and any(own.pixel):
            bits |= _PIXELS_OF_Y
        else:
            bits |= sum([1 << axis for axis, stride in enumerate(own.pixel) if stride])
            words.extend([stride % (1 << 32) for stride in own.pixel if stride])
        step = _step(own.channel, of_y.channel)
        words.extend(own.channel if step in ("own_step", "split_step") else ())
        return bits | _STEPS[step] | (first + addresses << 16 if len(words) > first else 0)

    of_y = _strides(subproblem, image.view(subproblem.images.stop, subproblem.y_channels.stop))
    if y := fused.y:
        of_y, plain = _strides(subproblem, y), of_y
        forms = {"y": form(of_y, plain, ELEMENTS[y.dtype])}
    else:
        element = enums.ELEMENT[f"float{8 * image.itemsize}"]
        forms = {"y": element << 24 | _PIXELS_OF_Y | _STEPS["step_of_y"]}
    for view in fused.of_outputs if epilogue else ():
        if view is not y:
            in_vectors = vector_width > 1 and subproblem.aligned_run(view) % 4 == 0
            in_vectors |= on_lanes and subproblem.is_in_words(view)
            own = form(_strides(subproblem, view), of_y, ELEMENTS[view.dtype])
            forms[view.operand] = own | _IN_VECTORS * in_vectors
            reads[view.operand] = subproblem.output_span(view)
    for view in fused.of_inputs:
        channels, (by_image, by_channel) = subproblem.x_channels, view.strides
        aligned = math.gcd(4, view.offset, by_image, channels.start, len(subproblem.c)) == 4
        strides, nowhere = _Strides((0, 0, 0, by_image), (by_channel,)), _Strides((), ())
        own = form(strides, nowhere, ELEMENTS[view.dtype])
        forms[view.operand] = own | _IN_VECTORS * (aligned and by_channel)
        box = subproblem.images, channels
        reads[view.operand] = split.span(view.operand, box, view.strides, view.itemsize)

    constants, all_words = chains.encoded(words, forms, fused.prologue, epilogue)
    constants |= {"FORM_Y": forms["y"], "CHANNEL_AXES": len(sizes)}
    constants |= {"ACCUMULATES": not subproblem.opens, "Y_VECTOR_WIDTH": vector_width}
    return Forms(constants | of_integers, all_words, reads)


def _zero_points(
    subproblem: Subproblem, layout: WeightLayout, on_lanes: bool
) -> tuple[dict[str, float], dict[str, Span]]:
    """The constants of exact_sums.glsl, and the spans that it reads."""
    if (integers := subproblem.integers) is None:
        return {}, {}
    packed_bytes = layout.itemsize == 1
    reads = {"x_zero": Span("x_zero", 0, 1)} if integers.has_x_zero else {}
    if layout.summed:
        reads[W_SUMS] = layout.sums_span(subproblem)
    if packed_bytes and integers.packed_zero:
        channels = subproblem.y_channels
        reads[W_ZERO] = Span(W_ZERO, 4 * channels.start, 4 * len(channels))
    if on_lanes and not packed_bytes:
        reads[BYTE_VALUES] = Span(BYTE_VALUES, 0, VALUES_TABLE.nbytes)
    constants: dict[str, float] = {
        "OPTIONAL_LOOKS_UP": BYTE_VALUES in reads,
        "OPTIONAL_W_IN_BYTES": packed_bytes,
        "OPTIONAL_EXACT": True,
        "OPTIONAL_X_SIGNED": integers.x_signed,
        "OPTIONAL_HAS_X_ZERO": integers.has_x_zero,
        "OPTIONAL_HAS_W_SUMS": W_SUMS in reads,
        "OPTIONAL_HAS_W_ZERO": W_ZERO in reads,
    }
    return constants, reads


def _strides(subproblem: Subproblem, view: View) -> _Strides:
    image, *channel, depth, height, width = view.strides
    slices, rows, columns = subproblem.y_box
    image *= varying.len(subproblem.images) > 1
    pixel = width * columns.step, height * rows.step, depth * slices.step, image
    return _Strides(pixel, tuple(channel[::-1]))


def _step(own: Shape, of_y: Shape) -> str:
    if len(own) > 1:
        return "split_step"
    if own[0] <= 1:
        return "unit_step" if own[0] else "no_step"
    return "step_of_y" if own == of_y else "own_step"
