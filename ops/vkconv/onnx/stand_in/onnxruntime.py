"""What a child of a patched process finds first when it imports onnxruntime."""

import importlib
import importlib.util
import sys
import warnings
from pathlib import Path

if importlib.util.find_spec("vkconv"):
    importlib.import_module("vkconv.onnx").patch_onnxruntime()
else:
    message = f"{sys.executable} has no vkconv, so it takes its own onnxruntime"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    del sys.modules["onnxruntime"]
    importlib.import_module("onnxruntime")
