"""Every private name of PyTorch that vkconv uses. They may move in any release.

A name is looked up on first use, since importing PyTorch's compiler takes seconds.
"""

# ruff: noqa: SLF001

import pkgutil
from collections.abc import Callable
from typing import Any

import torch

NAMES = {
    # Ops and dispatch.
    "OperatorBase": "torch._ops:OperatorBase",
    "OpOverload": "torch._ops:OpOverload",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "excluding": "torch._C:_ExcludeDispatchKeyGuard",
    "key_set": "torch._C:DispatchKeySet",
    "no_torch_function": "torch._C:_disabled_torch_function_impl",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map": "torch.utils._pytree:tree_map",
    "tree_map_only": "torch.utils._pytree:tree_map_only",
    "without_autocast": "torch._C:_DisableAutocast",
    "without_torch_function": "torch._C:DisableTorchFunction",
    # Tensors and storages.
    "is_fake": "torch._subclasses.fake_tensor:is_fake",
    "set_conj": "torch._C:_set_conj",
    "set_neg": "torch._C:_set_neg",
    "storage_at": "torch._C:_construct_storage_from_data_pointer",
    "tensor_without_memory": "torch._C:_acc.create_empty_tensor",
    "wrapper_tensor": "torch:Tensor._make_wrapper_subclass",
    # Adding a device.
    "DeviceGuard": "torch._C:_acc.DeviceGuard",
    "DeviceType": "torch._C._autograd:DeviceType",
    "add_backend": "torch.utils.backend_registration:_setup_privateuseone_for_python_backend",
    "add_script_builtin": "torch.jit._builtins:_register_builtin",
    "device_factories": "torch.utils._device:_device_constructors",
    "script_builtin": "torch.jit._builtins:_find_builtin",
    "work_from_future": "torch._C._distributed_c10d:_create_work_from_future",
    # Decompositions.
    "core_aten_decompositions": "torch._decomp:core_aten_decompositions",
    "decomposition_table": "torch._decomp:decomposition_table",
    "get_decompositions": "torch._decomp:get_decompositions",
    "resized_size": "torch._decomp.decompositions:upsample_compute_output_size",
    "stft_by_unfolding": "torch._refs:stft",
    "suggest_memory_format": "torch._prims_common:suggest_memory_format",
    # Autograd and its batches.
    "add_batch_dim": "torch:_add_batch_dim",
    "enter_batch": "torch._C:_vmapmode_increment_nesting",
    "is_batched": "torch._C._functorch:is_legacy_batchedtensor",
    "leave_batch": "torch._C:_vmapmode_decrement_nesting",
    "remove_batch_dim": "torch:_remove_batch_dim",
    "saved_tensor_hooks": "torch._C._autograd:_top_saved_tensors_default_hooks",
    # The compiler.
    "TracingContext": "torch._guards:TracingContext",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "inductor_options": "torch._inductor:list_options",
}

PATCHED = {
    "build_extension": "torch.utils.cpp_extension:_jit_compile",
    "call_inductor": "torch:_TorchCompileInductorWrapper.__call__",
    "default_device": "torch.utils._device:DeviceContext.__init__",
    "format_values": "torch._tensor_str:_tensor_str",
    "move_storage": "torch.storage:_to",
    "nest": "torch:_nested_tensor_from_mask",
    "read_storage": "torch:UntypedStorage._set_from_file",
    "run_backward": "torch.autograd:_engine_run_backward",
    "share_storage": "torch:UntypedStorage._share_fd_cpu_",
    "share_storage_by_name": "torch:UntypedStorage._share_filename_cpu_",
    "start_cuda": "torch.cuda:_lazy_init",
    "start_scaling": "torch.amp:GradScaler._lazy_init_scale_growth_tracker",
    "swap_storage_bytes": "torch:UntypedStorage._byteswap",
    "write_storage": "torch:UntypedStorage._write_file",
}
"""The functions that `enable` and the runner wrap."""


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = resolved(NAMES[name])
    return value


def resolved(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"vkconv needs {path}, which torch {torch.__version__} lacks") from error


def patched(name: str) -> tuple[object, str]:
    """The owner of a function in `PATCHED`, and its name there."""
    resolved(path := PATCHED[name])
    module, _, inner = path.partition(":")
    owner, _, attribute = inner.rpartition(".")
    return resolved(f"{module}:{owner}"), attribute


def schema_of(op: Any) -> torch.FunctionSchema:
    return op._schema


def is_a_backends(op: Any) -> bool:
    """Whether a device may have a kernel for it. Autograd sees only the parts of any other op."""
    name, has_kernel = op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(name) and not has_kernel(name, "CompositeImplicitAutograd")


def is_only_for_cuda(op: Any) -> bool:
    name, has_kernel = op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(name, "CUDA") and not has_kernel(name, "CPU"))


def kernel_of(op: Any, key: torch.DispatchKey, *args: object, **kwargs: object) -> Any:
    """Call the op's kernel for this key, whatever the arguments' own keys are."""
    return op._op_dk(key, *args, **kwargs)


def forget_dispatch(op: Any) -> None:
    """After a change to its `py_kernels`."""
    op._dispatch_cache.clear()


def version_of(tensor: torch.Tensor) -> int:
    return int(tensor._version)


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def ask_for_one_list(function: Callable[..., object]) -> None:
    """AOTAutograd will pass it a list of the arguments."""
    function._boxed_call = True  # type: ignore[attr-defined]


def share_sender(own: Any, work: Any) -> None:
    """`distributed.recv` will learn from `own` which process sent what `work` has received."""
    own._source_rank = work._source_rank


def forget_unscaling(scaler: Any) -> None:
    """A `GradScaler` will take the next gradients to be new ones."""
    if scaler.is_enabled():
        scaler._per_optimizer_states.clear()


def allow_seeding(device_module: Any) -> None:
    """`torch.manual_seed` will seed the device, in forked workers too, and checkpoints will restore
    the state of its generator.
    """
    device_module._is_in_bad_fork = lambda: False
    device_module._initialized = True
