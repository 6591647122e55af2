"""What a child of a patched process finds first when it imports torch."""

import importlib
import importlib.util
import sys
import warnings
from pathlib import Path

sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
del sys.modules["torch"]
importlib.import_module("torch")
if importlib.util.find_spec("vkconv"):
    importlib.import_module("vkconv.torch.cuda.patch").patch_cuda(is_a_child=True)
else:
    message = f'{sys.executable} has no vkconv, so "cuda" means CUDA there'
    warnings.warn(message, RuntimeWarning, stacklevel=2)
