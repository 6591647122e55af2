"""Run ONNX's own node tests, and write docs/onnx-operators.md (`make onnx-table`)."""

import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import vkconv.onnx
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.onnx.functions import is_defined
from vkconv.onnx.registry import OPERATORS

TABLE = Path(__file__).parents[1] / "docs/onnx-operators.md"
_TYPES = {helper.np_dtype_to_tensor_dtype(dtype) for dtype in DEVICE_TYPES}
_RANDOM = ("Bernoulli", "RandomUniformLike")
_RANDOM_CASES = re.compile(r"test_training_dropout(_default)?(_mask)?")
_INEXACT = ("test_attention_4d_causal_fp16", "test_dft_inverse")
INEXACT = "Not refused: within the tolerance of float64's values, but not of the stored ones"


@functools.cache
def cases() -> list[Any]:
    """The default domain's cases whose inputs and outputs are tensors of the device's types."""
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    found = []
    for case in every:
        assert case.model is not None
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        is_foreign = not types <= _TYPES or any(node.domain for node in graph.node)
        is_random = any(node.op_type in _RANDOM for node in graph.node)
        if not (is_foreign or is_random or _RANDOM_CASES.fullmatch(case.name)):
            found.append(case)
    return sorted(found, key=lambda case: case.name)


def verdict(case: Any) -> str | None:
    """Why a case does not pass, or None if it does. A wrong value raises AssertionError."""
    ((given, expected),) = case.data_sets
    inputs = [*map(_array, given)]
    try:
        results = vkconv.onnx.backend.run_model(case.model, inputs)
    except vkconv.UnsupportedError as error:
        reasons = str(error).splitlines()[1:] or [re.sub(r" node '.*?':", ":", str(error))]
        return "; ".join(reason.split(": '")[0].strip() for reason in reasons)
    if inexact := case.name.startswith(_INEXACT):
        names = [each.name for each in case.model.graph.input]
        doubles = {
            name: x.astype(np.float64) if x.dtype.kind == "f" else x
            for name, x in zip(names, inputs, strict=True)
        }
        unexpanded = next(
            each for each in cases() if each.name == case.name.removesuffix("_expanded")
        )
        exact: Any = ReferenceEvaluator(unexpanded.model).run(None, doubles)
        expected = [y.astype(_array(own).dtype) for y, own in zip(exact, expected, strict=True)]
    for result, wanted in zip(results, map(_array, expected), strict=True):
        np.testing.assert_allclose(result, wanted, case.rtol, case.atol, strict=True)
    return INEXACT if inexact else None


def _array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def listed_version() -> str:
    """The version of onnx that the page was written with. Each release has its own cases."""
    (version,) = re.findall(r"^onnx (\S+) has", TABLE.read_text("utf-8"), re.MULTILINE)
    return str(version)


def table(refusals: Mapping[str, str | None]) -> str:
    by_reason = defaultdict(list)
    for name, reason in refusals.items():
        by_reason[reason].append(f"`{name.removeprefix('test_')}`")
    passed = len(by_reason.pop(None))
    named = {name: operator for name, operator in OPERATORS.items() if "vkconv." not in name}
    contributed = [name.rpartition(".")[2] for name in named if "." in name]
    on_host = [name for name, operator in named.items() if operator.on_host]
    own = [name for name in named if "." not in name and name not in on_host]
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lines = [
        "# ONNX operators",
        "",
        "`make onnx-table` writes this page.",
        "",
        f"**In a stage on the device:** {', '.join(sorted(own))}.",
        "",
        f"**Through ONNX's function bodies:** {', '.join(sorted(filter(is_defined, defined)))}.",
        "",
        f"**On the host, between stages:** {', '.join(sorted(on_host))}.",
        "",
        f"**Of `com.microsoft`:** {', '.join(sorted(contributed))}.",
        "",
        "## ONNX's node tests",
        "",
        f"onnx {onnx.__version__} has {len(refusals):,} cases in the default domain whose inputs",
        "and outputs are tensors of vkconv's seven types, without the random ones.",
        f"{passed:,} pass at their own tolerances. These do not:",
        "",
        "| Refused | Cases |",
        "|---|---|",
        *(
            f"| {reason} | {', '.join(by_reason[reason])} |"
            for reason in sorted(map(str, by_reason))
        ),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table({case.name: verdict(case) for case in cases()}), "utf-8")
