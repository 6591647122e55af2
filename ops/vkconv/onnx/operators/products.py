"""Matrix products, `Einsum` and `Det`."""

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional.einsum import einsum
from vkconv.functional.matmul import exact_matmul, scaled_matmul
from vkconv.onnx.registry import operator

operator("MatMul")(exact_matmul)


@operator("Gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if B.ndim != 2:
        raise ValueError(f"B must be a matrix, got {B.shape}")
    return scaled_matmul(A.mT if transA and A.ndim > 1 else A, B, alpha, C, beta, bool(transB))


@operator("Einsum")
def einsum_(*inputs: Tensor, equation: str) -> Tensor:
    return einsum(equation, *inputs)


@operator("Det", on_host=True)
def det(X: Array) -> Array:
    return np.asarray(np.linalg.det(X.astype(np.float64)), X.dtype)
