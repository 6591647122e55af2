"""The private names of PyTorch that the device uses. They may move in any release."""

# ruff: noqa: SLF001

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

__all__ = ["OpOverload", "TorchDispatchMode", "tree_leaves", "tree_map", "tree_map_only"]

register_backend = _setup_privateuseone_for_python_backend
tensor_without_memory = torch._C._acc.create_empty_tensor
storage_at = torch._C._construct_storage_from_data_pointer
without_torch_function = torch._C.DisableTorchFunction
without_autocast = torch._C._DisableAutocast
excluding = torch._C._ExcludeDispatchKeyGuard
key_set = torch._C.DispatchKeySet
set_conj, set_neg = torch._C._set_conj, torch._C._set_neg


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def is_a_backends(op: OpOverload) -> bool:
    """Whether a device may have a kernel for it. Autograd sees only the parts of any other op."""
    name, has_kernel = op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(name) and not has_kernel(name, "CompositeImplicitAutograd")


def kernel_of(op: OpOverload, key: torch.DispatchKey, *args: object, **kwargs: object) -> object:
    """Call the op's kernel for this key, whatever the arguments' own keys are."""
    return op._op_dk(key, *args, **kwargs)
