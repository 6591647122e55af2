"""Finding the first node whose result differs from that of onnxruntime's CPU provider."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from vkconv.onnx import files
from vkconv.onnx.options import DATA_FOLDER, SessionOptions
from vkconv.onnx.session import InferenceSession

TOLERANCE = 1e-3
"""The error allowed, as a share of the largest value. float16 gets ten times as much."""

_Output: TypeAlias = "NDArray[np.generic] | list[_Output] | None"


def first_difference(
    path: Path, feed: Mapping[str, object], results: Sequence[_Output], device: str | None
) -> str | None:
    """A sentence about it, or None if our `results` are onnxruntime's."""
    model = files.parse(path)
    names = [each.name for each in model.graph.output]
    pairs = zip(names, results, _theirs(model, path, feed), strict=True)
    differing = [(name, how) for name, *both in pairs if (how := difference(*both))]
    if not differing:
        return None
    made = {name: node for node in model.graph.node for name in node.output if name}
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, made))
    options = SessionOptions(config_entries={DATA_FOLDER: str(path.parent)})
    ours = InferenceSession(model, options, device=device).run(None, feed)
    for node, *both in zip(made.values(), ours, _theirs(model, path, feed), strict=True):
        if how := difference(*both):
            name = node.name or node.output[0]
            return (
                f"The first node that differs from onnxruntime is {node.op_type} {name!r}: {how}."
            )
    name, how = differing[0]
    return f"The output {name!r} differs from onnxruntime's: {how}. Unfused, no node does."


def difference(ours: _Output, theirs: _Output) -> str | None:
    if ours is None or theirs is None:
        return None if ours is theirs else "one of the two is empty"
    if isinstance(ours, list) or isinstance(theirs, list):
        if len(ours) != len(theirs):
            return f"it has {len(ours)} tensors, and not {len(theirs)}"
        return next(filter(None, map(difference, ours, theirs)), None)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"it is {ours.dtype} {[*ours.shape]}, and not {theirs.dtype} {[*theirs.shape]}"
    unequal = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if not unequal.any():
        return None
    if theirs.dtype.kind != "f":
        return f"{unequal.sum():,} of {unequal.size:,} values are not the same"
    largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    gap = float(abs(ours[unequal].astype(float) - theirs[unequal]).max())
    error = gap / largest if largest and not math.isnan(gap) else math.inf
    tolerance = TOLERANCE * (10 if theirs.dtype == np.float16 else 1)
    return f"its error is {error:.2g} of its largest value" if error > tolerance else None


def _theirs(model: onnx.ModelProto, path: Path, feed: Mapping[str, object]) -> list[_Output]:
    import onnxruntime

    if onnxruntime.InferenceSession is InferenceSession:
        raise ValueError("vkconv stands in for onnxruntime here, so nothing was compared")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry(DATA_FOLDER, str(path.parent))
    try:
        providers = ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        return list(session.run(None, feed))
    except Exception as error:  # Its exceptions have no common base.
        raise ValueError(
            f"onnxruntime cannot run the model, so nothing was compared: {error}"
        ) from None
