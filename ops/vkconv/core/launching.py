"""Starting a program with a package patched, in its own process and in its children."""

import importlib.metadata
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

_USAGE = """{summary}

python -m {package} SCRIPT.py [ARGUMENTS]
python -m {package} COMMAND [ARGUMENTS]
python -m {package} -m MODULE [ARGUMENTS]
"""


def launch(package: str, summary: str | None, patch: Callable[[], None]) -> None:
    """Run the program that the command line names, as Python would, after `patch`."""
    usage = _USAGE.format(package=package, summary=summary)
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            patch()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-h" | "--help"]:
            print(usage)
        case [name, *arguments] if not name.startswith("-"):
            sys.argv = [name, *arguments]
            if Path(name).is_file() or Path(name, "__main__.py").is_file():
                _run_script(name, patch)
            else:
                _run_command(package, name, patch)
        case _:
            sys.exit(usage)


def put_on_the_path(folder: str) -> None:
    """A worker of `multiprocessing` inherits `sys.path`, and any other child the environment."""
    inherited = os.environ.get("PYTHONPATH")
    folders = [folder, *inherited.split(os.pathsep)] if inherited else [folder]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))
    if folder not in sys.path:
        sys.path.insert(1, folder)  # Scripts take the first entry to be their own folder.


def _run_script(path: str, patch: Callable[[], None]) -> None:
    _start_in(Path(path).resolve().parent, patch)
    runpy.run_path(path, run_name="__main__")


def _run_command(package: str, name: str, patch: Callable[[], None]) -> None:
    """This Python's own commands come first, even if its environment is not activated."""
    scripts = sysconfig.get_path("scripts")
    if entries := importlib.metadata.entry_points(group="console_scripts", name=name):
        _start_in(Path(scripts), patch)
        sys.exit(entries[name].load()())
    path = shutil.which(name, path=scripts) or shutil.which(name)
    if path is None:
        sys.exit(f"{package}: there is no script or command {name!r}")
    with Path(path).open("rb") as file:
        is_python = b"python" in file.readline(256)
    if is_python:
        _run_script(path, patch)
    else:
        patch()
        sys.exit(subprocess.call([path, *sys.argv[1:]]))


def _start_in(folder: Path, patch: Callable[[], None]) -> None:
    """A program imports from its own folder, where `-m` has put the working directory."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
    patch()
