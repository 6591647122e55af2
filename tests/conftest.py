import collections
import dataclasses
import logging
import os
import tempfile
import zlib

import hypothesis
import pytest

import vkconv
import vkrt
from tests.support import emulation
from tests.support.faults import Faults
from tests.support.guarded import GuardedRuntime
from tests.support.hazards import HazardChecker
from tests.support.slow_driver import SlowDriver
from vkconv.cli.main import main
from vkconv.compiler import passes
from vkconv.core import context, settings
from vkconv.core.settings import Switches
from vkrt import transfers

hypothesis.settings.register_profile(
    "vkconv", database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("vkconv")

_CACHE = tempfile.TemporaryDirectory()
os.environ["VKCONV_CACHE_DIR"] = _CACHE.name
os.environ["VKCONV_DISABLE"] = "plans"  # A test must not get the plan that another has made.
os.environ.pop("VKCONV_FORCE", None)


def pytest_addoption(parser):
    parser.addoption("--expect", help="DRIVER,SUBGROUP_SIZE that the tests must be running on")
    parser.addoption(
        "--brief", action="store_true", help="leave out what adds least to `make test`"
    )
    parser.addoption(
        "--one-in", type=int, default=1, help="with --brief, run one in so many of a test's cases"
    )
    parser.addoption(
        "--machine-code", action="store_true", help="on the interpreter: both modes, every shader"
    )


def pytest_configure(config):
    if os.environ.get("AMDGPU_GPU_ID") == "navi31":  # As `python -m tools.rdna3` has it.
        config.pluginmanager.import_plugin("tests.support.machine_code")
    elif config.getoption("--machine-code"):
        raise pytest.UsageError("--machine-code needs `python -m tools.rdna3 -m pytest`")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--brief"):
        kept = _sample([item for item in items if not _adds_little(item)], config)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def _sample(items, config):
    """Each test keeps at least one case, and each driver draws its own.

    The tests of the loop cap keep all, since only one driver has that cap.
    """
    driver, cases = config.getoption("--expect"), collections.defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(f"{item.nodeid}{driver}".encode())):
        is_own_test = item.get_closest_marker("loop_cap")
        cases[item.nodeid if is_own_test else item.nodeid.partition("[")[0]].append(item)
    return {item for own in cases.values() for item in own[:: config.getoption("--one-in")]}


def _adds_little(item):
    """A front end's test with no marker does the same on every driver.

    The interpreter is slow, so it gets its own tests and a sixth of the others.
    """
    markers = {marker.name for marker in item.iter_markers()} - {"parametrize", "hypothesis"}
    is_front_end = item.nodeid.startswith(("tests/onnx/", "tests/compiler/tiling/", "tests/tools/"))
    is_sampled = item.config.getoption("--machine-code") and "/machine_code/" not in item.nodeid
    if is_sampled and zlib.crc32(item.nodeid.encode()) % 6:
        return True
    return "thorough" in markers or (is_front_end and not markers)


@pytest.fixture(scope="session", autouse=True)
def _expected_driver(request):
    if expected := request.config.getoption("--expect"):
        name, size = expected.split(",")
        info = vkconv.device().info
        found = {"mesa22": info.loop_limit, "mesa26": info.architecture == "lavapipe"}
        assert found.get(name, "SwiftShader" in info.name), info
        assert info.subgroup_size == int(size)


@pytest.fixture(autouse=True)
def _silent_validation(caplog):
    yield
    records = [*caplog.get_records("setup"), *caplog.get_records("call"), *caplog.records]
    assert not [r.getMessage() for r in records if r.name == "vkconv.validation"]


@pytest.fixture
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "vkconv")
    return caplog


@pytest.fixture
def hazards(monkeypatch):
    checker = HazardChecker(monkeypatch)
    yield checker
    assert not checker.found


@pytest.fixture
def faults(monkeypatch):
    return Faults(monkeypatch)


@pytest.fixture
def cli(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return printed

    return run


@pytest.fixture
def open_device(tmp_path, monkeypatch):
    """Opens the default device afresh, perhaps posing as another, and makes that the default."""
    index, opened = vkconv.device().info.index, []

    def open_one(*, guarded=False, staging=None, disable=(), force=(), runtime=None, **changes):
        instance = context._context.instance()
        info = dataclasses.replace(instance.devices[index], **changes)
        kind = runtime or (GuardedRuntime if guarded else vkrt.Runtime)
        opened.append(kind(instance.physical[index], info, tmp_path, staging))
        switches = Switches(settings.switches().disabled.union(disable), frozenset(force))
        device = vkconv.Device(opened[-1], switches, tmp_path)
        monkeypatch.setattr(context._context, "default", device)
        return device

    yield open_one
    for runtime in opened:
        runtime.close()


@pytest.fixture
def device(open_device, hazards):
    """A fresh default device, whose recorded commands are checked for hazards."""
    return open_device()


@pytest.fixture
def open_slow(open_device, monkeypatch):
    """Opens a default device on a `SlowDriver`, where 1 KiB is a large transfer.

    It returns the driver, the device and the hazard checker.
    """
    checkers = []

    def open_one(spare_queues=2):
        monkeypatch.setattr(transfers, "LARGE", 1024)
        monkeypatch.setattr(vkconv.DeviceInfo, "batches_in_flight", 32)
        driver = SlowDriver(monkeypatch, spare_queues)
        checkers.append(HazardChecker(monkeypatch))
        return driver, open_device(staging=True), checkers[-1]

    yield open_one
    assert not any(checker.found for checker in checkers)


@pytest.fixture
def passes_run(monkeypatch):
    """A list that gets an item whenever the passes run on a graph."""
    runs, original = [], passes.rewriting
    monkeypatch.setattr(passes, "rewriting", lambda *args: runs.append(args) or original(*args))
    return runs


@pytest.fixture
def plan_store(tmp_path, monkeypatch, open_device):
    """The folder of an empty store, which a fresh default device uses."""
    monkeypatch.setenv("VKCONV_DISABLE", "")
    monkeypatch.setenv("VKCONV_CACHE_DIR", str(tmp_path))
    open_device()
    return tmp_path / "plans"


@pytest.fixture
def guarded(open_device):
    """A fresh default device that holds each dispatch to its declared spans."""
    return open_device(guarded=True)


@pytest.fixture(scope="session")
def emulated_shaders(tmp_path_factory):
    return emulation.build(tmp_path_factory.mktemp("emulated"))


@pytest.fixture
def emulate(open_device, emulated_shaders):
    """Opens a guarded default device that chooses as a card does, and emulates what that has."""

    def open_one(card, shaders=emulated_shaders, **options):
        own = vkconv.device().info
        host = {name: getattr(own, name) for name in ("index", "memory", "max_allocation")}
        fields = vars(card) | host | options
        return open_device(runtime=emulation.runtime(shaders), staging=False, **fields)

    return open_one
