"""Standing in for CUDA, in a process and its children."""

import atexit
import os
import sys
from pathlib import Path

from vkconv.core.launching import put_on_the_path
from vkconv.torch import reporting
from vkconv.torch.cuda import arguments, module, parallel, refusals, tensor_types
from vkconv.torch.device.enabling import enable

_STAND_IN = str(Path(__file__).with_name("stand_in"))
"""A folder with a module named torch, which imports the real one and applies the patch."""

_is_patched = False


def patch_cuda(is_a_child: bool = False) -> None:
    global _is_patched
    put_on_the_path(_STAND_IN)
    if _is_patched:
        return
    _is_patched = True
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Else transformers would fetch CUDA extensions.
    enable()
    for part in (arguments, module, parallel, refusals, tensor_types):
        part.install()
    atexit.register(_print_report, is_a_child)


def _print_report(is_a_child: bool) -> None:
    """A worker that only loads data has nothing to say."""
    if (report := reporting.report()).devices or not is_a_child:
        sys.stderr.write(f"{report}\n")  # In one piece, since workers may end together.
