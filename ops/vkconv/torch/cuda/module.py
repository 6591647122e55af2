"""`torch.cuda` and its backends, which get their answers from `torch.vk`."""

import torch

from vkconv.torch.cuda.names import for_the_program, replace_for_the_program
from vkconv.torch.device.cells import NAME

_HIDDEN_FROM_PYTORCH = {"device_count": 0, "is_available": False, "is_initialized": False}
"""PyTorch's own code gets these answers, even on a machine that has CUDA."""
_CUDNN_VERSION = 90000  # Programs compare it with the first version that had some feature.


def install() -> None:
    cuda, own = torch.cuda, getattr(torch, NAME)
    for name in (name for name in dir(own) if not name.startswith("_")):
        for owner in (cuda, cuda.memory, cuda.random):
            if name in vars(owner):
                setattr(owner, name, getattr(own, name))
    for name, answer in _HIDDEN_FROM_PYTORCH.items():
        setattr(cuda, name, lambda answer=answer: answer)
        replace_for_the_program(cuda, name, lambda original, name=name: getattr(own, name)())
    cuda.current_device = lambda: for_the_program().index
    cuda.ipc_collect = cuda.set_per_process_memory_fraction = _ignored
    for name in ("mark", "range_end", "range_pop", "range_push", "range_start"):
        setattr(cuda.nvtx, name, _ignored)

    cudnn = torch.backends.cudnn.m  # The module is behind a stand-in that guards its flags.
    replace_for_the_program(cudnn, "is_available", lambda original: True)
    replace_for_the_program(cudnn, "version", lambda original: _CUDNN_VERSION)
    replace_for_the_program(torch.backends.cuda, "is_built", lambda original: True)


def _ignored(*args: object, **kwargs: object) -> None:
    pass
