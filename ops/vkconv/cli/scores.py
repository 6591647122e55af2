"""The top classes of a classifier's result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def top_classes(result: NDArray[Any], count: int, names: list[str] | None) -> Iterator[str]:
    """A line for each item of the batch, if the result can be scores for these classes."""
    rows = np.atleast_2d(result)
    if not rows.size or rows[0].size != rows.shape[1] or rows.shape[1] < 2:
        return
    if names is not None and len(names) != rows.shape[1]:
        return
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
