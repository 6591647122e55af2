"""`torch.compile` of a model on the device. The device fuses ops by itself, so the model runs as it
is, and is not even traced if its parameters or arguments show where it is.
"""

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx, nn

from vkconv.torch import internals
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import wrap
from vkconv.torch.internals import tree_leaves

_OF_THE_BACKEND = ("device", "memory", "precision", "strict")


def register() -> None:
    wrap(torch, "compile")(_compile)
    wrap(*internals.patched("call_inductor"))(_call_inductor)


def uses_the_device(graph: fx.GraphModule) -> bool:
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    return _has_ours(tree_leaves(values))


def _has_ours(values: Iterable[Any]) -> bool:
    return any(isinstance(each, torch.Tensor) and each.device.type == NAME for each in values)


def _call_inductor(
    original: Callable[..., Any], inductor: object, graph: fx.GraphModule, *args: Any, **kwargs: Any
) -> Any:
    return graph.forward if uses_the_device(graph) else original(inductor, graph, *args, **kwargs)


def _compile(original: Callable[..., Any], model: Any = None, **settings: Any) -> Any:
    """The model may move after this, so each call decides. Other backends get their graphs."""
    if model is None:
        return functools.partial(_compile, original, **settings)
    compiled, backend = original(model, **settings), settings.get("backend")
    is_ours = getattr(backend, "__module__", "").startswith("vkconv.")
    if not (is_ours or backend in (None, "inductor", "vkconv")) or compiled is model:
        return compiled
    unused = [name for name in settings.get("options") or () if name in _OF_THE_BACKEND]
    if isinstance(compiled, nn.Module):
        compiled.forward = _choosing(model, compiled.forward, unused)
        return compiled
    return compiled if inspect.isclass(model) else _choosing(model, compiled, unused)


def _choosing(plain: Any, compiled: Callable[..., Any], unused: list[str]) -> Callable[..., Any]:
    owner = getattr(plain, "__self__", plain)

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        given = [owner, *tree_leaves((args, kwargs))]
        weights = [next(x.parameters(), None) for x in given if isinstance(x, nn.Module)]
        if not _has_ours(itertools.chain(weights, given)):
            return compiled(*args, **kwargs)
        if unused:
            warnings.warn(
                f"torch.compile ignores {', '.join(unused)} for a model on {NAME}. "
                "See vkconv.torch.enable and vkconv.torch.report",
                stacklevel=2,
            )
        return plain(*args, **kwargs)

    return call
