"""From Dynamo's graph to programs. AOTAutograd gives the ATen graphs of both passes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functorch.compile import min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._guards import TracingContext

from vkconv.compiler.compiled import Sharing
from vkconv.core import context, parsing
from vkconv.ir.contraction import parse_precision
from vkconv.torch import decompositions, support
from vkconv.torch.program import Program
from vkconv.torch.registry import RANDOM
from vkconv.torch.stage import Setup
from vkconv.torch.translation import picks
from vkrt import UnsupportedError

_NAME = "the vkconv backend"
_DEFAULTS = {"device": None, "precision": "full", "memory": None, "strict": False}


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`mode` tunes Inductor, and means nothing here."""
    compiler = _Compiler(options or {})
    differentiate = aot_autograd(
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        decompositions=decompositions.table(),
        keep_inference_input_mutations=True,  # Else a model could not assign to a weight's `.data`.
    )
    # No saved tensor is written over, so a graph can be retained.
    with decompositions.whole_resizes(), config.patch(donated_buffer=False):
        return differentiate(graph, example_inputs)


class _Compiler:
    def __init__(self, options: Mapping[str, Any]) -> None:
        if unknown := [name for name in options if name not in _DEFAULTS]:
            raise ValueError(f"{_NAME}: the options are {', '.join(_DEFAULTS)}; got {unknown[0]!r}")
        given = _DEFAULTS | dict(options)
        self._strict = parsing.flag(_NAME, "strict", given["strict"])
        precision = parse_precision(_NAME, given["precision"])
        memory = parsing.budget(_NAME, given["memory"])
        device, sharing = context.device(given["device"]), Sharing()
        self._inference = Setup(device, sharing, precision, memory)
        # Gradients would underflow in float16.
        self._training = Setup(device, sharing, "fast" if precision == "half" else precision)
        self._user_outputs = 0

    def inference(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        self._report(module)
        return Program(module, self._inference, _weights(is_trained=False))

    def partition(self, joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
        self._user_outputs = options["num_fwd_outputs"]
        _save_random_draws(joint.graph)
        passes = min_cut_rematerialization_partition(joint, *args, **options)
        self._report(*passes)
        return passes

    def forward(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return Program(module, self._training, _weights(is_trained=True), self._user_outputs)

    def backward(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Autograd adds to gradients in place, so two of them must not be views of one."""
        return Program(module, self._training, {}, shares_memory=False)

    def _report(self, *modules: fx.GraphModule) -> None:
        device = self._training.device
        lacking = {op for module in modules for op in support.lacking(module.graph, device)}
        listed = ", ".join(sorted(lacking))
        if lacking and self._strict:
            raise UnsupportedError(f"{_NAME} is strict, and lacks {listed}")
        if lacking:
            message = f"{_NAME} lacks these ops, so PyTorch runs them on the CPU: {listed}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _save_random_draws(graph: fx.Graph) -> None:
    """A checkpoint would draw them again, from a state that only the CPU's generator has."""
    for node in graph.nodes:
        if str((node.args[0] if picks(node) else node).target) in RANDOM:
            node.meta.pop("recompute", None)


def _weights(is_trained: bool) -> dict[int, bool]:
    """The inputs that are parameters or buffers, and whether each may be taken as a constant."""
    about = TracingContext.get().fw_metadata
    inputs = {at: about.input_info[at] for at in about.static_input_indices}
    return {
        at: not own.mutates_data and not (is_trained and own.requires_grad)
        for at, own in inputs.items()
    }
