"""Values that an intermediate, a cast or an edge could change, and errors that could be lost."""

import math

import pytest
import torch
from torch.nn import functional as f

from tests.torch.support import compiled

EDGES = torch.tensor([0, -0.0, 1, -1, 0.5, -2.5, 3, 0.1, -129, math.inf, -math.inf, math.nan])


def assert_exactly_as_eager(function, *args, rtol=0.0, **options):
    found, expected = compiled(function, **options)(*args), function(*args)
    torch.testing.assert_close(found, expected, rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integer_division_does_not_wrap_on_the_way(dtype):
    def divided(a, b):
        return a // b, a // 10, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a.argmin()

    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    a = torch.tensor([low, low + 7, high, high - 1, 0], dtype=dtype)
    assert_exactly_as_eager(divided, a[:, None], torch.tensor([10, -10, 3, 127]).to(dtype))


def test_a_float16_product_is_not_rounded_on_the_way():
    def scaled(a, b):
        return torch.add(-a, b[0], alpha=300), torch.addmm(b, b, b, alpha=0.01), b.var()

    b = torch.full((32, 32), 256.0).half()
    assert_exactly_as_eager(scaled, b * 200, b, rtol=1e-3)


def test_a_double_beside_integers_keeps_its_precision():
    def compared(x, limit):
        return x > limit, x == limit, x + limit.int(), x > 1700000010.0

    x, limit = torch.tensor([1700000020, 1700000010]), torch.tensor(1700000010, dtype=torch.float64)
    with pytest.warns(match="float64"):
        assert_exactly_as_eager(compared, x, limit, strict=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_cast_rounds(dtype):
    def casts(x, whole, narrow):
        return (
            x - x.to(dtype).float(),
            (x * 3).to(dtype) - narrow,
            whole.to(dtype).long(),
            torch.empty_like(narrow).copy_(x).float() - x,
            torch.full_like(narrow, 0.1).float() * 2,
            narrow == x[2],
            narrow == 0.1,
        )

    x = torch.tensor([257, 2049, 0.1, 259, -1e-7, 65520, 3.4e38, math.nan])
    whole = torch.tensor([257, 2049, 2051])
    assert_exactly_as_eager(casts, x, whole, x.to(dtype))


def test_edge_values():
    def binary(a, b):
        divided = [a.div(b, rounding_mode=mode) for mode in ("floor", "trunc")]
        ops = torch.pow, torch.remainder, torch.fmod, torch.atan2, torch.hypot, torch.copysign
        return *divided, 1 // b, *(op(a, b) for op in (*ops, torch.fmax, torch.logaddexp, torch.ne))

    def unary(x):
        ops = torch.sign, torch.signbit, torch.trunc, torch.rsqrt, torch.log2, torch.exp2
        ops += f.elu, f.celu, f.selu, f.softplus, f.mish, f.hardsigmoid, f.silu, torch.reciprocal
        return *(op(x) for op in ops), *(x**p for p in (2.5, 0.5, -0.5, -1, -2.5, 0, 3)), 1 / -x

    assert_exactly_as_eager(binary, EDGES[:, None], EDGES, rtol=2e-5)
    found, expected = compiled(unary)(EDGES), unary(EDGES)
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=1e-37, equal_nan=True)


INTEGERS, CHANCES = torch.tensor([8, 0]), torch.tensor([0.5, 1.5])
ERRORS = {
    "floor_divide": (lambda x: 8 // x, INTEGERS),
    "by a number": (lambda x: x // 0, INTEGERS),
    "trunc": (lambda x: x.div(x, rounding_mode="trunc"), INTEGERS),
    "remainder": (lambda x: x % (x - 8), INTEGERS),
    "fmod": (lambda x: x.fmod(0), INTEGERS),
    "power": (lambda x: x**-1, INTEGERS),
    "bernoulli": (lambda x: torch.bernoulli(x), CHANCES),
    "bernoulli of NaN": (lambda x: torch.bernoulli(x * math.nan), CHANCES),
    "bernoulli of a number": (lambda x: x.clone().bernoulli_(1.5), CHANCES),
    "normal": (lambda x: x.clone().normal_(0, -1), CHANCES),
    "uniform": (lambda x: x.clone().uniform_(1, 0), CHANCES),
    "masked_fill": (lambda x: x.masked_fill(x > 0, 300), INTEGERS.char()),
    "masked_fill of float16": (lambda x: x.masked_fill(x > 0, -1e9), CHANCES.half()),
    "full": (lambda x: torch.full_like(x, 1e10), INTEGERS.int()),
    "clamp": (lambda x: x.clamp(max=1e10), CHANCES.half()),
}


@pytest.mark.parametrize(("function", "x"), ERRORS.values(), ids=ERRORS)
def test_eagers_error_is_raised(function, x):
    with pytest.raises(RuntimeError) as eager:
        function(x)
    with pytest.raises(RuntimeError, match=str(eager.value)[:15]):
        compiled(function)(x)
