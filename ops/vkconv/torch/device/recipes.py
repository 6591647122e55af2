"""What one call of an op comes to, in the ops that have handlers. It is worked out on PyTorch's
meta device, once for each signature, and also gives the results' shapes, strides and types.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from vkconv.core.context import Device
from vkconv.torch import decompositions, internals, support
from vkconv.torch.device import variants
from vkconv.torch.device.cells import Geometry
from vkconv.torch.device.forms import FORMS, Lifted
from vkconv.torch.internals import OpOverload, TorchDispatchMode, tree_leaves, tree_map
from vkconv.torch.operators import HANDLERS
from vkconv.torch.registry import RANDOM
from vkconv.torch.types import is_complex

_MOST_RECIPES = 1 << 14
_AS_THEY_ARE = {type(None), int, str, torch.dtype, torch.layout, torch.memory_format}
_FOR_FRACTIONS = frozenset(["var", "var_mean", "std", "std_mean", "im2col"])
"""These take complex numbers too."""
_FOR_FLOATS = frozenset(
    """
    _softmax _log_softmax glu hardswish log_sigmoid_forward normal
    grid_sampler_2d grid_sampler_3d huber_loss mse_loss nll_loss_forward nll_loss2d_forward
    smooth_l1_loss soft_margin_loss _scaled_dot_product_flash_attention_for_cpu
    """.split()  # noqa: SIM905
)


class Recipe:
    """Its graph takes the call's tensors and lifted numbers, in their order."""

    __slots__ = ("draws", "nodes", "outputs", "placeholders", "refusal", "results", "structure")

    def __init__(self) -> None:
        self.refusal: str | None = None
        """None if the device can run it. Otherwise what it is about this call, if anything."""
        self.placeholders: list[fx.Node] = []
        self.nodes: list[fx.Node] = []
        self.outputs: list[fx.Node] = []
        self.results: list[tuple[Geometry, int]] = []
        """For each output, with its bytes."""
        self.structure: Any = None
        """What the op returns, with the number of an output in the place of each tensor."""
        self.draws = 0
        """The keys of random streams that it takes."""


class Bound(NamedTuple):
    recipe: Recipe
    operands: list[Any]
    """Tensors and lifted numbers."""


class _LackingError(Exception):
    pass


_recipes: dict[object, Recipe] = {}


def bound(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], device: Device) -> Bound:
    operands: list[torch.Tensor | Lifted] = []
    key: Any = op, _signature(args, operands), torch.get_default_dtype()
    if kwargs:
        key = *key, *kwargs, _signature(kwargs.values(), operands)
    if (recipe := _recipes.get(key)) is None:
        if len(_recipes) >= _MOST_RECIPES:
            _recipes.clear()
        recipe = _recipes[key] = _recipe(op, args, kwargs, device)
    return Bound(recipe, operands)


def _signature(values: Any, operands: list[torch.Tensor | Lifted]) -> tuple[object, ...]:
    found: list[object] = []
    for value in values:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            found.append(value)
        elif kind is list or kind is tuple:
            found.append(_signature(value, operands))
        elif isinstance(value, torch.Tensor):
            operands.append(value)
            found.append((value.shape, value.stride(), value.dtype, value.is_cpu))
        elif kind is Lifted:
            operands.append(value)
            found.append((Lifted, value.dtype, value.is_converted))
        else:  # As text, 1.0 and True differ from 1, and NaN is found again.
            found.append((kind, repr(value)))
    return tuple(found)


def _recipe(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], device: Device
) -> Recipe:
    """Any error sends the call to the CPU, which raises PyTorch's own if there is one."""
    recipe, tracer = Recipe(), _Tracer()
    try:
        if isinstance(op, OpOverload):
            _check_types(op, args, kwargs)
        args, kwargs = tree_map(tracer.stand_in, (args, kwargs))
        with internals.without_autocast(), tracer:
            returned = FORMS.get(op, op)(*args, **kwargs)
        tensors = [each for each in tree_leaves(returned) if isinstance(each, torch.Tensor)]
        recipe.outputs = [*map(tracer.node_of, tensors)]
        tracer.graph.output(recipe.outputs)
        for node in reversed(tracer.graph.find_nodes(op="call_function", target=operator.getitem)):
            if not node.users:
                tracer.graph.erase_node(node)
        for node in tracer.calls:
            if (reason := support.refusal_on_meta(node, device)) is not None:
                raise _LackingError(reason)
    except _LackingError as error:
        recipe.refusal = str(error)
    except Exception:
        recipe.refusal = "" if str(op) not in HANDLERS else "these arguments"
    if recipe.refusal is None:
        numbers = iter(range(len(tensors)))
        recipe.structure = tree_map(lambda x: x if x is None else next(numbers), returned)
        recipe.results = [*map(_dense, tensors)]
        recipe.placeholders = tracer.graph.find_nodes(op="placeholder")
        recipe.nodes = [node for node in tracer.graph.nodes if node.op == "call_function"]
        recipe.draws = sum([str(node.target) in RANDOM for node in recipe.nodes])
    return recipe


def _check_types(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """The meta device takes types and numbers that no other does.

    So the CPU tries a pointwise op on one element.
    """
    name, x = op.overloadpacket.__name__, next(filter(torch.is_tensor, args), None)
    is_refused = name in _FOR_FLOATS or (name in _FOR_FRACTIONS and not is_complex(x))
    if is_refused and x is not None and not x.is_floating_point():
        raise TypeError
    if torch.Tag.pointwise not in op.tags:
        return

    def tiny(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.ones([1] * value.dim(), dtype=value.dtype, device="cpu")
        return 1 if isinstance(value, Lifted) else value

    args, kwargs = tree_map(tiny, (args, kwargs))
    with internals.without_autocast():
        op(*args, **kwargs)


def _dense(result: torch.Tensor) -> tuple[Geometry, int]:
    """A decomposition may end in a view. The op's result has memory of its own."""
    geometry = Geometry.of(result)._replace(offset=0)
    if not geometry.is_dense():
        geometry = Geometry.of(torch.empty_like(result))
    return geometry, result.nbytes


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.calls: list[fx.Node] = []
        self._nodes: dict[int, tuple[torch.Tensor, fx.Node]] = {}
        self._viewed: set[int] = set()
        """The tensors that share their memory, and so cannot be written."""

    def stand_in(self, value: object) -> object:
        if isinstance(value, torch.device):
            return torch.device("meta")
        if isinstance(value, Lifted):
            meta = torch.empty((), dtype=value.dtype, device="meta")
        elif isinstance(value, torch.Tensor):
            meta = torch.empty_strided(
                value.shape, value.stride(), dtype=value.dtype, device="meta"
            )
        else:
            return value
        self._viewed.add(id(meta))
        self._note(meta, self.graph.placeholder(f"x{len(self._nodes)}"))
        if isinstance(value, Lifted) and value.is_converted:
            with self:
                return torch.ops.aten.fill.Tensor(
                    torch.empty((), dtype=value.dtype, device="meta"), meta
                )
        return meta

    def node_of(self, tensor: torch.Tensor) -> fx.Node:
        if id(tensor) not in self._nodes:
            raise _LackingError
        return self._nodes[id(tensor)][1]

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if str(op) in HANDLERS:
            return self._call(op, args, kwargs)
        with self:
            if (plain := variants.of_in_place(op)) is not None:
                return self._written(args[0], plain(*args, **kwargs))
            for decompose in (decompositions.table().get(op), op.decompose):
                if decompose and (result := decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        raise _LackingError

    def _call(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs = internals.tree_map_only(torch.Tensor, self.node_of, (tuple(args), kwargs))
        result = op(*args, **kwargs)
        self.calls.append(
            node := self.graph.create_node(
                "call_function", op, *inputs, name=op.__name__.partition(".")[0]
            )
        )
        if op.is_view:
            self._viewed.update(map(id, tree_leaves((args[0], result))))
        if not isinstance(result, tuple | list):
            return self._note(result, node)
        if internals.schema_of(op).arguments[-1].name == "output_mask":
            result = tuple(
                [y if wanted else None for y, wanted in zip(result, args[-1], strict=True)]
            )
        node.meta["val"] = result
        for at, each in enumerate(result):
            if each is not None:
                self._note(each, self.graph.call_function(operator.getitem, (node, at)))
        return result

    def _written(self, target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """A decomposition may work in place on what it has just made."""
        if id(target) in self._viewed:
            raise _LackingError
        self._nodes[id(target)] = target, self.node_of(value.to(target.dtype))
        return target

    def _note(self, value: Any, node: fx.Node) -> Any:
        node.meta["val"], self._nodes[id(value)] = value, (value, node)
        return value
