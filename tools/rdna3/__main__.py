"""Run a Python program with its dispatches executed as navi31's machine code."""

import argparse
import os
import runpy
import sys
from pathlib import Path

from tools import rdna3
from tools.rdna3 import counts
from tools.rdna3.layer import CARD, Observer, is_on_shim

DRIVERS = str(Path(__file__).parents[1] / "drivers.sh")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.rdna3", description=__doc__)
    add = parser.add_argument
    add("--inexact", action="store_true", help="make rcp, exp and the like err as the hardware may")
    add("--seed", type=int, default=0, help="of those errors")
    add("--counts", action="store_true", help="print a row of counts for each dispatch")
    add("--sample", type=int, metavar="N", help="as --counts, but run only N workgroups of each")
    add("-m", dest="is_module", action="store_true", help="the program is a module")
    add("program", help="a script")
    add("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    if options.sample is not None and options.sample < 1:
        parser.error("--sample must be at least 1")
    if not options.is_module and not Path(options.program).exists():
        parser.error(f"there is no script called {options.program}")
    return options


def main() -> None:
    options = parse(sys.argv[1:])
    if not is_on_shim():
        os.execv(
            DRIVERS, [DRIVERS, "with", CARD, sys.executable, "-m", "tools.rdna3", *sys.argv[1:]]
        )
    layer = rdna3.installed()
    if options.inexact:
        layer.inexact_seed = options.seed
    if options.counts or options.sample:
        print(counts.HEADING)
        layer.observer = Observer(lambda each: print(counts.row(each), flush=True), options.sample)
    sys.argv = [options.program, *options.arguments]
    if options.is_module:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(options.program).resolve().parent))
        runpy.run_path(options.program, run_name="__main__")
    layer.synchronize()


if __name__ == "__main__":
    main()
