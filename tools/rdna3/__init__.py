"""An interpreter of the machine code that RADV compiles for navi31. See docs/machine-code.md."""

import contextlib
import functools
from collections.abc import Iterator

from tools.rdna3.counts import Counts
from tools.rdna3.errors import ExecutionError, RaceError, StrayAccessError, UnknownInstructionError
from tools.rdna3.layer import InterpreterLayer, Observer, is_on_shim

__all__ = [
    "Counts",
    "ExecutionError",
    "RaceError",
    "StrayAccessError",
    "UnknownInstructionError",
    "counting",
    "inexact",
    "installed",
]


@functools.cache
def installed() -> InterpreterLayer:
    """The process's layer. The first call installs it, and must come before any device opens."""
    if not is_on_shim():
        raise RuntimeError("this needs navi31's shim. Start it with `python -m tools.rdna3`")
    layer = InterpreterLayer()
    layer.install()
    return layer


@contextlib.contextmanager
def counting(sample: int | None = None) -> Iterator[list[Counts]]:
    """Gives a list, which has the counts of each dispatch of the block once the block has ended.

    With `sample`, only that many workgroups of each dispatch run, so the results are incomplete.
    """
    found: list[Counts] = []
    with _setting("observer", Observer(found.append, sample)):
        yield found


def inexact(seed: int | None = 0) -> contextlib.AbstractContextManager[None]:
    """In this block `rcp`, `rsq`, `sqrt`, `exp`, `log`, `sin` and `cos` err as the hardware may.

    With a seed of None they are correctly rounded.
    """
    return _setting("inexact_seed", seed)


@contextlib.contextmanager
def _setting(name: str, value: object) -> Iterator[None]:
    """A setting of the layer, for exactly the work that is recorded within the block."""
    layer = installed()
    layer.synchronize()
    before = getattr(layer, name)
    setattr(layer, name, value)
    try:
        yield
        layer.synchronize()
    finally:
        setattr(layer, name, before)
