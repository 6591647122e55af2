"""The pytest plugin for a run under `python -m tools.rdna3`."""

import shlex
import sys

import pytest

from tools import build_shaders, rdna3
from tools.rdna3.__main__ import DRIVERS
from tools.rdna3.layer import CARD

LAYER = rdna3.installed()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        LAYER.inexact_seed = config.workerinput["inexact_seed"]


def pytest_xdist_setupnodes(specs):
    """A worker does not inherit the shim."""
    for spec in specs:
        spec.python = shlex.join([DRIVERS, "with", CARD, sys.executable])


def pytest_configure_node(node):
    node.workerinput["inexact_seed"] = LAYER.inexact_seed


def pytest_testnodedown(node):
    LAYER.shaders_run.update(getattr(node, "workeroutput", {}).get("shaders_run", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["shaders_run"] = sorted(LAYER.shaders_run)
    elif config.getoption("--every-shader") and never_run():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--every-shader"):
        names = ", ".join(never_run())
        terminalreporter.line(f"Shaders that never ran: {names or 'none'}", red=bool(names))


def never_run():
    built = {path.stem for path in (build_shaders.SHADERS / "spv").glob("*.spv")}
    return sorted(built - LAYER.shaders_run)
