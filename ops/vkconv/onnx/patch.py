"""Standing in for the onnxruntime package, in programs that import it themselves."""

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from vkconv.core.launching import put_on_the_path
from vkconv.onnx import backend, errors

_STAND_IN = str(Path(__file__).with_name("stand_in"))
"""A folder with the package's metadata, and a module of its name that applies the patch."""
_TOOLS = ("datasets", "quantization", "tools", "transformers")
_SUBMODULES = (
    "capi",
    "capi._pybind_state",
    "capi.onnxruntime_inference_collection",
    "capi.onnxruntime_pybind11_state",
    "capi.onnxruntime_validation",
)
_EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"


def patch_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives `vkconv.onnx`, in this process and its children.

    If onnxruntime is installed, its tools stay importable. A module that has imported the real
    one before keeps it.
    """
    package = sys.modules["vkconv.onnx"]
    if sys.modules.get("onnxruntime") is package:
        return
    put_on_the_path(_STAND_IN)
    installed = PathFinder.find_spec("onnxruntime", [p for p in sys.path if p != _STAND_IN])
    folders = list(installed.submodule_search_locations or ()) if installed else []
    capi = [str(Path(folder, "capi")) for folder in folders]
    native = functools.partial(_native, sys.modules.get(_EXTENSION), tuple(capi))

    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    sys.modules.update({"onnxruntime": package, "onnxruntime.backend": backend})
    vars(package).update(__path__=[*package.__path__, *folders], __getattr__=_tool)
    names = {name: getattr(package, name) for name in package.__all__} | errors.NEVER_RAISED
    for path in _SUBMODULES:
        module = importlib.util.module_from_spec(ModuleSpec(f"onnxruntime.{path}", None))
        vars(module).update(names, __path__=capi, __getattr__=native)
        parent, _, name = module.__name__.rpartition(".")
        setattr(sys.modules[parent], name, module)
        sys.modules[module.__name__] = module


def _tool(name: str) -> ModuleType:
    """Without this, `from onnxruntime import tools` would load a copy named `vkconv.onnx.tools`."""
    if name in _TOOLS and importlib.util.find_spec(f"onnxruntime.{name}"):
        return importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(f"vkconv.onnx, standing in for onnxruntime, has no attribute {name!r}")


def _native(loaded: ModuleType | None, capi: tuple[str, ...], name: str) -> object:
    """The tools call a few functions of onnxruntime's extension, such as its 4-bit quantizers."""
    if name.startswith("_") or not (extension := loaded or _load_extension(capi)):
        raise AttributeError(f"vkconv's onnxruntime.capi has no attribute {name!r}")
    return getattr(extension, name)


@functools.cache
def _load_extension(capi: tuple[str, ...]) -> ModuleType | None:
    """It gets another name, since ours has taken its own."""
    spec = PathFinder.find_spec(f"installed_{_EXTENSION}", capi)
    if spec is None or spec.loader is None:
        return None
    spec.loader.exec_module(extension := importlib.util.module_from_spec(spec))
    return extension
