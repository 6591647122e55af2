"""Run a program that was written for onnxruntime, unchanged, on vkconv.

python -m vkconv.onnx SCRIPT.py [ARGUMENTS]
python -m vkconv.onnx COMMAND [ARGUMENTS]
python -m vkconv.onnx -m MODULE [ARGUMENTS]
"""

import importlib.metadata
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from vkconv.onnx import patch_onnxruntime


def main() -> None:
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            patch_onnxruntime()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-h" | "--help"]:
            print(__doc__)
        case [name, *arguments] if not name.startswith("-"):
            sys.argv = [name, *arguments]
            if Path(name).is_file() or Path(name, "__main__.py").is_file():
                _run_script(name)
            else:
                _run_command(name)
        case _:
            sys.exit(__doc__)


def _run_script(path: str) -> None:
    _start_in(Path(path).resolve().parent)
    runpy.run_path(path, run_name="__main__")


def _run_command(name: str) -> None:
    """This Python's own commands come first, even if its environment is not activated."""
    scripts = sysconfig.get_path("scripts")
    if entries := importlib.metadata.entry_points(group="console_scripts", name=name):
        _start_in(Path(scripts))
        sys.exit(entries[name].load()())
    path = shutil.which(name, path=scripts) or shutil.which(name)
    if path is None:
        sys.exit(f"vkconv.onnx: there is no script or command {name!r}")
    with Path(path).open("rb") as file:
        is_python = b"python" in file.readline(256)
    if is_python:
        _run_script(path)
    else:
        patch_onnxruntime()
        sys.exit(subprocess.call([path, *sys.argv[1:]]))


def _start_in(folder: Path) -> None:
    """A program imports from its own folder, where `-m` has put the working directory."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
    patch_onnxruntime()


if __name__ == "__main__":
    main()
