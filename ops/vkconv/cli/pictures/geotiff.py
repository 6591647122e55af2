"""The tags that place a TIFF on a map."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

GeoTags: TypeAlias = Mapping[int, Sequence[float] | str]

_SCALE, _TIE_POINTS, _MATRIX, _KEYS = 33550, 33922, 34264, 34735
NO_DATA = 42113
TYPES = {
    _SCALE: "d",
    _TIE_POINTS: "d",
    _MATRIX: "d",
    _KEYS: "H",
    34736: "d",  # The keys' numbers.
    34737: "s",  # The keys' text.
    NO_DATA: "s",
}
"""Each tag's type, in tifffile's letters."""

_PIXEL_IS_POINT = [1025, 0, 1, 2]


def scaled(tags: GeoTags, x: float, y: float) -> GeoTags:
    """The tags for a picture of the same ground, with x times the width and y times the height."""
    # A new coordinate is the old one times the factor, plus the shift.
    factors = np.array([x, y])
    counts_from_centres = _PIXEL_IS_POINT in np.reshape(tags.get(_KEYS, ()), (-1, 4)).tolist()
    shifts = (factors - 1) / 2 if counts_from_centres else np.zeros(2)
    new = dict(tags)
    if _SCALE in tags:
        new[_SCALE] = np.divide(tags[_SCALE], [x, y, 1]).tolist()
    if _TIE_POINTS in tags:
        points = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
        points[:, :2] = points[:, :2] * factors + shifts
        new[_TIE_POINTS] = points.ravel().tolist()
    if _MATRIX in tags:
        matrix = np.array(tags[_MATRIX], float).reshape(4, 4)
        matrix[:, :2] /= factors
        matrix[:, 3] -= matrix[:, :2] @ shifts
        new[_MATRIX] = matrix.ravel().tolist()
    return new
