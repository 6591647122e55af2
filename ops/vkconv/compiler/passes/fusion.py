"""The fusions, in the order in which they run. docs/compile.md lists them from here.

Each stands beside examples, which `vkconv check` holds to float64 and `vkconv bench` times.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from vkconv.compiler.passes import fuse_chain, fuse_product, fuse_prologue, recompute
from vkconv.compiler.passes.fold_resamples import fold_resamples
from vkconv.compiler.passes.fuse_casts import fuse_casts
from vkconv.compiler.passes.heads import part_heads
from vkconv.compiler.passes.join_products import join_products, split_gate
from vkconv.compiler.passes.join_results import join_results
from vkconv.compiler.passes.merge_moves import merge_moves
from vkconv.compiler.passes.recognize import recognize
from vkconv.compiler.passes.recognize_attention import recognize_attention
from vkconv.core.dtypes import Shape
from vkconv.ir.graph import Graph, Node
from vkconv.kernels.policy import Target

Phase: TypeAlias = Literal["before tiling", "after tiling", "after layouts"]
Run: TypeAlias = Callable[[Graph, Target], None]


class Pattern(NamedTuple):
    name: str
    definition: Callable[..., Any]
    """The unfused computation. It takes a module of ops, the arguments and the constants."""
    arguments: tuple[Shape, ...]
    constants: tuple[Shape, ...] = ()
    """The shapes of a typical use."""
    dispatches: int = 1
    """How many are left of it."""
    needs_gpu: bool = False
    """Whether a CPU driver does better without the fusion."""


class Fusion(NamedTuple):
    phase: Phase
    run: Run
    takes: str
    gives: str
    patterns: list[Pattern]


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


def _layer_norm(ops: Any, x: Any) -> Any:
    d = x - x.mean(-1, keepdims=True)
    return d / ((d * d).mean(-1, keepdims=True) + 1e-5) ** 0.5


def _grouped_attention(ops: Any, q: Any, k: Any) -> Any:
    repeated = ops.broadcast_to(k, (64, 2, 4, 9, 64)).reshape(q.shape)
    return ops.attention(q, repeated, repeated)


def _shifted_windows(ops: Any, x: Any) -> Any:
    rolled = ops.roll(x, (-4, -4), (1, 2))
    return rolled.reshape(1, 8, 8, 8, 8, 32).transpose(0, 1, 3, 2, 4, 5).reshape(64, 64, 32)


_IMAGE, _IMAGES, _GATES = (1, 32, 56, 56), (2, 32, 28, 28), (2, 32, 1, 1)
_FILTERS, _CHANNELS = (32, 32, 1, 1), (32,)
_ROWS, _ROW, _MATRIX = (512, 1024), (1024,), (1024, 1024)
_BORDER = (0, 0), (0, 0), (1, 1), (1, 1)
_HEADS = (64, 8, 9, 64)  # Windows of 3×3.

FUSIONS = (
    Fusion(
        "before tiling",
        _whole(fold_resamples),
        "A pad before a convolution or a pool, or a nearest doubling before a convolution",
        "The second op alone. After a doubling it is a transposed convolution",
        [
            Pattern(
                "conv(pad)",
                lambda ops, x, w: ops.conv2d(ops.pad(x, _BORDER), w),
                (_IMAGE,),
                (_FILTERS,),
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(recognize),
        "SiLU, hard swish, both GELUs, softmax, layer norm, RMS norm or `normalize`, written "
        "out in pieces",
        "The op itself",
        [
            Pattern("SiLU in pieces", lambda ops, x: x * ops.sigmoid(x), (_ROWS,)),
            Pattern("layer norm in pieces", _layer_norm, (_ROWS,)),
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(recognize_attention),
        "Two products around a softmax, as exporters and libraries write attention: with "
        "scales, biases, masks, casts, merged or repeated heads, and a guard for rows that are "
        "masked whole. Nothing else may read the scores",
        "`attention`",
        [
            Pattern(
                "attention in pieces",
                lambda ops, q, k, v: ops.softmax(q @ k.mT / 8) @ v,
                (_HEADS,) * 3,
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(part_heads),
        "`attention` on heads that were merged with the batch, or on keys that were repeated for"
        " each head",
        "No copy of them",
        [
            Pattern(
                "attention on repeated keys",
                _grouped_attention,
                (_HEADS, (64, 2, 1, 9, 64)),
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(join_products),
        "Products of one input with constant weights, such as Q, K and V, unless one would lose"
        " its epilogue",
        "One product",
        [
            Pattern(
                "Q, K and V of one x, then attention",
                lambda ops, x, *w: ops.attention(*(x @ each for each in w), scale=1 / 512),
                (_HEADS,),
                ((64, 64),) * 3,
                dispatches=2,
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(split_gate),
        "A product whose halves gate each other, as in GEGLU",
        "Two products, of which the second applies the gate",
        [
            Pattern(
                "GEGLU on the halves of one product",
                lambda ops, x, w: (y := x @ w)[..., :256] * ops.gelu(y[..., 256:]),
                (_HEADS,),
                ((64, 512),),
                dispatches=2,
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(recompute.recompute_for_a_prologue),
        "A cheap chain that a reduction reads, and other ops too",
        "The reduction computes it again",
        [
            Pattern(
                "a cheap chain again in a reduction",
                lambda ops, x, b: (d := ops.relu(x - b)) / (d.sum(-1, keepdims=True) + 1),
                (_ROWS,),
                (_ROW,),
                dispatches=2,
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_producer),
        "An elementwise op after a chain, a convolution, a product, a reduction or a norm, also"
        " past reshapes and transposes: biases, batch norms, activations, residuals, gates, "
        "casts",
        "A step of that chain, or of the op's epilogue",
        [
            Pattern(
                "elementwise chain",
                lambda ops, x, y, b: ops.tanh(x * 0.5 + b) * ops.relu(y - x) / 3,
                (_ROWS, _ROWS),
                (_ROW,),
            ),
            Pattern(
                "tanh(reshape(conv))",
                lambda ops, x, w: ops.tanh(ops.conv2d(x, w).reshape(1, 32, -1)),
                (_IMAGE,),
                (_FILTERS,),
            ),
            Pattern(
                "relu(batch_norm(conv) + r)",
                lambda ops, x, r, w, m, v: ops.relu(
                    ops.batch_norm(ops.conv2d(x, w), m, v * v + 1, v, m) + r
                ),
                (_IMAGE, _IMAGE),
                (_FILTERS, _CHANNELS, _CHANNELS),
            ),
            Pattern(
                "silu(conv + bias) + r",
                lambda ops, x, r, w, b: ops.silu(ops.conv2d(x, w, b)) + r,
                (_IMAGE, _IMAGE),
                (_FILTERS, _CHANNELS),
            ),
            Pattern(
                "tanh(conv + t) × gate + r + s",
                lambda ops, x, t, gate, r, s, w: ops.tanh(ops.conv2d(x, w) + t) * gate + r + s,
                (_IMAGES, _GATES, (2, 1, 28, 28), _IMAGES, _IMAGES),
                (_FILTERS,),
            ),
            Pattern(
                "rms_norm × weight + bias",
                lambda ops, x, w, b: ops.rms_norm(x) * w + b,
                (_ROWS,),
                (_ROW, _ROW),
            ),
            Pattern(
                "rms_norm × weight + term",
                lambda ops, x, t, w: ops.rms_norm(x) * w + t,
                (_ROWS, _ROWS),
                (_ROW,),
            ),
            Pattern(
                "silu(group_norm)",
                lambda ops, x, w, b: ops.silu(ops.group_norm(x, 8, w, b)),
                ((16, 32, 28, 28),),
                (_CHANNELS, _CHANNELS),
            ),
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_operand),
        "A chain that makes an operand of an epilogue",
        "Steps of that epilogue",
        [
            Pattern(
                "conv × SiLU's gradient",
                lambda ops, x, z, w: ops.conv2d(x, w) * (s := ops.sigmoid(z)) * (1 + z * (1 - s)),
                (_IMAGE, _IMAGE),
                (_FILTERS,),
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(recompute.recompute),
        "A cheap chain that several chains read",
        "Each computes it again, where that moves fewer bytes",
        [
            Pattern(
                "a cheap chain again in each chain that reads it",
                lambda ops, x, b: (d := x - b) * ops.tanh(ops.mean(d * d * d, 0)),
                (_ROWS,),
                (_ROW,),
                dispatches=2,
            )
        ],
    ),
    Fusion(
        "before tiling",
        _on_any_device(fuse_chain.join_prologue),
        "A chain before a reduction or a norm",
        "Its prologue. A norm also stores the chain's value, if other ops read that",
        [
            Pattern(
                "rms_norm(a + b + c) × weight",
                lambda ops, a, b, c, w: ops.rms_norm(a + b + c) * w,
                (_ROWS, _ROWS, _ROWS),
                (_ROW,),
            ),
            Pattern(
                "a + b, and its rms_norm",
                lambda ops, a, b: (total := a + b, ops.rms_norm(total)),
                (_ROWS, _ROWS),
            ),
            Pattern("sqrt(sum(x · x))", lambda ops, x: ops.sum(x * x, 1) ** 0.5, (_ROWS,)),
        ],
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_product.join_gate),
        "Two products of up to 4 rows, or with quantized weights, in one chain, as in silu(x·G)"
        " × (x·U)",
        "One dispatch",
        [
            Pattern(
                "silu(x·G) × (x·U)",
                lambda ops, x, g, u: ops.silu(ops.linear(x, g)) * ops.linear(x, u),
                ((1, 1024),),
                (_MATRIX, _MATRIX),
            )
        ],
    ),
    Fusion(
        "after tiling",
        _at_each_node(fuse_product.join_bottleneck),
        "Two small linear layers with up to 64 values between them, as in squeeze-and-excite",
        "One dispatch, on a GPU",
        [
            Pattern(
                "sigmoid(linear(silu(linear)))",
                lambda ops, x, v, w: ops.sigmoid(ops.linear(ops.silu(ops.linear(x, v) / 16), w)),
                ((2, 480),),
                ((20, 480), (480, 20)),
                needs_gpu=True,
            )
        ],
    ),
    Fusion(
        "after tiling",
        _at_each_node(fuse_prologue.join_prologue),
        "A chain with a value for each channel or image before a convolution or `linear`: a "
        "gate, or a batch norm and an activation. A large group norm or instance norm gives "
        "such a chain after its moments",
        "The product's prologue, where that costs less than a pass. Its padding stays zero",
        [
            Pattern(
                "conv(x × gate)",
                lambda ops, x, gate, w: ops.conv2d(x * gate, w),
                (_IMAGES, _GATES),
                (_FILTERS,),
            )
        ],
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_casts),
        "A cast of weights or of a bias that are no constants, as under PyTorch's autocast",
        "A rounding as the weights are packed, or in the epilogue",
        [
            Pattern(
                "conv, packing its weights with a cast",
                lambda ops, x, w, b: ops.conv2d(x, w.astype("float16"), b.astype("float16")),
                (_IMAGE, _FILTERS, _CHANNELS),
                dispatches=2,
            )
        ],
    ),
    Fusion(
        "after tiling",
        _on_any_device(fuse_product.split_channels),
        "A pixel shuffle after a convolution",
        "The convolution's store",
        [
            Pattern(
                "pixel_shuffle(conv) + r",
                lambda ops, x, r, w, b: ops.pixel_shuffle(ops.conv2d(x, w, b), 2) + r,
                (_IMAGE, (1, 8, 112, 112)),
                (_FILTERS, _CHANNELS),
            )
        ],
    ),
    Fusion(
        "after tiling",
        _whole(merge_moves),
        "Several moves of one value, such as a roll and a window partition",
        "At most one copy",
        [Pattern("windows of a rolled image", _shifted_windows, ((1, 64, 64, 32),))],
    ),
    Fusion(
        "after layouts",
        _whole(join_results),
        "Chains of one shape that share a value",
        "One chain with several results",
        [
            Pattern(
                "chains that share a value",
                lambda ops, w, v, g: (velocity := 0.9 * v + g, w - 0.1 * velocity),
                (_ROWS, _ROWS, _ROWS),
            )
        ],
    ),
)

PATTERNS = [pattern for fusion in FUSIONS for pattern in fusion.patterns]


def fuse(graph: Graph, target: Target, phase: Phase) -> None:
    if "fusion" not in target.switches.disabled:
        for fusion in FUSIONS:
            if fusion.phase == phase:
                fusion.run(graph, target)


def table() -> str:
    """As Markdown."""
    rows = [f"| {fusion.takes} | {fusion.gives} |" for fusion in FUSIONS]
    return "\n".join(["| These ops | Become |", "|---|---|", *rows])
