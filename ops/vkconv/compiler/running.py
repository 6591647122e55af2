"""Running a function's plans, and checking what they give."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import vkrt
from vkconv.compiler import tree
from vkconv.compiler.budget import OverBudgetError
from vkconv.compiler.calls import BoundCall, FunctionCall, bound
from vkconv.compiler.checks import Findings, Rounding, warn_of_overflow
from vkconv.compiler.flights import Started, Turns
from vkconv.compiler.plans import Planned, Plans
from vkconv.core.storage import fetch
from vkconv.core.tensor import Tensor

ForHost: TypeAlias = Callable[[Any], object]
"""From a function's results, it picks those that the host will read."""


class _Attempt(NamedTuple):
    own: BoundCall
    planned: Planned
    tensors: list[Tensor]
    results: Any

    def findings(self) -> Findings:
        recorded = self.planned.recorded
        return recorded.checks.read(recorded.of_guards(self.tensors), len(self.own.given))


def start(plans: Plans, call: FunctionCall, for_host: ForHost | None = None) -> Started[Any]:
    return Started(turns(plans, call, for_host))


def turns(plans: Plans, call: FunctionCall, for_host: ForHost | None = None) -> Turns[Any]:
    """Queue the work, with the downloads of its checks and of the results for the host. Then check.

    At "half", a call is repeated if its arguments need another plan, and if it overflows. The
    results of the attempt before go first, since no budget has room for both.
    """
    own = bound(plans.name, call, plans.magnitudes)
    attempt = _launched(plans, own, for_host)
    yield
    found = attempt.findings()
    if own.rounding:
        if found.magnitudes != own.rounding.magnitudes:
            del attempt
            own = own._replace(rounding=Rounding(found.magnitudes))
            found = (attempt := _again(plans, own, for_host)).findings()
        plans.magnitudes = found.magnitudes  # Only now, since their plan might have been refused.
        if found.overflowed:
            del attempt
            found = (attempt := _again(plans, own.probing(), for_host)).findings()
            probes = attempt.planned.probes
            warn_of_overflow(probes, attempt.tensors[len(attempt.tensors) - len(probes) :])
    for guard, extremes in found.extremes:
        guard.check(extremes)
    attempt.planned.recorded.write_back(attempt.own, attempt.tensors)
    return attempt.results


def _again(plans: Plans, own: BoundCall, for_host: ForHost | None) -> _Attempt:
    if own.call.settings.memory is not None:
        own.device.synchronize()  # A download holds a result until it has finished.
    return _launched(plans, own, for_host)


def _launched(plans: Plans, own: BoundCall, for_host: ForHost | None) -> _Attempt:
    attempt = _queued(plans, own)
    read = attempt.planned.recorded.of_guards(attempt.tensors)
    if for_host:
        tree.flatten(for_host(attempt.results), read)
    if read:
        fetch([x.storage for x in read])
    return attempt


def _queued(plans: Plans, own: BoundCall) -> _Attempt:
    try:
        return _run(plans.planned(own), own)
    except OverBudgetError:
        raise
    except vkrt.OutOfMemoryError as error:
        shortage = str(error)  # Its traceback holds the memory of the run that failed.
    return _run(plans.planned_with_less(own, shortage), own)


def _run(planned: Planned, own: BoundCall) -> _Attempt:
    recorded = planned.recorded
    recorded.check_apart(own)
    recorded.checks.before(own.given)
    computed = planned.runnable.run(own.given, planned.room(own.call.settings.memory))
    tensors = recorded.completed(computed, own.device)
    return _Attempt(own, planned, tensors, tree.rebuild(recorded.outline, iter(tensors)))
