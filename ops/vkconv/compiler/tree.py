"""Arrays nested in tuples, lists and dicts, as a hashable outline and a flat list."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vkconv.core.operands import is_array


def flatten(tree: Any, arrays: list[Any], others: list[Any] | None = None) -> Any:
    """The outline. The leaves are added to `arrays` and to `others`."""
    kind = type(tree)
    if isinstance(tree, tuple | list):
        return "sequence", kind, tuple([flatten(item, arrays, others) for item in tree])
    if isinstance(tree, dict):
        return "dict", tuple(tree), tuple([flatten(item, arrays, others) for item in tree.values()])
    if is_array(tree):
        arrays.append(tree)
        return None
    if others is not None:
        others.append(tree)
    # 1, 1.0 and True are equal, and so are 0.0 and −0.0, but a function can tell them apart.
    return "other", (kind, repr(tree) if isinstance(tree, float | np.floating) else None), tree


def rebuild(outline: Any, arrays: Iterator[Any]) -> Any:
    if outline is None:
        return next(arrays)
    role, about, content = outline
    if role == "other":
        return content
    items = [rebuild(item, arrays) for item in content]
    if role == "dict":
        return dict(zip(about, items, strict=True))
    return about._make(items) if hasattr(about, "_make") else about(items)
