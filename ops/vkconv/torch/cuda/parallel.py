"""NCCL as gloo, and `DataParallel` on one device."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn

from vkconv.torch.cuda.names import for_pytorch, replace_for_the_program
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import wrap
from vkconv.torch.internals import tree_map_only


def install() -> None:
    wrap(nn.DataParallel, "__init__")(_on_one_device)
    wrap(nn.DataParallel, "scatter")(_moved)
    wrap(nn.parallel, "data_parallel")(_called)
    if distributed.is_available():
        wrap(distributed, "init_process_group")(_on_gloo)
        wrap(distributed, "new_group")(_on_gloo)
        replace_for_the_program(distributed, "is_nccl_available", lambda original: True)


def _on_gloo(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = (call := inspect.signature(original).bind(*args, **kwargs)).arguments
    if any(name in str(given.get("backend")).lower() for name in ("nccl", "cuda")):
        given["backend"] = "gloo"
        given.pop("pg_options", None)
    if "device_id" in given:
        given["device_id"] = for_pytorch(given["device_id"])
    return original(*call.args, **call.kwargs)


def _on_one_device(
    original: Callable[..., None],
    parallel: nn.Module,
    module: nn.Module,
    device_ids: object = None,
    output_device: object = None,
    dim: int = 0,
) -> None:
    original(parallel, module, [0], dim=dim)


def _called(
    original: object,
    module: nn.Module,
    inputs: Any,
    device_ids: object = None,
    output_device: object = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return nn.DataParallel(module)(*args, **module_kwargs or {})


def _moved(original: object, parallel: object, args: Any, kwargs: Any, device_ids: object) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.to(NAME), ([args], [kwargs]))
