"""The handlers. Importing a module here enters its operators in the registry."""

from vkconv.onnx.operators import (  # noqa: F401
    arithmetic,
    attention,
    block_quantized,
    casts,
    constants,
    contrib,
    contrib_quantized,
    control,
    detection,
    indexing,
    layers,
    logic,
    movement,
    norms,
    pools,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    spectra,
)
from vkconv.onnx.registry import OPERATORS, REWRITES

__all__ = ["OPERATORS", "REWRITES"]
