"""The table of fusions. Each stands beside its unfused definition, which `vkconv check` holds it
to and `vkconv bench` times it against.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from vkconv.compiler.passes import fuse_chain, recompute
from vkconv.compiler.passes.join_products import join_products, split_gate
from vkconv.compiler.passes.recognize import recognize
from vkconv.compiler.passes.recognize_attention import recognize_attention
from vkconv.core.dtypes import Shape
from vkconv.ir.graph import Graph, Node

Rewrite: TypeAlias = Callable[[Graph, Node], Node | None]
"""Takes one step of a fusion around a node. It returns the new node, or None if it cannot."""


@dataclass(frozen=True)
class Pattern:
    name: str
    rewrite: Rewrite | None
    """None if it is the work of a later pass."""
    definition: Callable[..., Any]
    """The unfused computation. It takes a module of ops, the arguments and the constants."""
    arguments: tuple[Shape, ...]
    constants: tuple[Shape, ...] = ()
    """The shapes of a typical use."""
    dispatches: int = 1
    """How many are left of it."""


_IMAGE, _FILTERS, _CHANNELS = (1, 32, 56, 56), (32, 32, 1, 1), (32,)
_IMAGES = (2, 32, 28, 28)
_ROWS, _ROW, _MATRIX = (512, 1024), (1024,), (1024, 1024)
_HEADS = (64, 8, 16, 64)  # Windows of 4×4.

# In the order in which they are tried: an op goes to the first pattern that can take it.
PATTERNS = (
    Pattern("SiLU in pieces", recognize, lambda ops, x: x * ops.sigmoid(x), (_ROWS,)),
    Pattern(
        "layer norm in pieces",
        recognize,
        lambda ops, x: (
            (d := x - x.mean(-1, keepdims=True)) / ((d * d).mean(-1, keepdims=True) + 1e-5) ** 0.5
        ),
        (_ROWS,),
    ),
    Pattern(
        "attention in pieces",
        recognize_attention,
        lambda ops, q, k, v: ops.softmax(q @ k.mT / 8) @ v,
        (_HEADS,) * 3,
    ),
    Pattern(
        "Q, K and V of one x, then attention",
        join_products,
        lambda ops, x, *w: ops.attention(*(x @ each for each in w), scale=1 / 512),
        (_HEADS,),
        ((64, 64),) * 3,
        dispatches=2,
    ),
    Pattern(
        "GEGLU on the halves of one product",
        split_gate,
        lambda ops, x, w: (y := x @ w)[..., :256] * ops.gelu(y[..., 256:]),
        (_HEADS,),
        ((64, 512),),
        dispatches=2,
    ),
    Pattern(
        "a cheap chain again in a reduction",
        recompute.recompute_for_a_prologue,
        lambda ops, x, b: (d := ops.relu(x - b)) / (d.sum(-1, keepdims=True) + 1),
        (_ROWS,),
        (_ROW,),
        dispatches=2,
    ),
    Pattern(
        "tanh(reshape(conv))",
        fuse_chain.join_producer,
        lambda ops, x, w: ops.tanh(ops.conv2d(x, w).reshape(1, 32, -1)),
        (_IMAGE,),
        (_FILTERS,),
    ),
    Pattern(
        "relu(batch_norm(conv) + r)",
        fuse_chain.join_producer,
        lambda ops, x, r, w, m, v: ops.relu(
            ops.batch_norm(ops.conv2d(x, w), m, v * v + 1, v, m) + r
        ),
        (_IMAGE, _IMAGE),
        (_FILTERS, _CHANNELS, _CHANNELS),
    ),
    Pattern(
        "silu(conv + bias) + r",
        fuse_chain.join_producer,
        lambda ops, x, r, w, b: ops.silu(ops.conv2d(x, w, b)) + r,
        (_IMAGE, _IMAGE),
        (_FILTERS, _CHANNELS),
    ),
    Pattern(
        "s · conv + r",
        fuse_chain.join_producer,
        lambda ops, x, r, w, b: 0.2 * ops.conv2d(x, w, b) + r,
        (_IMAGE, _IMAGE),
        (_FILTERS, _CHANNELS),
    ),
    Pattern(
        "tanh(conv + t) × gate + r + s",
        fuse_chain.join_producer,
        lambda ops, x, t, gate, r, s, w: ops.tanh(ops.conv2d(x, w) + t) * gate + r + s,
        (_IMAGES, (2, 32, 1, 1), (2, 1, 28, 28), _IMAGES, _IMAGES),
        (_FILTERS,),
    ),
    Pattern(
        "pixel_shuffle(conv) + r",
        None,
        lambda ops, x, r, w, b: ops.pixel_shuffle(ops.conv2d(x, w, b), 2) + r,
        (_IMAGE, (1, 8, 112, 112)),
        (_FILTERS, _CHANNELS),
    ),
    Pattern(
        "conv(x × gate)",
        None,
        lambda ops, x, gate, w: ops.conv2d(x * gate, w),
        (_IMAGES, (2, 32, 1, 1)),
        (_FILTERS,),
    ),
    Pattern(
        "silu(x·G) × (x·U)",
        None,
        lambda ops, x, g, u: ops.silu(ops.linear(x, g)) * ops.linear(x, u),
        ((1, 1024),),
        (_MATRIX, _MATRIX),
    ),
    Pattern(
        "elementwise chain",
        fuse_chain.join_producer,
        lambda ops, x, y, b: ops.tanh(x * 0.5 + b) * ops.relu(y - x) / 3,
        (_ROWS, _ROWS),
        (_ROW,),
    ),
    Pattern(
        "rms_norm × weight",
        fuse_chain.join_producer,
        lambda ops, x, w: ops.rms_norm(x) * w,
        (_ROWS,),
        (_ROW,),
    ),
    Pattern(
        "rms_norm × weight + bias",
        fuse_chain.join_producer,
        lambda ops, x, w, b: ops.rms_norm(x) * w + b,
        (_ROWS,),
        (_ROW, _ROW),
    ),
    Pattern(
        "rms_norm × weight + term",
        fuse_chain.join_producer,
        lambda ops, x, t, w: ops.rms_norm(x) * w + t,
        (_ROWS, _ROWS),
        (_ROW,),
    ),
    Pattern(
        "silu(group_norm)",
        fuse_chain.join_producer,
        lambda ops, x, w, b: ops.silu(ops.group_norm(x, 8, w, b)),
        ((16, 32, 28, 28),),
        (_CHANNELS, _CHANNELS),
    ),
    Pattern(
        "a cheap chain again in each chain that reads it",
        recompute.recompute,
        lambda ops, x, b: (d := x - b) * ops.tanh(ops.mean(d * d * d, 0)),
        (_ROWS,),
        (_ROW,),
        dispatches=2,
    ),
    Pattern(
        "rms_norm(a + b + c) × weight",
        fuse_chain.join_prologue,
        lambda ops, a, b, c, w: ops.rms_norm(a + b + c) * w,
        (_ROWS, _ROWS, _ROWS),
        (_ROW,),
    ),
    Pattern(
        "a + b, and its rms_norm",
        fuse_chain.join_prologue,
        lambda ops, a, b: (total := a + b, ops.rms_norm(total)),
        (_ROWS, _ROWS),
    ),
    Pattern(
        "sqrt(sum(x · x))",
        fuse_chain.join_prologue,
        lambda ops, x: ops.sum(x * x, 1) ** 0.5,
        (_ROWS,),
    ),
    Pattern(
        "chains that share a value",
        None,
        lambda ops, w, v, g: (velocity := 0.9 * v + g, w - 0.1 * velocity),
        (_ROWS, _ROWS, _ROWS),
    ),
)


def fuse(graph: Graph) -> None:
    for rewrite in dict.fromkeys(pattern.rewrite for pattern in PATTERNS if pattern.rewrite):
        for start in graph.nodes():
            node = start if start in graph else None
            while node is not None:
                node = rewrite(graph, node)
