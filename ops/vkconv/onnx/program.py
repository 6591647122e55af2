"""A graph as steps that run in turn: stages, which are compiled functions, and the host's."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.explain import Explanation
from vkconv.compiler.plans import Plans, Sharing
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.core.tensor import Tensor
from vkconv.core.weights import from_array
from vkconv.ir.contraction import Precision
from vkconv.onnx import errors, staging
from vkconv.onnx.lowering import Call, Lowering, leaves, read
from vkconv.onnx.model import Body, Model, Node, needed
from vkconv.onnx.operators.control import Subgraph


class Run(NamedTuple):
    """What all the steps of one call of a session go by."""

    device: Device
    precision: Precision
    memory: int | None
    options: object = None
    """It ends when their `terminate` is set."""
    explained: dict[object, str] | None = None
    """If given, each step that runs describes itself here."""
    timed: bool = False


current_run: ContextVar[Run] = ContextVar("current_run")


class Programs:
    """Those of one model. They share its weights and their memory."""

    def __init__(self, model: Model) -> None:
        self.model, self.sharing = model, Sharing()
        self.constants = {name: from_array(array, name) for name, array in model.constants.items()}
        self._by_outputs: dict[tuple[str, ...], Program] = {}

    def giving(self, outputs: tuple[str, ...]) -> "Program":
        if (program := self._by_outputs.get(outputs)) is None:
            inputs = {each.name: each.element for each in self.model.inputs}
            nodes = needed(self.model.nodes, outputs)
            made = Program(self, nodes, staging.Interface(inputs, outputs))
            program = self._by_outputs.setdefault(outputs, made)
        return program

    def call_of(self, node: Node) -> Call:
        if isinstance(body := node.attributes.get("body"), Body):
            inputs = [*body.inputs, *body.captures]
            outputs = [each.name for each in body.outputs]
            given = {name: 0 for name in inputs if name not in self.model.constants}
            interface = staging.Interface(given, outputs, outputs[: node.op == "Loop"])
            program = Program(self, body.nodes, interface)
            subgraph = Subgraph(
                body, lambda values: program(dict(zip(inputs, values, strict=True)))
            )
            node = replace(node, attributes=node.attributes | {"body": subgraph})
        return Call.of(node, self.model.opset)


class Program:
    def __init__(
        self, owner: Programs, nodes: Sequence[Node], interface: staging.Interface
    ) -> None:
        constants, self._outputs = owner.model.constants, interface.outputs
        steps = staging.steps(nodes, interface, constants)
        self._steps = [(_HostStep if step.on_host else _Stage)(owner, step) for step in steps]
        self._constants = {
            name: owner.constants[name] for name in self._outputs if name in constants
        }
        last_use = {name: at for at, step in enumerate(steps) for name in step.inputs}
        self._spent = [
            [name for name in step.inputs if last_use[name] == at and name not in self._outputs]
            for at, step in enumerate(steps)
        ]

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        values = self._after(len(self._steps), inputs)
        return [values[name] for name in self._outputs]

    def explain(self, inputs: Mapping[str, Any]) -> None:
        """A stage's plan may depend on what the steps before it give. Nothing needs the last's."""
        match self._steps:
            case [*earlier, _Stage() as last]:
                values = self._after(len(earlier), inputs)
                last.explain(current_run.get(), [values[name] for name in last.about.inputs])
            case _:
                self(inputs)

    def foresee(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The outputs' shapes, unless they depend on what the device computes."""
        run, values, stand_ins = current_run.get(), {**inputs, **self._constants}, set[str]()
        for step in self._steps:
            if not stand_ins.isdisjoint(step.about.known):
                return None
            results = step.foresee(run, [values[name] for name in step.about.inputs])
            for name, result in zip(step.about.outputs, results, strict=True):
                values[name] = result
                if isinstance(step, _Stage) and any(
                    x.storage.snapshot is None for x in leaves(result)
                ):
                    stand_ins.add(name)
        return [values[name] for name in self._outputs]

    def _after(self, count: int, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The values that are alive after so many steps."""
        run, values = current_run.get(), {**inputs, **self._constants}
        if getattr(run.options, "terminate", False):
            raise errors.Fail("Exiting due to terminate flag being set to true.")
        for step, spent in zip(self._steps[:count], self._spent, strict=False):
            given = [values[name] for name in step.about.inputs]
            values.update(zip(step.about.outputs, step(run, given), strict=True))
            for name in spent:
                del values[name]
        return values


class _Step:
    def __init__(self, owner: Programs, about: staging.Step) -> None:
        self.about = about
        self._calls = [*map(owner.call_of, about.nodes)]
        self._constants = {name: owner.constants[name] for name in about.constants}

    def evaluate(self, inputs: Sequence[Any]) -> list[Any]:
        values = self._constants | dict(zip(self.about.inputs, inputs, strict=True))
        Lowering().run(self._calls, values)
        return [values[name] for name in self.about.outputs]


class _HostStep(_Step):
    def __call__(self, run: Run, inputs: list[Any]) -> list[Any]:
        if run.explained is not None:
            ops = dict.fromkeys(node.op.removeprefix("vkconv.") for node in self.about.nodes)
            run.explained.setdefault(self, f"On the host: {', '.join(ops)}.")
        return self.evaluate(inputs)

    def foresee(self, run: Run, inputs: list[Any]) -> list[Any]:
        return self(run, inputs)


@dataclass(frozen=True)
class _Known:
    """An array that passes through a compiled function as a part of its signature."""

    key: tuple[Any, ...]
    array: NDArray[Any] = field(compare=False)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "_Known":
        return cls((array.shape, array.dtype, array.tobytes()), array.copy())


class _Stage(_Step):
    def __init__(self, owner: Programs, about: staging.Step) -> None:
        super().__init__(owner, about)
        self._is_known = [name in about.known for name in about.inputs]
        self._plans = Plans("run", owner.sharing)

    def __call__(self, run: Run, inputs: list[Any]) -> list[Any]:
        self.explain(run, inputs)
        try:
            results: list[Any] = self._plans.start(self._call(run, inputs))()
        except IndexError as error:
            raise errors.InvalidArgument(str(error)) from None
        except ArithmeticError as error:
            raise errors.Fail(str(error)) from None
        # What waits for a later step is in no plan, so it would not count toward the budget.
        return results if run.memory is None else _on_host(results)  # type: ignore[no-any-return]

    def explain(self, run: Run, inputs: list[Any]) -> None:
        if run.explained is not None and self not in run.explained:
            run.explained[self] = self._plans.explain(self._call(run, inputs), run.timed)

    def foresee(self, run: Run, inputs: list[Any]) -> list[Any]:
        """Zeros stand in for the results that are not constants."""
        return [*self._plans.foresee(self._call(run._replace(precision="full"), inputs))]

    def _call(self, run: Run, inputs: list[Any]) -> FunctionCall:
        given = [*map(_argument, inputs, self._is_known)]
        return FunctionCall(self._traced, (given,), Settings(run.device, run.precision, run.memory))

    def _traced(self, inputs: list[Any]) -> list[Any]:
        return self.evaluate([*map(_unwrapped, inputs)])


def explanation(parts: Sequence[str]) -> Explanation:
    """The steps of a run as one text. A model of one stage needs no headings."""
    stages = [part for part in parts if isinstance(part, Explanation)]
    numbers = iter(range(1, len(stages) + 1))
    headed = (
        f"Stage {next(numbers)}:\n{part}"
        if len(stages) > 1 and isinstance(part, Explanation)
        else part
        for part in parts
    )
    return Explanation.joined([*headed], stages)


def _argument(value: Any, is_known: bool) -> Any:
    if isinstance(value, list):
        return [_argument(item, is_known) for item in value]
    if value is None:
        return value
    if is_known or value.dtype not in DEVICE_TYPES:
        return _Known.of(read(value))
    return Tensor(value.storage, value.view)  # `Weights` would be a part of the signature.


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_unwrapped, value)]
    return from_array(value.array) if isinstance(value, _Known) else value


def _on_host(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_on_host, value)]
    if value is None or value.storage.host is not None:
        return value
    return Tensor.on_host(value.numpy(), device=value.device)
