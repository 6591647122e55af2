"""Sizes that vary: where the guards hold, a template gives what the code itself would."""

import math
import random
import struct

import numpy as np
import pytest

from vkconv.core import varying
from vkconv.core.varying import Tape, Template, VariesError

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b % 10007,
    lambda a, b: 3 - a,
    lambda a, b: -(-a // 8) * 8,
    lambda a, b: a // b if b else 0,
    lambda a, b: min(a, b),
    lambda a, b: abs(a) >> 1,
    lambda a, b: a if a % 2 else b,
    lambda a, b: a if b in (1, 64) else b,
    lambda a, b: math.trunc(a / 3) + math.ceil(b * 0.3),
    lambda a, b: a.bit_length(),
    lambda a, b: a * varying.gcd(8, a, b),
    lambda a, b: len([0] * (a % 3)),
    lambda a, b: varying.len(varying.range(a, b, 3)[1:-1]),
    lambda a, b: varying.len(varying.part(abs(a), slice(b % 7 - 3, None, 2))),
    lambda a, b: places[-1] if (places := varying.range(b, a, -2)) else 1,
    lambda a, b: int(varying.range(a) == range(4)),
    # These leave Python's arithmetic, where nothing can follow a size.
    lambda a, b: int(np.array([a % 4, 2]).sum()),
    lambda a, b: int(np.float32(a % 5) * 2),
    lambda a, b: int(np.float32(0.7) * (a % 4 * 10)),
    lambda a, b: int(np.sum(np.arange(2) == a % 4)),
    lambda a, b: int(np.sum(a % 4 - np.arange(2))),
    lambda a, b: struct.pack("i", a % 3)[0],
    lambda a, b: len(f"{a % 12}"),
    lambda a, b: sum(range(a % 4)),
]


def program(seed, inputs):
    draw, values = random.Random(seed), list(inputs)
    for _ in range(5):
        values.append(draw.choice(STEPS)(draw.choice(values), draw.choice(values)))
    return values


def test_random_arithmetic():
    served = 0
    for seed in range(300):
        draw = random.Random(seed)
        tape = Tape([draw.randrange(1, 70), draw.randrange(1, 70)])
        results, guards = tape.watched(lambda: program(seed, tape.inputs))  # noqa: B023
        template = Template(results)
        for _ in range(20):
            tape.load(inputs := [draw.randrange(70), draw.randrange(70)])
            if guards.hold(tape):
                served += 1
                assert template.filled(tape.values) == program(seed, inputs), (seed, inputs)
    assert served > 1000


def test_nothing_can_be_looked_up_by_a_size():
    (size,) = Tape([5]).inputs
    with pytest.raises(VariesError):
        _ = size in {1, 2}
    assert varying.key_of((size * 2, "a")) == varying.key_of((size * 2, "a"))
    assert varying.key_of(size * 2) != varying.key_of(size + 5)


def test_a_cache_keeps_no_size():
    doubled = varying.cached(4)(lambda n: 2 * n)
    assert varying.varies(doubled(Tape([5]).inputs[0]))
    assert type(doubled(5)) is int
