"""Running Python on a card's real driver, with a DRM shim in place of the card."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parent.parent
NAMES = (
    *("polaris10", "vega20", "vangogh", "navi21", "navi31", "phoenix", "gfx1201"),
    *("skl", "tgl", "dg2", "mtl", "bmg"),
    *("pascal", "turing", "ampere", "adreno750", "m1"),
)
"""The cards of tools/cards.sh."""

_WITH = (str(ROOT / "tools/drivers.sh"), "with")
_Result = TypeVar("_Result")


def install(cards: Iterable[str], validation: bool) -> None:
    """Install the cards' drivers ahead of time, since parallel first uses would collide."""
    for name in [*cards, "validation"] if validation else cards:
        subprocess.run([*_WITH, name, "true"], check=True)


def python(
    card: str | None, *arguments: str, validate: bool = False, settings: Mapping[str, str] = {}
) -> subprocess.CompletedProcess[str]:
    """Run Python with these arguments, and capture its output. With no card it has our driver."""
    layer = (*_WITH, "validation") if validate else ()
    command = [*layer, *((*_WITH, card) if card else ()), sys.executable, *arguments]
    # The user's switches and tuning records would change what is compiled.
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("VKCONV_")}
    with tempfile.TemporaryDirectory() as cache:
        environment = {**inherited, **settings, "VKCONV_CACHE_DIR": cache}
        return subprocess.run(command, env=environment, capture_output=True, text=True)


def interpreter() -> list[str]:
    """The command that started this Python. A child that it starts runs on the same card."""
    words = Path("/proc/self/cmdline").read_text("utf-8").split("\0")[:-1]
    return words[: len(words) - len(sys.orig_argv) + 1]


def call(
    card: str | None,
    function: Callable[[], _Result],
    validate: bool = False,
    settings: Mapping[str, str] = {},
) -> _Result:
    """Call a function, which pickle must be able to name, in a process that runs on the card."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "call.pickle")).write_bytes(pickle.dumps(function))
        # A RuntimeWarning tells of a pipeline that the driver would not build.
        arguments = ("-W", "error::RuntimeWarning", "-m", "perf.shim", str(path))
        done = python(card, *arguments, validate=validate, settings=settings)
        if done.returncode:
            raise SystemExit(f"{card}: exit code {done.returncode}\n{done.stderr[-3000:]}")
        result: _Result = pickle.loads(path.read_bytes())
    return result


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    exchange.write_bytes(pickle.dumps(pickle.loads(exchange.read_bytes())()))
