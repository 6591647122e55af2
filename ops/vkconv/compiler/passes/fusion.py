"""The fusions, in the order in which they run. docs/compile.md lists them from here.

measure/fusion_checks.py has examples of each.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from vkconv.compiler.passes import fuse_chain, fuse_product, fuse_prologue, recompute
from vkconv.compiler.passes.fold_resamples import fold_resamples
from vkconv.compiler.passes.fuse_casts import fuse_casts
from vkconv.compiler.passes.heads import part_heads
from vkconv.compiler.passes.join_extremes import join_extremes
from vkconv.compiler.passes.join_products import join_products, split_gate
from vkconv.compiler.passes.join_results import join_results
from vkconv.compiler.passes.merge_moves import merge_moves
from vkconv.compiler.passes.recognize import recognize
from vkconv.compiler.passes.recognize_attention import recognize_attention
from vkconv.ir.graph import Graph, Node
from vkconv.kernels.policy import Target

Phase: TypeAlias = Literal["before tiling", "after tiling", "after layouts"]
Run: TypeAlias = Callable[[Graph, Target], None]


class Fusion(NamedTuple):
    phase: Phase
    run: Run
    takes: str
    gives: str


def _at_each_node(rewrite: Callable[[Graph, Node, Target], Node | None]) -> Run:
    """A rewrite takes one step around a node. It returns the node to go on with, or None."""

    def run(graph: Graph, target: Target) -> None:
        for start in graph.nodes():
            node = start if start in graph else None
            while node is not None:
                node = rewrite(graph, node, target)

    return run


def _on_any_device(rewrite: Callable[[Graph, Node], Node | None]) -> Run:
    return _at_each_node(lambda graph, node, _: rewrite(graph, node))


def _whole(rewrite: Callable[[Graph], None]) -> Run:
    return lambda graph, _: rewrite(graph)


FUSIONS = (
    Fusion(
        "before tiling",
        _whole(fold_resamples),
        "A pad before a convolution or a pool, or a nearest doubling before a convolution",
        "The second op alone. After a doubling it is a transposed convolution",
    ),
    Fusion(
        "before tiling",
        _on_any_device(recognize),
        "SiLU, hard swish, both GELUs, softmax, layer norm, RMS norm or `normalize`, written "
        "out in pieces",
        "The op itself",
    ),
    Fusion(
        "before tiling",
        _at_each_node(recognize_attention),
        "Two products around a softmax, as exporters and libraries write attention: with "
        "scales, biases, masks, casts, merged or repeated heads, and a guard for rows that are "
        "masked whole. Nothing else may read the scores",
        "`attention`",
    ),
    Fusion(
        "before tiling",
        _on_any_device(part_heads),
        "`attention` on heads that were merged with the batch, or on keys that were repeated for"
        " each head",
        "No copy of them",
    ),
    Fusion(
        "before tiling",
        _on_any_device(join_products),
        "Products of one input with constant weights, such as Q, K and V, unless one would lose"
        " its epilogue",
        "One product",
    ),
    Fusion(
        "before tiling",
        _on_any_device(split_gate),
        "A product whose halves gate each other, as in GEGLU",
        "Two products, of which the second applies the gate",
    ),
    Fusion(
        "before tiling",
        _on_any_device(recompute.recompute_for_a_prologue),
        "A cheap chain that a reduction reads, and other ops too",
        "The reduction computes it again",
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_producer),
        "An elementwise op after a chain, a convolution, a product, a reduction or a norm, also"
        " past reshapes and transposes: biases, batch norms, activations, residuals, gates, "
        "casts",
        "A step of that chain, or of the op's epilogue",
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_operand),
        "A chain that makes an operand of an epilogue, or a product of scales for its channels",
        "Steps of that epilogue",
    ),
    Fusion(
        "before tiling",
        _on_any_device(recompute.recompute),
        "A cheap chain that several chains read",
        "Each computes it again, where that moves fewer bytes",
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_prologue),
        "A chain before a reduction or a norm",
        "Its prologue. A norm also stores the chain's value, if other ops read that",
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_product.join_gate),
        "Two products of up to 4 rows, or 8 with quantized weights, in one chain, as in silu(x·G)"
        " × (x·U)",
        "One dispatch",
    ),
    Fusion(
        "after tiling",
        _at_each_node(fuse_product.join_bottleneck),
        "Two small linear layers with up to 64 values between them, as in squeeze-and-excite",
        "One dispatch, on a GPU",
    ),
    Fusion(
        "after tiling",
        _at_each_node(fuse_prologue.join_prologue),
        "A chain with a value for each channel or image before a convolution or `linear`: a "
        "gate, or a batch norm and an activation. A large group norm or instance norm gives "
        "such a chain after its moments",
        "The product's prologue, where that costs less than a pass. Its padding stays zero",
    ),
    Fusion(
        "after tiling",
        _on_any_device(join_extremes),
        "The maximum and the minimum of one value, and arithmetic on the two, as in dynamic "
        "quantization",
        "One reduction",
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_casts),
        "A cast of weights or of a bias that are no constants, as under PyTorch's autocast",
        "A rounding as the weights are packed, or in the epilogue",
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_product.split_channels),
        "A pixel shuffle after a convolution",
        "The convolution's store",
    ),
    Fusion(
        "after tiling",
        _whole(merge_moves),
        "Several moves of one value, such as a roll and a window partition",
        "At most one copy",
    ),
    Fusion(
        "after layouts",
        _whole(join_results),
        "Chains of one shape that share a value",
        "One chain with several results",
    ),
)


def fuse(graph: Graph, target: Target, phase: Phase) -> None:
    if "fusion" not in target.switches.disabled:
        for fusion in FUSIONS:
            if fusion.phase == phase:
                fusion.run(graph, target)


def table() -> str:
    """As Markdown."""
    rows = [f"| {fusion.takes} | {fusion.gives} |" for fusion in FUSIONS]
    return "\n".join(["| These ops | Become |", "|---|---|", *rows])
