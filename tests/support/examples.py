"""Running the programs in examples/."""

import subprocess
import sys
from pathlib import Path

_FOLDER = Path(__file__).parents[2] / "examples"


def run_example(name, folder, *arguments):
    command = [sys.executable, _FOLDER / f"{name}.py", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)
