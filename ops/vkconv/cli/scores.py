"""The top classes of a classifier's result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def holds_scores(shape: tuple[int, ...], names: list[str] | None) -> bool:
    """Whether a result of this shape can be scores for these classes."""
    batch, classes, *rest = (1, 1, *shape)[min(len(shape), 2) :]
    is_row = batch > 0 and classes > 1 and all(n == 1 for n in rest)
    return is_row and (names is None or len(names) == classes)


def top_classes(result: NDArray[Any], count: int, names: list[str] | None) -> Iterator[str]:
    """A line for each item of the batch."""
    rows = np.atleast_2d(result)
    scores = rows.reshape(len(rows), -1).astype(np.float64)
    # A logit of minus infinity rules its class out, which is fine while another is left.
    if not np.isfinite(scores.max(axis=1)).all():
        raise ValueError("the scores have NaN or are infinite, so there are no top classes")
    is_quantized = result.dtype.kind in "iu"  # Their scale is unknown, and so are the shares.
    style = ".0f" if is_quantized else ".1%"
    for row in scores:
        if not is_quantized and (row.min() < 0 or row.max() > 1):  # They are logits.
            row = np.exp(row - row.max())
            row /= row.sum()
        best = np.argsort(-row, kind="stable")[:count]
        yield "; ".join(f"{names[i] if names else f'class {i}'} {row[i]:{style}}" for i in best)
