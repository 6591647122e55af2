"""Convolution by the FFT. test_kernels.py has it on boundary and random cases."""

import dataclasses

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, assert_conv, normal
from tests.support.vendors import GPUS
from vkconv.kernels.conv import fft, select, spectra
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.measure import checks
from vkconv.measure.trial import ConfigPlan, Trial
from vkrt import DeviceInfo

DEVICES = {"lavapipe": DeviceInfo(architecture="lavapipe", kind="cpu"), **GPUS}


def filtering(image, taps, c=1, k=1, **fields):
    image, taps = (1, 1, *image)[-3:], (1, 1, *taps)[-3:]
    half = tuple(n // 2 for n in taps)
    fields = {"batch": 1, "precision": "fast", "before": half, "after": half} | fields
    return Problem(c=c, k=k, image=image, output=image, filter=taps, **fields)


def chosen(problem, info):
    return next(select.select(problem, Target(info)))


@pytest.mark.parametrize("info", DEVICES.values(), ids=DEVICES)
def test_only_large_filters_take_it_and_only_if_allowed(info):
    for problem in (filtering([441_000], [32_769]), filtering([1024, 1024], [101, 101])):
        assert chosen(problem, info).algorithm == "fft"
        assert chosen(problem._replace(precision="full"), info).algorithm not in select.MIXING
    assert chosen(filtering([441_000], [9]), info).algorithm != "fft"


def test_similar_lengths_share_a_tile():
    problems = [filtering([samples], [32_769]) for samples in (240_000, 330_000, 441_000)]
    target, ways = Target(DEVICES["lavapipe"]), ("auto", "fft")
    assert len({next(select.select(each, target, way)) for each in problems for way in ways}) == 1


def test_the_workspace_is_bounded():
    for problem in (
        filtering([50_000_000], [4097]),
        filtering([2048, 2048], [31, 31], 3, 8, batch=2),
        filtering([16_384], [8193], groups=512),
    ):
        info = GPUS["navi31"]
        config = fft.configs(problem, Target(info))[0]
        for work in (config.schedule(problem, info), config.packing(problem).schedule(info)):
            assert sum(work.workspaces.values()) <= 64 << 20


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (filtering([64], [9], transposed=True, stride=(1, 1, 2)), "only at stride 1"),
        (filtering([64], [9], c=4096), "2048"),
        (filtering([1 << 23], [(1 << 22) + 1]), "too much memory"),
    ],
)
def test_refusals(problem, reason):
    with pytest.raises(select.InapplicableError, match=reason):
        next(select.select(problem, Target(DeviceInfo()), "fft"))


@pytest.mark.kernels
@pytest.mark.parametrize("points", [96, 400])
def test_bands(guarded, monkeypatch, points):
    for module in (fft, spectra):
        monkeypatch.setattr(module, "MOST_POINTS", points)
    problem = filtering([150], [5], 2, 3, batch=2, groups=3, transposed=True)
    trial = Trial(guarded, problem, fused=True)
    plan = ConfigPlan(guarded, trial.problem, fft.Fft((1, 1, 32)))
    assert len(plan.program.steps) >= 20
    assert trial.check(plan)[0] < 1e-6


@pytest.mark.kernels
def test_a_nan_stays_within_its_block(guarded):
    x, w = normal(2, 2, 3000), normal(2, 1, 5)
    x[1, 0, 1500] = np.nan
    spoiled = np.isnan(vkconv.conv1d(x, w, groups=2, algorithm="fft").numpy())
    images, channels, places = np.nonzero(spoiled)
    assert spoiled[1, 0, 1496:1501].all()
    assert ({*images}, {*channels}) == ({1}, {0})
    assert np.ptp(places) < 128 * 5


@pytest.mark.kernels
@pytest.mark.slow
def test_float16_spectra_may_pass_its_range(guarded):
    x, w = np.full((1, 1, 2000), 60_000, np.float16), np.full((1, 1, 64), 2**-7, np.float16)
    assert_conv(x, w, algorithm="fft")


def test_fast_takes_it_and_explain_says_so(device):
    x, w = normal(1, 1, 30_000), vkconv.pack(normal(1, 1, 3001))
    usual, fast = (
        vkconv.compile(lambda x: vkconv.conv1d(x, w), precision=each) for each in ("full", "fast")
    )
    if device.info.kind != "cpu":
        pytest.skip("a GPU needs a larger problem for the FFT to win")
    assert 'With precision="fast", step 0 would take the FFT' in usual.explain(x)
    assert " fft " in fast.explain(x)
    assert "would take" not in fast.explain(x)
    assert_close(fast(x)[0, 0], np.correlate(x[0, 0].astype(float), w.numpy()[0, 0]), 1e-6)


@pytest.mark.kernels
@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.name)
def test_boundaries(guarded, check):
    if check.transposed:
        check = dataclasses.replace(
            check, options=check.options | {"stride": 1, "output_padding": 0}
        )
    assert check.error("fft") <= check.tolerance
