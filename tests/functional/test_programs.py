"""Seeded random programs of views, writes, operators and mixed types, beside NumPy."""

import operator
import random

import numpy as np
import pytest

import vkconv

TYPES = ["float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
NEAREST = {"float64": "float32", "int16": "int32", "uint64": "int64"}
BINARY = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "eq", "ne", "lt", "ge"]
IN_PLACE = ["iadd", "isub", "imul", "ifloordiv", "iand", "ior", "ixor"]
UNARY = [abs, operator.neg, operator.invert, lambda x: x.copy()]
REDUCTIONS = ["sum", "max", "min", "any", "all", "argmax", "cumsum"]


def basic_index(rng, shape):
    def item(size):
        if size and rng.random() < 0.25:
            return rng.randrange(-size, size)
        ends = [rng.choice([None, None, rng.randint(-size, size)]) for _ in range(2)]
        return slice(*ends, rng.choice([1, 1, 1, -1, 2, -2, 3]))

    items = [item(size) for size in shape[: rng.randint(0, len(shape))]]
    if len(shape) < 4 and rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), None)
    return (*items, ...)


def draw(rng, values):
    """One statement. It takes the list of values, and returns a new one or writes to an old one."""
    a, b = (rng.randrange(len(values)) for _ in range(2))
    x, number = values[a], rng.choice([0, 1, 2, 3, True, 0.5, -2.0])
    index, other = basic_index(rng, x.shape), basic_index(rng, values[b].shape)
    axes, axis = rng.sample(range(x.ndim), x.ndim), rng.choice([None, *range(x.ndim)])
    binary, in_place = (getattr(operator, rng.choice(names)) for names in (BINARY, IN_PLACE))
    unary, reduction, dtype = rng.choice(UNARY), rng.choice(REDUCTIONS), rng.choice(TYPES)
    places = [rng.randrange(-len(x), len(x)) for _ in range(3)] if x.ndim and len(x) else []

    def assign(target, at, value):
        target[at] = value

    return rng.choice(
        [
            lambda v: v[a][index],
            lambda v: v[a][index],
            lambda v: v[a].transpose(axes),
            lambda v: v[a].reshape(-1),
            lambda v: v[a][places],
            lambda v: unary(v[a]),
            lambda v: abs(v[a]).clip(0, 100).astype(dtype),
            lambda v: binary(v[a], v[b]),
            lambda v: binary(v[a], number),
            lambda v: binary(number, v[a]),
            lambda v: getattr(v[a], reduction)(axis=axis),
            lambda v: in_place(v[a], v[b]),
            lambda v: in_place(v[a][index], number),
            lambda v: in_place(v[a][1:], v[a][:-1]),
            lambda v: assign(v[a], index, number),
            lambda v: assign(v[a], index, v[b][other].clip(0, 100)),
            lambda v: assign(v[a], ..., v[a][::-1]),
            lambda v: assign(v[a], v[a] > 1, number),
            lambda v: assign(v[a], places, v[a][-1]),
        ]
    )


def inputs(seed):
    rng = np.random.default_rng(seed)
    shapes = [(3, 4, 5), (4, 5), (3, 1, 5), (5,)]
    return [rng.integers(0, 6, shape).astype(rng.choice(TYPES)) for shape in shapes]


def run(statements, values):
    values = list(values)
    for statement in statements:
        result = statement(values)
        if isinstance(result, np.ndarray | np.generic) and not any(result is v for v in values):
            # NumPy leaves a new array in its operand's order, which decides if a reshape is a view.
            is_new = not any(np.may_share_memory(result, value) for value in values)
            dtype = NEAREST.get(result.dtype.name, result.dtype)
            result = np.array(result, dtype, order="C") if is_new else result
        values += [] if result is None else [result]
    return values


def program(seed, length=25):
    """Statements that NumPy takes, and whose values stay so small that every type is exact."""
    rng, statements, values = random.Random(seed), [], inputs(seed)
    while len(statements) < length:
        statement = draw(rng, values)
        try:
            with np.errstate(all="raise"):
                after = run([*statements, statement], inputs(seed))
        except (TypeError, ValueError, IndexError, OverflowError, FloatingPointError):
            continue
        if all(np.abs(value.astype(float)).max(initial=0) <= 256 for value in after):
            statements, values = [*statements, statement], after
    return statements, values


def assert_same(got, expected):
    for at, (own, value) in enumerate(zip(got, expected, strict=True)):
        assert (own.shape, own.dtype.kind == "f") == (value.shape, value.dtype.kind == "f"), at
        assert np.array_equal(own.numpy(), value), at


def check(seed):
    statements, expected = program(seed)
    assert_same(run(statements, map(vkconv.asarray, inputs(seed))), expected)

    given = [*map(vkconv.asarray, inputs(seed))]
    assert_same(vkconv.compile(run, writes="values")(tuple(statements), given), expected)
    assert_same(given, expected[: len(given)])

    def on_constants(first):
        return run(statements, [first.copy(), *map(vkconv.asarray, inputs(seed)[1:])])

    assert_same(vkconv.compile(on_constants)(inputs(seed)[0]), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
def test_a_program_gives_numpys_values(guarded, hazards, seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4, 40))
def test_many_programs(device, seed):
    check(seed)
