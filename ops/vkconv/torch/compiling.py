"""From Dynamo's graph to programs. AOTAutograd gives the ATen graphs of both passes."""

import functools
import warnings
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from functorch.compile import min_cut_rematerialization_partition
from torch import fx, nn

from vkconv.compiler.plans import Sharing
from vkconv.compiler.stages import StageSetup
from vkconv.core import context, parsing
from vkconv.core.precision import parse_precision
from vkconv.torch import (
    decompositions,
    internals,
    recomputing,
    reporting,
    saved,
    support,
    transforms,
)
from vkconv.torch.device.uncompiled import uses_the_device
from vkconv.torch.program import AtenProgram
from vkconv.torch.registry import RANDOM
from vkconv.torch.saved import Pass
from vkconv.torch.translation import picks
from vkrt import UnsupportedError

_NAME = "the vkconv backend"
_DEFAULTS = {"device": None, "precision": "full", "memory": None, "strict": False}

_shared = weakref.WeakValueDictionary[Hashable, Sharing]()


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[object],
    options: Mapping[str, object] | None = None,
    **for_inductor: object,
) -> object:
    """`torch.compile` also passes on `mode` and `name`, which mean nothing here."""
    if uses_the_device(graph):
        return graph.forward
    compiler = _Compiler(options or {}, example_inputs)
    differentiate = internals.aot_autograd(
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        decompositions=decompositions.table(),
        keep_inference_input_mutations=True,  # Else a model could not assign to a weight's `.data`.
    )
    with decompositions.whole_ops():
        return differentiate(graph, example_inputs)


class _Compiler:
    def __init__(self, options: Mapping[str, object], inputs: Sequence[object]) -> None:
        for name in options:
            if name not in _DEFAULTS and name.replace("-", "_") not in internals.inductor_options():
                raise ValueError(f"{_NAME}: the options are {', '.join(_DEFAULTS)}; got {name!r}")
        given = _DEFAULTS | dict(options)
        self._strict = parsing.flag(_NAME, "strict", given["strict"])
        precision = parse_precision(_NAME, given["precision"])
        memory = parsing.budget(_NAME, given["memory"])
        device = context.device(given["device"])  # type: ignore[arg-type]  # It checks the type.
        reporting.note_device(device)
        sharing = _sharing(memory, inputs)
        self._inference = StageSetup(device, sharing, precision, memory)
        # Gradients would underflow in float16.
        self._training = StageSetup(device, sharing, "fast" if precision == "half" else precision)
        self._user_outputs = 0
        self._saved_in_eager: list[int] = []

    def inference(self, module: fx.GraphModule, inputs: Sequence[object]) -> Pass:
        self._report_lacking(module)
        program = AtenProgram(module, self._inference, _weights(is_trained=False))
        return self._for_aot_autograd(program, module)

    def partition(
        self, joint: fx.GraphModule, inputs: object, *, num_fwd_outputs: int, **options: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        self._user_outputs = num_fwd_outputs
        self._saved_in_eager = saved.in_eager(joint.graph, num_fwd_outputs)
        _save_random_draws(joint.graph)
        saved.widen_statistics(joint.graph)
        weights = options.get("static_lifetime_input_indices") or ()
        recomputing.rewrite(joint.graph, num_fwd_outputs, weights, self._training.device)
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
        )
        self._report_lacking(forward, backward)
        return forward, backward

    def forward(self, module: fx.GraphModule, inputs: Sequence[object]) -> Pass:
        # The backward pass overwrites no saved tensor, so autograd may retain the graph.
        if donated := internals.TracingContext.get().fw_metadata.bw_donated_idxs:
            donated.clear()
        program = AtenProgram(module, self._training, _weights(is_trained=True), self._user_outputs)
        watched = saved.noting_versions(program, self._saved_in_eager)
        return self._for_aot_autograd(transforms.refusing_second_order(watched), module)

    def backward(self, module: fx.GraphModule, inputs: Sequence[object]) -> Pass:
        """Autograd adds to gradients in place, so two of them must not be views of one."""
        program = AtenProgram(module, self._training, {}, shares_memory=False)
        batched = functools.partial(transforms.for_each_sample, program)
        return self._for_aot_autograd(saved.checking_versions(batched), module)

    def _for_aot_autograd(self, program: Pass, module: fx.GraphModule) -> Pass:
        def run(arguments: list[object]) -> list[object]:
            if not transforms.have_tangents(arguments):
                return program(arguments)
            self._report(["forward-mode differentiation"])
            return list(module(*arguments))

        internals.ask_for_one_list(run)
        return run

    def _report_lacking(self, *modules: fx.GraphModule) -> None:
        device = self._training.device
        if lacking := {op for module in modules for op in support.lacking(module.graph, device)}:
            self._report(sorted(lacking))

    def _report(self, ops: Sequence[str]) -> None:
        lacking = ", ".join(ops)
        if self._strict:
            raise UnsupportedError(f"{_NAME} is strict, and lacks {lacking}")
        reporting.compiled_for_cpu(ops)
        message = f"{_NAME} lacks these ops, so PyTorch runs them on the CPU: {lacking}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _sharing(memory: int | None, inputs: Sequence[object]) -> Sharing:
    """Dynamo traces a model again for new sizes, and its graphs must not each pack the weights.

    So all graphs share their constants and their arena. A budget, though, covers only one model.
    """
    parameters = frozenset(id(each) for each in inputs if isinstance(each, nn.Parameter))
    return _shared.setdefault(None if memory is None else (memory, parameters), Sharing())


def _save_random_draws(graph: fx.Graph) -> None:
    """A checkpoint would draw them again, from a state that only the CPU's generator has."""
    for node in graph.nodes:
        if str((node.args[0] if picks(node) else node).target) in RANDOM:
            node.meta.pop("recompute", None)


def _weights(is_trained: bool) -> dict[int, bool]:
    """The inputs that are parameters or buffers, and whether each may be taken as a constant."""
    about = internals.TracingContext.get().fw_metadata
    inputs = {at: about.input_info[at] for at in about.static_input_indices}
    return {
        at: not own.mutates_data and not (is_trained and own.requires_grad)
        for at, own in inputs.items()
    }
