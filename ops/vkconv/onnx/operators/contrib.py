"""The fused operators of `com.microsoft` that onnxruntime's optimizer writes.

Each is taken apart again. vkconv's own passes then fuse what suits its kernels.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from vkconv.core.dtypes import INT32
from vkconv.core.tensor import Tensor
from vkconv.functional.activations import gelu
from vkconv.functional.known import filled
from vkconv.functional.matmul import scaled_matmul
from vkconv.functional.shape import moveaxis
from vkconv.functional.sliding_window import SlidingWindow
from vkconv.onnx.operators import arithmetic, indexing, layers, norms, products
from vkconv.onnx.registry import OPERATORS, operator

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _activated(x: Tensor, name: str, parameters: Mapping[str, float | None]) -> Tensor:
    given = {key: value for key, value in parameters.items() if value is not None}
    return cast("Tensor", OPERATORS[name].handler(x, **given)) if name else x


@operator("com.microsoft.FusedConv", choices=layers.AUTO_PAD | {"activation": _ACTIVATIONS})
def fused_conv(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    Z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    window: SlidingWindow,
    group: int = 1,
) -> Tensor:
    y = window.conv(X, W, B, group)
    parameters = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return _activated(y if Z is None else y + Z, activation, parameters)


@operator("com.microsoft.FusedGemm", choices={"activation": _ACTIVATIONS})
def fused_gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = products.gemm(A, B, C, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, parameters)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    A: Tensor,
    B: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return scaled_matmul(_turned(A, transA, transBatchA), _turned(B, transB, transBatchB), alpha)


def _turned(x: Tensor, transposed: int, batch_second: int) -> Tensor:
    x = moveaxis(x, 0, -2) if batch_second and x.ndim > 2 else x
    return x.mT if transposed and x.ndim > 1 else x


def _gelu(approximate: str) -> Callable[..., Tensor]:
    return lambda X, bias=None: gelu(X if bias is None else X + bias, approximate)


operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")(_gelu("none"))
operator("com.microsoft.FastGelu")(_gelu("tanh"))


@operator("com.microsoft.QuickGelu")
def quick_gelu(X: Tensor, *, alpha: float = 1.702) -> Tensor:
    return arithmetic.swish(X, alpha=alpha)


@operator("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_normalization(
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = input + skip if bias is None else input + bias + skip
    return *norms.layer_normalization(total, gamma, beta, outputs=3, epsilon=epsilon), total


@operator("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_simplified_layer_normalization(
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    """The second and the third output are for training, and onnxruntime leaves them unwritten."""
    total = input + skip if bias is None else input + bias + skip
    return norms.rms_normalization(total, gamma, epsilon=epsilon), None, None, total


@operator("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    batch, tokens = input_ids.shape
    positions = (
        position_embedding[:tokens]
        if position_ids is None
        else indexing.gather(position_embedding, position_ids)
    )
    total = indexing.gather(word_embedding, input_ids) + positions
    if segment_ids is not None and segment_embedding is not None:
        total = total + indexing.gather(segment_embedding, segment_ids)
    (y,) = norms.layer_normalization(total, gamma, beta, outputs=1, epsilon=epsilon)
    lengths = filled([batch], 0, INT32) if mask is None else mask.sum(1, dtype=INT32)
    return y, lengths, total
