"""The tests' own checkers, shown to catch what they are there for."""

import pytest

import vkconv
from tests.support.dispatches import to_float16
from tests.support.hazards import COMPUTE, HOST, TRANSFER
from tests.support.values import assert_conv, normal
from vkconv.kernels.matmul import subproblem
from vkconv.kernels.schedule import shader
from vkrt import binding, commands, dispatch, instance

X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3)


def test_barriers_come_only_between_dependent_dispatches(device, hazards):
    x, w = vkconv.asarray(X), vkconv.pack(W)
    vkconv.conv2d(x, w).numpy()
    hazards.barriers.clear()
    independent = [vkconv.conv2d(x, w) for _ in range(5)]
    vkconv.conv2d(independent[0], w).numpy()
    assert len(hazards.barriers) == 2  # One before the last conv, and one that ends the batch.


def test_the_hazard_checker_notices_a_missing_barrier(device, hazards, monkeypatch):
    monkeypatch.setattr(dispatch.Hazards, "needs_barrier", lambda self, accesses: False)
    vkconv.conv2d(X, W).numpy()
    assert "no barrier between them" in hazards.found.pop()
    hazards.found.clear()


@pytest.mark.parametrize("compiled", [False, True])
def test_only_a_barrier_beside_a_copy_names_the_transfer_stage(open_device, hazards, compiled):
    def layers(x):
        return vkconv.conv2d(vkconv.conv2d(vkconv.conv2d(x, w, padding=1), w), w)

    device, w = open_device(staging=True), vkconv.pack(W)
    run = vkconv.compile(layers) if compiled else layers
    run(X).numpy()
    device.runtime.queue.budget = 1e12
    hazards.barriers.clear()
    run(X).numpy()
    stages = [barrier[:2] for barrier in hazards.barriers]
    assert stages[-5:] == [
        (TRANSFER, COMPUTE),
        *[(COMPUTE, COMPUTE)] * 2,
        (COMPUTE, TRANSFER),
        (TRANSFER, COMPUTE | TRANSFER | HOST),
    ]


@pytest.mark.parametrize(
    ("before", "after", "finding"),
    [
        (COMPUTE, -1, "no barrier between them"),
        (-1, COMPUTE | HOST, "no barrier between them"),
        (-1, COMPUTE | TRANSFER, "a barrier to every stage"),
    ],
    ids=["the upload's writes", "the download's reads", "the host's reads"],
)
def test_the_hazard_checker_notices_a_missing_access(
    open_device, hazards, monkeypatch, before, after, finding
):
    whole = commands._memory_barrier
    monkeypatch.setattr(commands, "_memory_barrier", lambda a, b: whole(a & before, b & after))
    open_device(staging=True)
    vkconv.conv2d(X, W).numpy()
    assert finding in hazards.found[0]
    hazards.found.clear()


def test_the_hazard_checker_notices_a_wrong_stage(open_device, hazards, monkeypatch):
    barrier = commands.Encoder._barrier

    def from_shaders(encoder, target, before, after):
        barrier(encoder, target, COMPUTE, after)

    monkeypatch.setattr(commands.Encoder, "_barrier", from_shaders)
    open_device(staging=True)
    vkconv.conv2d(X, W).numpy()
    assert "no barrier between them" in hazards.found[0]
    hazards.found.clear()


def _shorten(monkeypatch, method):
    whole = getattr(subproblem.Subproblem, method)

    def short(*arguments):
        span = whole(*arguments)
        return span._replace(size=span.size - 4)

    monkeypatch.setattr(subproblem.Subproblem, method, short)


def test_the_guard_notices_an_undeclared_write(guarded, monkeypatch):
    _shorten(monkeypatch, "y_span")
    with pytest.raises(AssertionError, match="wrote to bytes"):
        vkconv.conv2d(X, W)


def test_the_guard_notices_an_undeclared_read(guarded, monkeypatch):
    _shorten(monkeypatch, "x_span")
    with pytest.raises(AssertionError, match="inf"):
        assert_conv(X, W)


def test_the_validation_layer_is_heard(caplog):
    try:
        validated = instance.Instance(validate=True)
    except vkconv.UnsupportedError:
        pytest.skip("the validation layer is not installed; `make test-drivers` installs it")
    device = validated.physical[0].open()
    unusable = binding.create("VkBuffer", device, binding.struct("VkBufferCreateInfo", size=4))
    binding.call("vkDestroyBuffer", device, unusable, binding.ffi.NULL)
    binding.call("vkDestroyDevice", device, binding.ffi.NULL)
    validated.close()
    assert "usage" in caplog.text
    caplog.clear()


def test_constants_must_match_the_shader_by_name(device):
    step = to_float16(2)
    with pytest.raises(KeyError, match="TO_HALF"):
        device.runtime.prepare(step._replace(constants={"TO_HALF": True}))
    with pytest.raises(KeyError, match="FORM_Y"):
        device.runtime.prepare(step._replace(shader=shader("chain"), constants={}, arguments={}))
