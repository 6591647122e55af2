"""Reporting all that a model needs and vkconv lacks, at once."""

from collections import defaultdict
from collections.abc import Iterator

from onnx import TensorProto

from vkconv.compiler.explain import printable
from vkconv.core.precision import Precision
from vkconv.onnx import errors
from vkconv.onnx.model import Model, OnnxNode, every_node
from vkconv.onnx.operators import OPERATORS, casts


def loosest_precision(model: Model) -> Precision:
    """A model that uses float16 has chosen where it needs float32."""
    targets = [node.attributes.get("to") for node in every_node(model.nodes)]
    types = [each.element for each in model.inputs] + targets
    return "fast" if TensorProto.FLOAT16 in types else "half"


def check(model: Model) -> None:
    problems: dict[str, list[str]] = defaultdict(list)
    for each in model.inputs:
        if each.element not in casts.TYPES:
            problems[f"an input of type {each.type}"].append(each.name)
    nodes = [*every_node(model.nodes)]
    used = {name for node in nodes for name in node.reads} | {o.name for o in model.outputs}
    for node in nodes:
        for problem in _problems(node, used):
            problems[f"{node.op}{problem}"].append(node.name)
    lines = []
    for problem, (first, *others) in problems.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"  {printable(problem)}: {first!r}{more}")
    if lines:
        heading = "the model needs what vkconv does not support:"
        raise errors.NotImplemented("\n".join([heading, *lines]))


def _problems(node: OnnxNode, used: set[str]) -> Iterator[str]:
    if (operator := OPERATORS.get(node.op)) is None:
        yield ""
        return
    unknown = [n for n in node.attributes if n not in operator.parameters]
    yield from (f" with the attribute {name!r}" for name in unknown)
    if node.fault:
        yield from () if unknown else [f" that is not valid ({node.fault})"]
        return
    for name, value in node.attributes.items():
        if name in operator.choices and value not in operator.choices[name]:
            yield f" with {name}={_shown(name, value)}"
    for index, name in enumerate(node.outputs):
        if index >= operator.outputs and name in used:
            yield f" with output {index + 1} in use"


def _shown(attribute: str, value: object) -> str:
    names_a_type = attribute in ("to", "stash_type", "dtype", "output_dtype")
    if names_a_type and isinstance(value, int) and value in TensorProto.DataType.values():
        return str(TensorProto.DataType.Name(value))
    return repr(value)
