"""The pytest plugin for a run under `python -m tools.rdna3`."""

import shlex
import sys

import pytest
from _pytest.runner import runtestprotocol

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


def pytest_runtest_protocol(item, nextitem):
    """A test that ran no approximated instruction would do just the same in the exact mode."""
    if not item.config.getoption("--machine-code"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for mode, seed in (("inexact", 0), ("exact", None)):
        LAYER.inexact_seed, LAYER.has_approximated = seed, False
        item.add_report_section("call", "mode", mode)
        runtestprotocol(item, nextitem=nextitem)
        if not LAYER.has_approximated or item.get_closest_marker("one_mode"):
            break
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_testnodedown(node):
    LAYER.shaders_run.update(getattr(node, "workeroutput", {}).get("shaders_run", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["shaders_run"] = sorted(LAYER.shaders_run)
    elif wants_every_shader(config) and never_run():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if wants_every_shader(config):
        names = ", ".join(never_run())
        terminalreporter.line(f"Shaders that never ran: {names or 'none'}", red=bool(names))


def wants_every_shader(config):
    is_partial = config.getoption("--brief") or config.getoption("-k")
    return config.getoption("--machine-code") and not is_partial


def never_run():
    built = {path.stem for path in (build_shaders.SHADERS / "spv").glob("*.spv")}
    return sorted(built - LAYER.shaders_run)
