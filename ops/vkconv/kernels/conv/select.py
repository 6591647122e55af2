"""Choosing a config. A pure function of data, so each vendor's policy is tested without a GPU."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from vkconv.core.precision import PRECISIONS
from vkconv.kernels.conv import depthwise, few_channels, fft, im2col, stencil, thin, winograd
from vkconv.kernels.conv.size_class import size_class
from vkconv.kernels.gradient import choice as gradients
from vkconv.kernels.matmul import coopmat, direct, gemm, register, split_k
from vkconv.kernels.matmul.base import Config, Direct, Kernel, ranked
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import layout_name
from vkrt import UnsupportedError

KERNELS: dict[str, Kernel] = {
    "gemm": gemm,
    "register": register,
    "im2col": im2col,
    "depthwise": depthwise,
    "winograd": winograd,
    "coopmat": coopmat,
    "stencil": stencil,
    "thin": thin,
    "fft": fft,
}
ALGORITHMS = ("auto", *KERNELS)
MIXING = ("winograd", "fft")
"""The algorithms that are not direct: an output depends on more than its own window."""

_MARGIN = 0.9  # A workspace must promise to save a tenth of the time.
_SLACK = 1.25  # How much slower a config may be if that saves a second copy of the weights.


class InapplicableError(UnsupportedError):
    """The algorithm does not take this kind of problem, or this kind of device."""


def select(
    problem: Problem, target: Target, algorithm: str = "auto", loaded: Collection[str] = ()
) -> Iterator[Config]:
    """The configs to try, the best first. The later ones serve if a pipeline fails to build.

    The caller's algorithm comes before a tuned config, and that before the policy. The policy
    prefers the layouts of the weights that are `loaded` on the device already.
    """
    if algorithm != "auto" and (reason := _refusal(problem, target, algorithm)):
        raise InapplicableError(f'algorithm="{algorithm}" cannot run this: {reason}. Use "auto"')
    if algorithm in MIXING:
        problem = problem._replace(precision="half" if problem.takes_float16 else "fast")
    if tuned := _tuned(problem, target):
        for config in itertools.chain(*search_space(problem, target)):
            if str(config) == tuned and algorithm in ("auto", config.algorithm):
                yield config
    if algorithm != "auto":
        yield from _kernels(problem)[algorithm].configs(problem, target)
        return
    usual = _choice(typical := size_class(problem), target)
    if loaded and _layout(usual, problem) not in loaded:
        alike = (each for each in _near(typical, target) if _layout(each, problem) in loaded)
        usual = next(alike, usual)
    if usual.takes(problem):
        yield usual
    yield from (config for config in _by_policy(problem, target) if config != usual)


def gain_of_fft(problem: Problem, target: Target) -> float:
    """How many times faster the cost model expects precision="fast" to be, by taking the FFT."""
    if problem.precision != "full" or not fft.may_pay(problem):
        return 1.0
    typical = size_class(problem)
    usual, fast = _choice(typical, target), _choice(typical._replace(precision="fast"), target)
    return usual.cost(typical, target) / fast.cost(typical, target)


def _layout(config: Config, problem: Problem) -> str | None:
    packing = config.packing(problem)
    return layout_name(packing) if packing else None


def _tuned(problem: Problem, target: Target) -> str | None:
    """The name of the tuned config. A problem that has no record and gets a direct kernel takes the
    record of another precision with the same direct kernels.
    """
    if (records := target.records) is None:
        return None
    if own := records.get(target.info, problem):
        return own
    others = (problem._replace(precision=precision) for precision in PRECISIONS)
    alike = (each for each in others if each.takes_float16 == problem.takes_float16)
    name = next(filter(None, (records.get(target.info, each) for each in alike)), None)
    if name and _choice(size_class(problem), target).algorithm in MIXING:
        return None
    return name


def _kernels(problem: Problem) -> dict[str, Kernel]:
    return gradients.KERNELS if problem.gradient else KERNELS


def _refusal(problem: Problem, target: Target, algorithm: str) -> str | None:
    kernel = _kernels(problem).get(algorithm)
    return kernel.refusal(problem, target) if kernel else "it has no weight gradient"


@functools.lru_cache(4096)
def _choice(problem: Problem, target: Target) -> Config:
    return next(_by_policy(problem, target))


@functools.lru_cache(4096)
def _near(problem: Problem, target: Target) -> list[Config]:
    """The configs of the usual one's kernel that are nearly as fast."""
    usual = _choice(problem, target)
    most = _SLACK * usual.cost(problem, target)
    own = (each for each in _by_policy(problem, target) if each.algorithm == usual.algorithm)
    return [each for each in own if each.cost(problem, target) <= most]


def search_space(problem: Problem, target: Target) -> list[list[Config]]:
    """For each kernel that `auto` may take, its configs with and without collectives."""
    targets, switches = [target], target.switches
    if "collectives" not in switches.disabled | switches.forced:
        side = "disabled" if target.collectives else "forced"
        flipped = replace(switches, **{side: getattr(switches, side) | {"collectives"}})
        targets.append(replace(target, switches=flipped))
    others = (im2col, winograd, fft)
    plain = [kernel for kernel in _kernels(problem).values() if kernel not in others]
    space = []
    for kernel in (*plain, *_composites(problem)):
        if kernel.refusal(problem, target) is None:
            pairs = itertools.zip_longest(*(kernel.configs(problem, each) for each in targets))
            space.append(list(dict.fromkeys(config for pair in pairs for config in pair if config)))
    return space


def policy_space(problem: Problem, target: Target) -> Iterator[Config]:
    """The configs among which `auto` chooses, for this problem and for those of other sizes."""
    if problem.gradient:
        yield from gradients.configs(problem, target)
        return
    yield from _plain(problem, target)
    yield from itertools.chain(*_rivals(problem, target))


def _by_policy(problem: Problem, target: Target) -> Iterator[Config]:
    if problem.gradient:
        yield from gradients.configs(problem, target)
        return
    plain = _plain(problem, target)
    rivals = [
        config
        for configs in _rivals(problem, target)
        for config in configs[:1]
        if not (isinstance(config, winograd.Winograd) and config.is_starved(problem, target))
    ]
    for rival in ranked(rivals, problem, target)[:1]:
        if rival.cost(problem, target) < _MARGIN * plain[0].cost(problem, target):
            yield rival
    yield from plain


def _plain(problem: Problem, target: Target) -> list[Direct]:
    """The configs that need no workspace."""
    return few_channels.configs(problem, target) + direct.configs(problem, target)


def _composites(problem: Problem) -> list[Kernel]:
    """The kernels with a workspace that `auto` may take at the problem's precision."""
    if problem.gradient:
        return []
    if problem.precision == "full":
        return [split_k]
    return [fft, split_k] if fft.may_pay(problem) else [winograd, split_k]


def _rivals(problem: Problem, target: Target) -> Iterator[Sequence[Config]]:
    for kernel in _composites(problem):
        if kernel.refusal(problem, target) is None:
            yield kernel.configs(problem, target)
