"""Non-maximum suppression. Each choice depends on those before, so the host makes them."""

import numpy as np

from vkconv.core.dtypes import Array


def non_max_suppression(
    boxes: Array, scores: Array, most: int, overlap: float, least: float | None, centred: bool
) -> Array:
    """The image, class and index of up to `most` boxes of each class that score above `least`.

    A box is two corners, or with `centred` its centre and its size.
    """
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(
            f"expected (N, boxes, 4) and (N, classes, boxes), got {boxes.shape} and {scores.shape}"
        )
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if centred else (a, b)
    lows, highs, chosen = np.minimum(a, b), np.maximum(a, b), []
    for image, kind in np.ndindex(scores.shape[:2]):
        own = scores[image, kind]
        passing = np.arange(len(own)) if least is None else np.flatnonzero(own > least)
        order = passing[np.argsort(-own[passing], kind="stable")]
        # NumPy is several times as fast along rows that are contiguous.
        kept = _greedy(lows[image, order].T.copy(), highs[image, order].T.copy(), most, overlap)
        chosen += [(image, kind, box) for box in order[kept]]
    return np.array(chosen, np.int64).reshape(-1, 3)


def _greedy(lows: Array, highs: Array, most: int, overlap: float) -> list[int]:
    """The boxes that no earlier one that was kept overlaps by more. Corners are (2, boxes)."""
    areas, kept = (highs - lows).prod(0), list[int]()
    suppressed = np.zeros(len(areas), bool)
    for at in range(len(areas)):
        if len(kept) >= most:
            break
        if not suppressed[at]:
            kept.append(at)
            ends = np.minimum(highs[:, at:], highs[:, at, None])
            starts = np.maximum(lows[:, at:], lows[:, at, None])
            shared = np.maximum(ends - starts, 0).prod(0)
            suppressed[at:] |= shared / (areas[at] + areas[at:] - shared) > overlap
    return kept
