"""Seeded random programs of views, writes and reads give the CPU's values.

Each statement runs on a tensor of the CPU and on its twin. All values are small whole numbers, so
the two agree exactly in every type.
"""

import random
import warnings

import pytest
import torch

from tests.torch.device.support import long
from vkconv.torch.device.cells import cell_of

_TYPES = [torch.float32] * 5 + [torch.float16, torch.bfloat16, torch.int64, torch.int32]
_TYPES += [torch.uint8, torch.bool, torch.float64, torch.int16, torch.complex64]
_SAME_SIZE = {torch.uint8: torch.int8, torch.int32: torch.int16, torch.int64: torch.int32}


def overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return places.unique().numel() < x.numel()


def shares_memory(a, b):
    return a.untyped_storage() is b.untyped_storage()


class Program:
    def __init__(self, seed):
        self.random, self.pairs, self.text = random.Random(seed), [], []
        self.choice, self.below = self.random.choice, self.random.randrange
        self.usual_type = self.choice(_TYPES)

    def run(self, length):
        kinds = [self.new] * 2 + [self.view] * 6 + [self.compute] * 3 + [self.write] * 6
        kinds += [self.foreach] * 2 + [self.read, self.forget, self.resize, self.flush]
        kinds += [self.use_as_a_weight, self.fail]
        self.new()
        for _ in range(length):
            self.choice(kinds)()
        for at in range(len(self.pairs)):
            self.read(at)

    def do(self, expression, *places):
        """x, y and z are the tensors at these places. `d` is their device."""
        results = []
        for side, device in enumerate(("cpu", "vk")):
            names = {name: self.pairs[at][side] for name, at in zip("xyz", places, strict=False)}
            try:
                results.append(eval(expression, {"torch": torch, "d": device, **names}))
            except (RuntimeError, IndexError, TypeError, ValueError):
                if side:
                    raise
                return
            self.text += [f"{len(self.pairs)}: {expression} of {places}"] * (not side)
        listed = [each if isinstance(each, list | tuple) else [each] for each in results]
        self.pairs += [pair for pair in zip(*listed, strict=True) if pair[0] is not None]

    def pick(self):
        """Mostly a recent one."""
        count = len(self.pairs)
        at = self.below(count) if self.below(2) else max(count - 1 - self.below(3), 0)
        return at, self.pairs[at][0]

    def values(self, shape, dtype=None):
        dtype = dtype or (self.usual_type if self.below(4) else self.choice(_TYPES))
        draw = f"torch.randint(4, {[*shape]}, generator=torch.manual_seed({self.below(99)}))"
        return f"{draw}.to({dtype})"

    def new(self):
        shape = [self.choice([1, 2, 2, 3, 4, 4, 6]) for _ in range(self.below(5))]
        if not self.below(6):
            shape = self.choice([[0], [2, 0], [150, 128], [150, 128], [2, 3, 64, 48]])
        made = f"torch.full({shape}, 1, dtype={self.usual_type}, device=d)"
        loaded = f"{self.values(shape)}.to(d)"
        last = f"{self.values([2, 3, 2, 2])}.to(d, memory_format=torch.channels_last)"
        parameter = f"torch.nn.Parameter({self.values(shape)}, False).to(d)"
        self.do(self.choice([made, loaded, loaded, last, parameter]))

    def view(self):
        at, x = self.pick()
        axis, other = (self.below(max(x.dim(), 1)) for _ in range(2))
        size = x.shape[axis] if x.dim() else 1
        start, before = self.below(size + 1), ":, " * axis
        shape, strides = ([self.below(1, 4) for _ in range(2)] for _ in range(2))
        views = [
            f"x[{before}{start // 2}:{self.below(start, size + 1)}:{self.below(1, 3)}]",
            f"x[{before}{start // 2}:]",
            f"x.select({axis}, {start - 1})",
            f"x.transpose({axis}, {other})",
            f"x.view({self.choice([-1, (2, -1), (-1, 3), (-1, 2, 2)])})",
            f"x.unsqueeze({axis}).expand(*x.shape[:{axis}], 2, *x.shape[{axis}:])",
            f"x.as_strided({shape}, {strides}, {self.below(4)})",
            f"x.unfold({axis}, 2, {self.below(1, 4)})",
            f"x.diagonal({self.below(-1, 2)}, {axis}, {other})",
            f"x.view({_SAME_SIZE.get(x.dtype, x.dtype)})",
            f"x.chunk(2, {axis})",
            self.choice(["x.detach()", "x.conj()", "x.real", "x.conj().imag", "x.squeeze()"]),
        ]
        self.do(self.choice(views), at)

    def compute(self):
        (at, x), (other, _) = self.pick(), self.pick()
        results = [
            "x.clone()",
            "x.contiguous()",
            "x.to(torch.float32, copy=True)",
            f"x + {self.below(3)}",
            "(x + y).clamp(max=9)",
            "x == y",
            "x.flip(0)",
            "x.amax(0)",
            "torch.cat([x, x])",
            "x[x != 0]",
            "x.cpu().to(d, copy=True)",
        ]
        if x.numel() < 50_000:
            self.do(self.choice(results), at, other)

    def write(self):
        (at, x), (other, y) = self.pick(), self.pick()
        if overlaps_itself(x):
            return
        number, values = self.below(4), self.values(x.shape)
        writes = [
            f"x.fill_({number})",
            "x.zero_()",
            f"x.add_({number})",
            f"x.mul_({number % 2}).add_(1)",
            f"x.clamp_(max={number})",
            f"x.copy_({values})",
            f"x.copy_({self.values(x.shape, x.dtype)})",
            f"x.copy_({self.values(x.shape[1:])})",
            f"x.copy_({values}.to(d))",
            "x.copy_(x.flip(0))",
            f"x.masked_fill_(x == 1, {number})",
            f"x.__setitem__(x == 2, {number})",
            f"x.__setitem__([-1], {self.values(x.shape[1:], x.dtype)}.to(d))",
            f"torch.add(x, {number}, out=x)",
            f"torch.eq({values}.to(d), 1, out=x)",
            f"torch.maximum(x, {values}.to(d), out=x)",
        ]
        is_small = not y.is_complex() and bool(((y >= 0) & (y < 20)).all())
        if is_small and not shares_memory(x, y):
            writes += ["x.copy_(y)", "x.add_(y)", "x.copy_(y.cpu())"] * 2
        self.do(f"({self.choice(writes)}, None)[1]", at, other)

    def foreach(self):
        picked = [self.pick() for _ in range(3)]
        (_, x), (_, y), (_, z) = picked
        if any(map(overlaps_itself, (x, y))) or shares_memory(x, y) or x.dtype != y.dtype:
            return
        calls = [
            "torch._foreach_add([x, y], 1)",
            "(torch._foreach_add_([x, y], 1), None)[1]",
            "(torch._foreach_clamp_max_([y, x], 2), None)[1]",
            "(torch._foreach_add_([x, y], [torch.ones_like(x), torch.ones_like(y)]), None)[1]",
            "torch._foreach_maximum([x, y, z], [x, y, z])",
        ]
        if all(each.is_floating_point() for each in (x, y, z)):
            self.do(self.choice(calls), *[at for at, _ in picked])

    def resize(self):
        """Only what nothing else views may outgrow its storage."""
        at, x = self.pick()
        resizes = [
            f"x.flatten().clone().resize_({x.numel() + 3})[:{x.numel()}].clone()",
            f"x.detach().resize_({min(x.numel(), 1)})",
            "torch.add(x, x, out=x.new_empty(0)).contiguous().flatten()",
            "x.new_empty(0).set_(x)",
        ]
        if not (x.is_conj() or x.is_neg()):
            self.do(f"{self.choice(resizes)}{'' if self.below(2) else '.clone()'}", at)

    def use_as_a_weight(self):
        """A parameter that is read again and again becomes a constant."""
        at, x = self.pick()
        if x.dtype == torch.float32:
            self.text.append(f"weight {at}")
            weight = torch.nn.Parameter(self.pairs[at][1], requires_grad=False)
            for _ in range(10):
                assert torch.equal((weight + torch.ones(()).to("vk")).cpu(), x + 1)

    def fail(self):
        """The writes after a bad index are undone."""
        places = {self.pick()[0] for _ in range(2)}
        own = [self.pairs[at][1] for at in places if not overlaps_itself(self.pairs[at][0])]
        own = [x for x in own if cell_of(x).base.dtype == x.dtype == torch.float32]
        self.text.append(f"fail {places}")
        torch.ones(2, device="vk")[[5]]
        with pytest.raises(IndexError):  # noqa: PT012 (a write may end the record too)
            for _ in range(3 * bool(own)):
                self.choice([lambda: own[0].fill_(7), lambda: torch._foreach_add_(own, 1)])()
            torch.vk.flush()

    def forget(self):
        if len(self.pairs) > 1:
            self.text.append(f"del {(at := self.pick()[0])}")
            del self.pairs[at]

    def flush(self):
        self.text.append("flush")
        torch.vk.flush()

    def read(self, at=None):
        self.text.append(f"read {(at := self.pick()[0] if at is None else at)}")
        expected, own = self.pairs[at]
        torch.testing.assert_close(own.cpu(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("seed", [*range(4), *long(*range(4, 100))])
def test_a_program(seed):
    warnings.filterwarnings("ignore", "vkconv lacks|Casting complex")
    program = Program(seed)
    try:
        program.run(40)
    except Exception as error:
        error.add_note("\n".join(program.text))
        raise
