"""`torch.distributed` on gloo. Each collective works on copies on the CPU. And `DataParallel`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DataParallel, DistributedDataParallel

from vkconv.torch import internals
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import is_ours, wrap
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload, TorchDispatchMode, tree_leaves, tree_map_only

_WRITING = """
    _allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_
    allgather_into_tensor_coalesced_ allreduce_ allreduce_coalesced_ alltoall_ alltoall_base_
    broadcast_ gather_ reduce_ reduce_scatter_
    reduce_scatter_tensor_coalesced_ scatter_
"""
"""Each writes to the tensors of its first argument."""
_RECEIVING = "recv_ recv_any_source_"
_OTHERS = "barrier monitored_barrier_ send"

_awaited: set[object] = set()
"""C++ does not keep the Python side of a `Work` alive."""


def register(state: State) -> list[torch.library.Library]:
    wrap(DataParallel, "forward")(_on_one_device)
    if not distributed.is_available():
        return []
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own kernels would look for a backend in C++.
        for names, kernel in ((_WRITING, _writing), (_OTHERS, _reading), (_RECEIVING, _receiving)):
            for op in (getattr(torch.ops.c10d, name).default for name in names.split()):
                library.impl(op, functools.partial(kernel, op), "PrivateUse1")
    distributed.Backend.default_device_backend_map[NAME] = "gloo"
    wrap(distributed, "init_process_group")(functools.partial(_join, state))
    wrap(DistributedDataParallel, "__init__")(_with_counts_on_the_cpu)
    return [library]


def _on_one_device(
    original: Callable[..., Any], parallel: DataParallel, /, *args: Any, **kwargs: Any
) -> Any:
    """PyTorch can scatter inputs only to CUDA."""
    if not parallel.device_ids:
        return original(parallel, *args, **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(NAME), (args, kwargs))
    return parallel.module(*args, **kwargs)


def _on_cpu(args: Sequence[Any]) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu().contiguous(), args)


def _reading(op: OpOverload, /, *args: Any) -> Any:
    return op(*_on_cpu(args))


def _writing(op: OpOverload, /, *args: Any) -> Any:
    """It waits, since DDP would not call a `wait` of ours."""
    returned = op(*(copies := _on_cpu(args)))
    has_tensors = isinstance(returned, tuple)
    distributed.Work.unbox(returned[-1] if has_tensors else returned).wait()
    _copy_back(args, copies)
    done = torch.futures.Future()
    done.set_result(tree_leaves(args[0]))
    work = internals.work_from_future(done).boxed()
    return (args[0], work) if has_tensors else work


def _receiving(op: OpOverload, /, *args: Any) -> Any:
    """It must not wait, since the other process may also receive before it sends."""
    work = distributed.Work.unbox(op(*(copies := _on_cpu(args))))

    class Receipt(distributed.Work):  # type: ignore[misc]
        def wait(self, *timeout: object) -> bool:
            if self in _awaited:
                work.wait(*timeout)
                _copy_back(args, copies)
                _awaited.remove(self)
            return True

    _awaited.add(receipt := Receipt())
    internals.share_sender(receipt, work)
    return receipt.boxed()


def _copy_back(args: Sequence[Any], copies: Sequence[Any]) -> None:
    for target, result in zip(tree_leaves(args[0]), tree_leaves(copies[0]), strict=True):
        target.detach().copy_(result)


def _join(state: State, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """gloo is the default, and knows only the CPU."""
    call = inspect.signature(original).bind(*args, **kwargs)
    call.arguments["backend"] = call.arguments.get("backend") or "gloo"
    if is_ours(call.arguments.get("device_id")):
        state.card.select(torch.device(call.arguments.pop("device_id")).index)
    original(*call.args, **call.kwargs)


def _with_counts_on_the_cpu(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    with _CountsOnTheCpu():
        original(*args, **kwargs)


class _CountsOnTheCpu(TorchDispatchMode):  # type: ignore[misc]
    """DDP counts the uses of each parameter in int32. If those counts were on the device, it would
    ask C++ for pinned memory to send them there.
    """

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_counts = op is torch.ops.aten.empty.memory_format and kwargs.get("dtype") == torch.int32
        if is_counts and is_ours(kwargs.get("device")):
            kwargs = kwargs | {"device": torch.device("cpu")}
        return op(*args, **kwargs)
