"""The handlers, by family. Importing a module registers its own."""

from vkconv.torch.operators import (  # noqa: F401
    assertions,
    attention,
    casts,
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
    strided,
)
from vkconv.torch.registry import HANDLERS

__all__ = ["HANDLERS"]
