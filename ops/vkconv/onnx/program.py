"""A graph that can be run, explained or foreseen, as the steps of `compiler/stages.py`."""

import functools
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from vkconv.compiler import running, stages
from vkconv.compiler.calls import FunctionCall
from vkconv.compiler.flights import Turns, finished
from vkconv.compiler.plans import Plans
from vkconv.compiler.stages import GraphStep, StageSetup
from vkconv.core.dtypes import DEVICE_TYPES, Dtype, Shape
from vkconv.core.tensor import Tensor
from vkconv.core.weights import from_array
from vkconv.onnx import errors, loading, registry
from vkconv.onnx.model import Model, OnnxNode, OnnxValue, tensors_in
from vkconv.onnx.values import array_of

# A stored stage runs with no handler and no pass. So those are imported where they are used.
if TYPE_CHECKING:
    from vkconv.compiler.explain import Explanation
    from vkconv.onnx.lowering import NodeCall

OnnxStep: TypeAlias = GraphStep[int, str]
"""Its nodes are places in the model's list."""


class SessionRun(NamedTuple):
    """One call of a session, as its steps and those of its loops see it."""

    setup: StageSetup
    options: object = None
    """The run ends when their `terminate` is set."""
    explained: dict[OnnxStep, str] | None = None
    """If given, each step that runs describes itself here."""
    timed: bool = False


current_run: ContextVar[SessionRun] = ContextVar("current_run")


class OnnxProgram:
    def __init__(self, model: Model, read: Collection[str] = ()) -> None:
        """`read` has the outputs that the host will look at."""

        def staged() -> dict[OnnxStep, set[str]]:
            from vkconv.onnx import staging

            return staging.steps(model, read)

        steps = loading.remembered(model, staged)
        self._steps, self._outputs = list(steps), [each.name for each in model.outputs]
        self._work = {
            step: _StepWork(model.derived("step", at), step, known)
            for at, (step, known) in enumerate(steps.items())
        }
        self._constants = {n: model.constants[n] for n in self._outputs if n in model.constants}
        self._for_host = {*read}.union(*[work.for_host for work in self._work.values()])

    def __call__(self, inputs: Mapping[str, OnnxValue]) -> list[OnnxValue]:
        values = finished(self._after(self._steps, inputs, self._for_host))
        return [values[name] for name in self._outputs]

    def turns(self, inputs: Mapping[str, OnnxValue], fetch: bool) -> Turns[list[OnnxValue]]:
        """With `fetch`, each stage queues the downloads of the outputs that it makes."""
        for_host = self._for_host.union(self._outputs if fetch else ())
        values = yield from self._after(self._steps, inputs, for_host, ends_the_run=True)
        return [values[name] for name in self._outputs]

    def explain(self, inputs: Mapping[str, OnnxValue]) -> None:
        """A stage's plan may depend on what the steps before it give. Nothing needs the last's."""
        match self._steps:
            case [*earlier, last] if not last.on_host:
                values = finished(self._after(earlier, inputs, self._for_host))
                self._work[last].explain([values[name] for name in last.inputs])
            case _:
                self(inputs)

    def foresee(self, inputs: Mapping[str, OnnxValue]) -> list[OnnxValue] | None:
        """Zeros of the outputs' shapes, unless those depend on what the device computes."""
        values, stand_ins = {**inputs, **self._constants}, set[str]()
        for step, work in self._work.items():
            if not stand_ins.isdisjoint(work.known):
                return None
            outputs = work.foresee([values[name] for name in step.inputs])
            for name, output in zip(step.outputs, outputs, strict=True):
                values[name] = output
                if not step.on_host and not all(x.storage.snapshot for x in tensors_in(output)):
                    stand_ins.add(name)
        return [values[name] for name in self._outputs]

    def _after(
        self,
        steps: Sequence[OnnxStep],
        inputs: Mapping[str, OnnxValue],
        for_host: Collection[str],
        ends_the_run: bool = False,
    ) -> Turns[dict[str, OnnxValue]]:
        """The values that are alive after these steps."""
        run, values = current_run.get(), {**inputs, **self._constants}
        if getattr(run.options, "terminate", False):
            raise errors.Fail("Exiting due to terminate flag being set to true.")
        for step in steps:
            turns = self._work[step].turns([values[name] for name in step.inputs], for_host)
            is_last = ends_the_run and step is steps[-1]  # No plan follows, so nothing is spilled.
            stages.keep(step, (yield from turns), values, None if is_last else run.setup.memory)
        return values


@dataclass(frozen=True)
class _KnownArray:
    """An array that passes through a compiled function as a part of its signature."""

    shape: Shape
    dtype: Dtype
    data: bytes


class _StepWork:
    """A step's handlers, with its constants and a stage's plans."""

    def __init__(self, model: Model, step: OnnxStep, known: set[str]) -> None:
        self._model, self._step, self.known = model, step, known
        self._nodes = [model.nodes[at] for at in step.nodes]
        read = {name for node in self._nodes for name in node.reads}
        self._constants = {name: model.constants[name] for name in read & model.constants.keys()}
        is_ours = registry.USERS_OWN.isdisjoint([node.op for node in self._nodes])
        origin = functools.partial(loading.origin_of, model) if is_ours else None
        self._stage = stages.DeviceStage("run", origin=origin)
        self.for_host = set(known)
        """The inputs whose values the host reads. A loop passes most of its own on unread."""
        for call in self._calls if step.on_host else ():
            if call.is_blind:
                self.for_host -= {*call.node.reads} - {call.inputs[at] for at in call.as_arrays}

    @functools.cached_property
    def _calls(self) -> list["NodeCall"]:
        return [_call_of(self._model, node) for node in self._nodes]

    def turns(self, inputs: list[OnnxValue], for_host: Collection[str]) -> Turns[list[OnnxValue]]:
        """A stage also queues the downloads of its outputs that are named in `for_host`."""
        self.explain(inputs)
        if self._step.on_host:
            return self._evaluate(inputs)
        plans, call = self._bind(inputs, current_run.get().setup)
        places = [at for at, name in enumerate(self._step.outputs) if name in for_host]
        turns: Turns[list[OnnxValue]] = running.turns(
            plans, call, lambda y: [y[at] for at in places]
        )
        try:  # A guard's error becomes the one that onnxruntime raises.
            return (yield from turns)
        except IndexError as error:
            raise errors.InvalidArgument(str(error)) from None
        except ArithmeticError as error:
            raise errors.Fail(str(error)) from None

    def explain(self, inputs: list[OnnxValue]) -> None:
        run, step = current_run.get(), self._step
        if run.explained is None or step in run.explained:
            return
        if step.on_host:
            from vkconv.compiler.explain import printable

            ops = dict.fromkeys(node.op.removeprefix("vkconv.") for node in self._nodes)
            run.explained[step] = printable(f"On the host: {', '.join(ops)}.")
        else:
            plans, call = self._bind(inputs, run.setup)
            run.explained[step] = plans.explain(call, run.timed)

    def foresee(self, inputs: list[OnnxValue]) -> list[OnnxValue]:
        """A stage gives zeros for the outputs that are not constants."""
        if self._step.on_host:
            return self._evaluate(inputs)
        plans, call = self._bind(inputs, current_run.get().setup._replace(precision="full"))
        return list(plans.foresee(call))

    def _bind(self, inputs: list[OnnxValue], setup: StageSetup) -> tuple[Plans, FunctionCall]:
        arguments = [
            stages.map_tensors(_by_value if name in self.known else _argument, value)
            for name, value in zip(self._step.inputs, inputs, strict=True)
        ]
        return self._stage.bind(self._trace, arguments, setup)

    def _trace(self, arguments: list[OnnxValue]) -> list[OnnxValue]:
        return self._evaluate([*map(_unwrapped, arguments)])

    def _evaluate(self, inputs: list[OnnxValue]) -> list[OnnxValue]:
        from vkconv.onnx import lowering, shapes

        values = {**self._constants, **dict(zip(self._step.inputs, inputs, strict=True))}
        lowering.evaluate(self._calls, values)
        return [shapes.fixed(values[name]) for name in self._step.outputs]


def explanation(parts: Sequence[str]) -> "Explanation":
    """The steps of a run as one text. A model of one stage needs no headings."""
    from vkconv.compiler.explain import Explanation, summary
    from vkconv.compiler.roofline import Totals

    plans = [part for part in parts if isinstance(part, Explanation)]
    lines, number = [], 0
    for part in parts:
        if isinstance(part, Explanation) and len(plans) > 1:
            number += 1
            lines.append(f"Stage {number}:")
        lines.append(part)
    totals = Totals.of(plan.totals for plan in plans)
    if len(plans) > 1:
        lines.append(f"All stages, once each: {summary(totals)}.")
    return Explanation.joined(lines, plans, totals)


def _call_of(model: Model, node: OnnxNode) -> "NodeCall":
    """The handler of a loop gets its body as a program."""
    from vkconv.onnx.lowering import NodeCall
    from vkconv.onnx.operators.control import Subgraph

    if body := node.body:
        inputs = [*body.inputs, *body.captures]
        condition = [body.outputs[0].name] if node.op == "Loop" else []
        inner = model.derived(
            "body", node.outputs, inputs=[], outputs=body.outputs, nodes=body.nodes
        )
        program = OnnxProgram(inner, condition)
        subgraph = Subgraph(body, lambda values: program(dict(zip(inputs, values, strict=True))))
        node = replace(node, attributes=node.attributes | {"body": subgraph})
    return NodeCall.of(node, model.opset)


def _argument(x: Tensor) -> Tensor | _KnownArray:
    """A loop's state may start as a constant, and needs no plan of its own for that."""
    return stages.plain(x) if x.dtype in DEVICE_TYPES else _by_value(x)


def _by_value(x: Tensor) -> _KnownArray:
    return _KnownArray(x.shape, x.dtype, array_of(x).tobytes())


def _unwrapped(value: object) -> Any:
    if isinstance(value, _KnownArray):
        return from_array(np.frombuffer(value.data, value.dtype).reshape(value.shape))
    return [*map(_unwrapped, value)] if isinstance(value, list) else value
