"""Linear layers and matrix products."""

from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.apply import apply
from vkconv.compiler.guards import check_range
from vkconv.core.operands import operand, quantization
from vkconv.core.tensor import Tensor
from vkconv.functional.exact_sums import Summing, ZeroPoints, byte_operands, exact_sums
from vkconv.functional.operands import as_type, float_operands, floats
from vkconv.functional.reduce import reduced
from vkconv.ir.matmul import Experts, Matmul

_MATMUL, _LINEAR = Matmul(), Matmul(linear=True)


def linear(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
) -> Tensor:
    """x · weightᵀ + bias, for x (..., C) and weight (K, C), which may be quantized.

    `dtype` and `zero_points` are as in `conv2d`.
    """
    if Summing(dtype, zero_points).is_exact("linear"):
        return exact_sums("linear", _LINEAR, byte_operands("linear", x, weight, bias), zero_points)
    given = float_operands("linear", x, weight, bias)
    quantized = quantization(given["w"])
    return apply(
        "linear", Matmul(linear=True, quantization=quantized) if quantized else _LINEAR, given
    )


def linear_experts(x: ArrayLike, weights: ArrayLike, ids: ArrayLike) -> Tensor:
    """Each row of x (..., C) through its own experts, out of `weights` (E, K, C).

    `ids` are integers: (...) for one expert to a row, or (..., U) for several. The result has
    their shape and then K.
    """
    op = "linear_experts"
    given = {"x": floats(x, op, "x"), "w": (w := floats(weights, op, "weights", True))}
    chosen = operand(ids, op, "ids")
    if chosen.size and chosen.dtype.kind not in "iu":
        raise TypeError(f"{op}: ids must be integers, got {chosen.dtype}")
    check_range(chosen, f"{op}: ids", 0, (len(w) if w.shape else 0) - 1, ValueError)
    given["ids"] = chosen
    return apply(op, Experts(quantization=quantization(w)), given)


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints | None = None,
) -> Tensor:
    """`a @ b` as NumPy has it, with a's type. `dtype` and `zero_points` are as in `conv2d`."""
    if exact := Summing(dtype, zero_points).is_exact("matmul"):
        left, right = byte_operands("matmul", a, b).values()
    else:
        left, right = floats(a, "matmul", "a"), floats(b, "matmul", "b")

    def product(op: Matmul, x: Tensor, w: Tensor) -> Tensor:
        given = {"x": x, "w": w}
        return exact_sums("matmul", op, given, zero_points) if exact else apply("matmul", op, given)

    _check_inner_axes(left, right)
    if len(right.shape) == 1:
        return product(_LINEAR, left, right.reshape(1, *right.shape)).reshape(left.shape[:-1])
    if len(left.shape) == 1 and len(right.shape) > 2:
        rows = product(_MATMUL, left.reshape(1, *left.shape), right)
        return rows.reshape(*right.shape[:-2], right.shape[-1])
    return product(_MATMUL, left, right)


def exact_matmul(a: Tensor, b: Tensor) -> Tensor:
    """As `matmul`, for operands of one type. Integers stay exact, and wrap around."""
    if a.dtype.kind == "f":
        return matmul(a, b)
    _check_inner_axes(a, b)
    # The kernels multiply in float32, which cannot hold every integer.
    terms = a * b if b.ndim == 1 else a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])
    return reduced("matmul", terms, "sum", (terms.ndim - min(b.ndim, 2),), False, a.dtype)


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    alpha: float,
    term: Tensor | None = None,
    beta: float = 1.0,
    transposed: bool = False,
) -> Tensor:
    """alpha · a @ b + beta · term, in a's type. With a beta of 0, the term is not read.

    With `transposed`, b is a matrix that is stored as a linear layer's weight is.
    """
    if transposed and a.dtype.kind == "f":
        y = linear(a, b)
    else:
        y = exact_matmul(a, b.T if transposed else b)
    y = y if alpha == 1 else y * alpha
    if term is not None and beta:
        y = y + (term if beta == 1 else term * beta)
    return as_type(y, a.dtype)


def _check_inner_axes(a: Tensor, b: Tensor) -> None:
    if not a.shape or a.shape[-1:] != b.shape[-2:][:1]:
        raise ValueError(
            f"matmul: expected (..., M, C) and (..., C, N), got {a.shape} and {b.shape}"
        )
