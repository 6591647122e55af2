"""Problems that differ only a little in size get the same config.

They then share pipelines and packed weights, and only the first pays for ranking the configs. That
is what makes a new image size cheap.
"""

from typing import Any

from vkconv.core import varying
from vkconv.kernels.matmul.problem import RANKED_BY, Problem

_EXACT = 32
_PATCH_ROWS = [side * side + class_token for side in (7, 14, 16, 24) for class_token in (0, 1)]
_MOST_ELEMENTS = 1 << 26  # Nearer the limits, a config can depend on the exact size.


def size_class(problem: Problem) -> Problem:
    """The problem that stands for its class."""
    if max(problem.x_count, problem.y_count) > _MOST_ELEMENTS:
        return varying.fixed(problem.bare)
    fields: dict[str, Any] = dict(zip(RANKED_BY, problem, strict=False))
    small, large = ("image", "output") if problem.transposed else ("output", "image")
    typical = tuple([_typical(size) for size in fields[small]])
    axes = zip(fields[large], fields[small], typical, problem.stride, strict=True)
    fields[large] = tuple([max(1, own + (new - old) * stride) for own, old, new, stride in axes])
    fields[small], fields["batch"] = typical, _typical(problem.batch)
    if problem.w_strides and problem.groups > 1:  # In attention the channels vary too.
        fields["c"], fields["k"] = _typical(problem.c), _typical(problem.k)
    return Problem(**varying.fixed(fields))


@varying.cached(4096)
def _typical(size: int) -> int:
    """The size that represents this one's class.

    A size that networks are designed for represents itself: a small one, 2ⁿ, 7 · 2ⁿ or a vision
    transformer's rows. Any other gets a size from the middle of its octave, which fills no tile
    evenly, as most sizes don't.
    """
    octave = _octave(size)
    is_designed = size <= _EXACT or size in (7 * octave, 8 * octave) or size in _PATCH_ROWS
    return size if is_designed else 10 * octave + 1


def stood_for(size: int) -> list[int]:
    """Sizes from all over the class that this one represents, or else itself alone."""
    octave = _octave(size)
    is_typical = size > _EXACT and size == 10 * octave + 1
    return [halves * octave // 2 for halves in range(15, 28, 2)] if is_typical else [size]


def _octave(size: int) -> int:
    """The class of a size reaches from 7 to 14 times this."""
    return 1 << max(0, (size // 7).bit_length() - 1)
