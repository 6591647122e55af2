"""The handlers, by family. Importing a module registers its own."""

from vkconv.torch.operators import (  # noqa: F401
    assertions,
    attention,
    casts,
    complex_arithmetic,
    complex_movement,
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    norms,
    pools,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    searching,
    spectra,
    strided,
)
from vkconv.torch.registry import HANDLERS

__all__ = ["HANDLERS"]
