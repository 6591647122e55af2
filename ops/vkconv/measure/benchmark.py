"""Measuring one case of a suite with several algorithms. `vkconv bench` and perf/ share this."""

from dataclasses import dataclass

import numpy as np

from vkconv.compiler.plan import target_of
from vkconv.core.context import Device
from vkconv.core.dtypes import Type
from vkconv.core.view import View
from vkconv.functional import call, gradients
from vkconv.kernels.conv import lower, select
from vkconv.kernels.matmul.problem import Problem
from vkconv.measure import timing
from vkconv.measure.suites import Case
from vkconv.measure.trial import ConfigPlan, Trial, result_of
from vkrt import Error, UnsupportedError


@dataclass(frozen=True)
class Entrant:
    """A config whose result has been checked."""

    plan: ConfigPlan
    peak_bytes: int
    """The bytes of the output and the workspaces."""
    error: float
    timer: timing.Timer


def problem_of(
    case: Case,
    dtype: str = "float32",
    channels_last: bool = False,
    gradient: str | None = None,
    precision: str = "full",
) -> Problem:
    """`gradient` is "input" or "weight", or None for the convolution itself."""
    if dtype == "int8":
        if gradient:
            raise ValueError("a convolution of int8 has no gradient")
        return problem_of(case, "float32", channels_last)._replace(x_size=1, w_size=1)
    op = call.parse(call.Form("conv2d", 2), call.Options(**case.options, precision=precision))
    x, w = Type(case.x, np.dtype(dtype)), Type(case.w, np.dtype(dtype))
    types = {"x": x, "w": w, **op.infer({"x": x, "w": w})}
    views = {role: View.dense(each.shape, each.dtype) for role, each in types.items()}
    if gradient == "input":
        op = gradients.reversed_conv(op, case.x, case.w)
        views |= {"x": views["y"], "y": views["x"]}
    problem = lower.problem_of(op, views, dict.fromkeys("xy", lower.ImageLayout(channels_last)))
    return problem._replace(gradient=gradient == "weight")


def enter(trial: Trial, algorithm: str, device: Device | None = None) -> Entrant:
    """`device` may be the trial's own under other switches. The algorithm "fast" is "auto" at that
    precision.
    """
    device, problem = device or trial.device, trial.problem
    if algorithm == "fast":
        problem, algorithm = problem._replace(precision="fast"), "auto"
    planned = _first_that_builds(device, problem, algorithm)
    error, run = trial.check(planned)
    if not error <= trial.tolerance(planned):
        raise Error(
            f"{planned.config} gives a wrong result (error {error:.1e}), so it is not timed"
        )
    timer = timing.on_device(device, run)
    before = device.stats().bytes_in_use
    device.reset_peak()
    timer()
    workspaces = device.stats().peak_bytes - before
    return Entrant(planned, result_of(problem)[1].nbytes + workspaces, error, timer)


def _first_that_builds(device: Device, problem: Problem, algorithm: str) -> ConfigPlan:
    refusal = UnsupportedError("no config fits this device")
    for config in select.select(problem, target_of(device), algorithm):
        try:
            return ConfigPlan(device, problem, config)
        except UnsupportedError as error:
            refusal = error
    raise refusal
