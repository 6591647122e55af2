"""Graphs for the tests of the passes. No device is opened."""

import numpy as np

from vkconv import DeviceInfo
from vkconv.compiler import passes
from vkconv.compiler.trace import Trace
from vkconv.ir.memo import Memo
from vkconv.kernels.policy import Target

GPU = DeviceInfo(architecture="rdna", float16=True, matrix_shapes=((16, 16, 16),))
"""It likes channels last, and in float16 needs them so."""


def traced(function, *shapes, dtype="float32", memo=None):
    trace = Trace(device=object(), memo=memo or Memo())
    with trace.active():
        results = function(*(trace.argument(shape, np.dtype(dtype)) for shape in shapes))
        results = results if isinstance(results, tuple) else (results,)
        trace.graph.set_results([trace.value_of(result) for result in results])
    return trace.graph


def compiled(function, *shapes, info=GPU, half=None, **options):
    """After all the passes."""
    graph = traced(function, *shapes, **options)
    passes.run(graph, passes.rewriting(Target(info), half=half) + passes.placing(Target(info)))
    return graph


def steps(graph):
    return [" + ".join(node.names) for node in graph.nodes()]


def node(graph, name):
    """The first one that stands for this op."""
    return next(each for each in graph.nodes() if name in each.names)
