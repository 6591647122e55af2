"""Clear errors for what needs CUDA itself."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

import torch

from vkconv.torch import internals
from vkconv.torch.device.patching import wrap


def install() -> None:
    _refuse(*internals.patched("start_cuda"), what="this call")
    _refuse(torch.cuda.CUDAGraph, "__new__", "a CUDA graph")
    _refuse(torch.cuda, "graph_pool_handle", "a CUDA graph")
    _refuse(torch.cuda, "make_graphed_callables", "a CUDA graph")
    sys.meta_path.insert(0, _PatchingFinder())
    for name in _ON_IMPORT.keys() & sys.modules.keys():
        _ON_IMPORT[name](sys.modules[name])


def _fail(what: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(
        f'{what} needs CUDA itself, and under vkconv.torch "cuda" is a Vulkan device. '
        "If the program has a switch for plain PyTorch, use that"
    )


def _refuse(owner: object, name: str, what: str) -> None:
    wrap(owner, name)(functools.partial(_fail, what))


def _refuse_building(cpp_extension: ModuleType) -> None:
    """An extension in plain C++ is built as ever."""

    @wrap(*internals.patched("build_extension"))
    def build(original: Callable[..., Any], name: str, sources: Any, *args: Any, **kw: Any) -> Any:
        paths = [sources] if isinstance(sources, str) else sources
        if any(str(path).endswith(".cu") for path in paths):
            _fail(f"the CUDA extension {name!r}")
        return original(name, sources, *args, **kw)


_ON_IMPORT: dict[str, Callable[[Any], None]] = {
    "torch.utils.cpp_extension": _refuse_building,
    "triton.runtime.autotuner": lambda own: _refuse(own.Autotuner, "run", "a Triton kernel"),
    "triton.runtime.jit": lambda own: _refuse(own.JITFunction, "run", "a Triton kernel"),
}
"""These modules take long to import, so each is patched only if the program imports it."""


class _PatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in _ON_IMPORT or not (spec := PathFinder.find_spec(name, path)):
            return None

        @wrap(spec.loader, "exec_module")
        def execute(original: Callable[[ModuleType], None], module: ModuleType) -> None:
            original(module)
            _ON_IMPORT[name](module)

        return spec
