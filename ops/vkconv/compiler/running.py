"""Running a function's plans, and checking what they give."""

import functools
from collections.abc import Callable
from typing import Any

import vkrt
from vkconv.compiler import tree
from vkconv.compiler.calls import BoundCall, FunctionCall, bound
from vkconv.compiler.checks import warn_of_overflow
from vkconv.compiler.fitting import OverBudgetError
from vkconv.compiler.plans import Planned, Plans
from vkconv.core.tensor import Tensor


def start(plans: Plans, call: FunctionCall) -> Callable[[], Any]:
    """Give the work to the device. Returns a function that checks it and gives the results.

    If float16 has overflowed, that repeats the call in float32.
    """
    own = bound(plans.name, call)
    return functools.partial(_finished, plans, own, *_launched(plans, own))


def _launched(plans: Plans, own: BoundCall) -> tuple[Planned, list[Tensor]]:
    try:
        return _run(plans.planned(own), own)
    except OverBudgetError:
        raise
    except vkrt.OutOfMemoryError as error:
        shortage = str(error)  # Its traceback holds the memory of the run that failed.
    return _run(plans.planned_with_less(own, shortage), own)


def _run(planned: Planned, own: BoundCall) -> tuple[Planned, list[Tensor]]:
    planned.recorded.check_apart(own)
    planned.recorded.checks.before(own.given)
    computed = planned.runnable.run(own.given, planned.room(own.call.settings.memory))
    return planned, planned.recorded.completed(computed, own.device)


def _finished(plans: Plans, own: BoundCall, planned: Planned, tensors: list[Tensor]) -> Any:
    recorded = planned.recorded
    if own.rounding and recorded.checks.overflowed(recorded.of_guards(tensors)):
        planned, tensors = _launched(plans, own.probing())
        recorded = planned.recorded
        warn_of_overflow(planned.probes, tensors[len(tensors) - len(planned.probes) :])
    recorded.checks.after(recorded.of_guards(tensors))
    recorded.write_back(own, tensors)
    return tree.rebuild(recorded.outline, iter(tensors))
