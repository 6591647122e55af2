"""The layouts of packed weights, and the dispatches that make them from plain ones."""

import math
from typing import NamedTuple

from vkconv.core.dtypes import INT8, INT32
from vkconv.core.view import View
from vkconv.ir.reduce import Reduce
from vkconv.kernels import enums, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.integers import W_SUMS, W_ZERO, zero_tables
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce import search
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, Schedule, ceil_div, round_up, shader
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError, Words

_INVOCATIONS = 32
_TAPS, _CHANNELS = 32, 8
_MAX_ELEMENTS = 1 << 24  # The most that one dispatch packs.


class WeightLayout(NamedTuple):
    """[phase][group][k / block][index / vector][k % block][index % vector].

    Reduction indices go (c / chunk, tap, c % chunk). Zeros fill the output channels up to whole
    blocks, and the input channels up to whole vectors. `vector` divides `chunk`, and `chunk` the
    filled channels.
    """

    block: int
    chunk: int = 1
    itemsize: int = 4
    vector: int = 1
    summed: int = 0
    """Unless it is 0, int32 sums of the bytes follow, as [phase][run][k]. A *run* is so many filled
    input channels, which are a group or a split.
    """

    def reduction_length(self, subproblem: Subproblem) -> int:
        """The length of a subproblem's reduction, counting the channels of zeros."""
        return round_up(len(subproblem.c), self.vector) * subproblem.taps

    def span(self, subproblem: Subproblem) -> Span:
        groups, _, k = subproblem.shape
        blocks, rows = ceil_div(k, self.block), subproblem.filter_length

        def index(group: int, channel: int, ahead: int) -> int:
            block = group * blocks + channel // self.block
            row = (
                subproblem.length_before * groups * blocks
                + block * rows
                + subproblem.first_index
                + ahead
            )
            return row * self.block + channel % self.block * self.vector

        last_k = round_up(subproblem.k.stop, self.block) - 1
        start = index(subproblem.groups[0], subproblem.k.start, 0)
        end = (
            index(subproblem.groups[-1], last_k, self.reduction_length(subproblem) - self.vector)
            + self.vector
        )
        span = Span("w", start * self.itemsize, (end - start) * self.itemsize)
        channels = len(subproblem.groups) * (last_k + 1 - subproblem.k.start)
        return span.touching(channels * self.reduction_length(subproblem) * self.itemsize)

    def sums_span(self, subproblem: Subproblem) -> Span:
        first = subproblem.phase * subproblem.shape[0] + subproblem.groups.start
        count = (len(subproblem.groups) - 1) * self.block + len(subproblem.k)
        return Span(W_SUMS, 4 * (first * self.block + subproblem.k.start), 4 * count)


class Rearrangement(NamedTuple):
    """A packing that only moves weights, and perhaps rounds them.

    Bytes become floats less their zero point, or stay bytes, which are then signed.
    """

    layout: WeightLayout
    shape: Triple
    """Groups, and input and output channels of a group."""
    filter: Triple
    phases: Triple
    """The number of phases on each axis."""
    flipped: bool
    strides: Triple
    """The strides of the plain weights: from group to group, along K and along C."""
    plain_k: int
    """The output channels of a group in the plain weights. `shape` may join the groups into one."""
    plain_size: int
    plain: str = "plain"
    rounding: str = "identity"
    """The function of a cast."""
    signed: bool = True
    zeros: tuple[int, ...] = ()
    """The zero points that it subtracts."""

    @classmethod
    def of(cls, problem: Problem, layout: WeightLayout, plain: str = "plain") -> "Rearrangement":
        shape = (problem.groups, problem.c, problem.k)
        (_, c, k), taps = shape, problem.taps
        inner = (taps, k * taps) if problem.transposed else (c * taps, taps)
        strides = problem.w_strides or (c * k * taps, *inner)
        order = phases.counts(problem), problem.transposed and taps > 1
        packing = cls(layout, shape, problem.filter, *order, strides, k, problem.w_size, plain)
        zeros = problem.integers.w_zero if layout.itemsize > 1 else ()
        return packing._replace(signed=problem.integers.w_signed, zeros=zeros)

    def __str__(self) -> str:
        return str(self.layout)

    @property
    def nbytes(self) -> int:
        return self.weight_bytes + 4 * self._sums.size

    @property
    def weight_bytes(self) -> int:
        return self._packed_per_tap * math.prod(self.filter) * self.layout.itemsize

    def schedule(self, info: DeviceInfo) -> Schedule:
        groups, c, k = self.shape
        if not groups * c * k:
            return Schedule([])
        plain_shape = groups * k // self.plain_k, self.plain_k, c
        last = sum((n - 1) * stride for n, stride in zip(plain_shape, self.strides, strict=True))
        plain_bytes = (last + math.prod(self.filter)) * self.plain_size
        if max(self.nbytes, plain_bytes) > SPAN_LIMIT:
            raise UnsupportedError(
                f"the weights take {max(self.nbytes, plain_bytes):,} bytes, and one layer's can "
                f"take {SPAN_LIMIT:,}. Split the layer by output channels"
            )
        read = groups * c * k * math.prod(self.filter) * self.plain_size
        dispatches = self._dispatches(Span(self.plain, 0, plain_bytes).touching(read), info)
        moving = Schedule(dispatches, tables=zero_tables(self.zeros, groups * k))
        return moving + self._summing(info) if self.layout.summed else moving

    @property
    def _sums(self) -> View:
        (groups, c, _), layout = self.shape, self.layout
        runs = groups * ceil_div(c, layout.summed) if layout.summed else 0
        sums = View.dense((math.prod(self.phases), runs, 1, layout.block, 1), INT32)
        return sums._replace(offset=self.weight_bytes // 4, operand="w")

    def _summing(self, info: DeviceInfo) -> Schedule:
        builder, layout = ScheduleBuilder(Target(info), workspaces=W_SUMS), self.layout
        start, (_, *shape) = 0, self._sums.shape
        for phase, taps in enumerate(phases.filters(self.filter, self.phases)):
            rows = math.prod(map(len, taps)) * layout.summed // layout.vector
            x = View.dense((shape[0], rows, layout.block, layout.vector), INT8)
            y = self._sums.along(0, range(phase, phase + 1)).reshaped(tuple(shape))
            assert y is not None
            views = {"x": x._replace(offset=start, operand="w"), "y": y}
            search.lower(builder, Reduce("sum", (1, 3)), views)
            start += x.size
        return builder.schedule

    @property
    def _packed_per_tap(self) -> int:
        groups, c, k = self.shape
        return groups * round_up(c, self.layout.vector) * round_up(k, self.layout.block)

    def _dispatches(self, plain: Span, info: DeviceInfo) -> list[Dispatch]:
        groups, c, k = self.shape
        arguments: dict[str, int | Triple | Words] = {
            "taps": self.filter[::-1],
            "phases": self.phases[::-1],
            "packed_per_tap": self._packed_per_tap,
            **dict(zip(("group_stride", "k_stride", "c_stride"), self.strides, strict=True)),
            "plain_k": self.plain_k,
            "K": k,
            "C": c,
            "block": self.layout.block,
            "chunk": self.layout.chunk,
            "vector": self.layout.vector,
            "words": [W_ZERO] if self.zeros else [],
        }
        zeros = {W_ZERO: Span(W_ZERO, 0, 4 * groups * k)} if self.zeros else {}
        size = self.layout.itemsize
        count = math.prod(self.filter)
        channels = round_up(k, self.layout.block)
        padded_c, batch = round_up(c, self.layout.vector), _TAPS if count > 1 else _CHANNELS
        jobs = groups * (
            padded_c * ceil_div(count, batch) if count > 1 else ceil_div(padded_c, batch)
        )
        each = _INVOCATIONS * min(count if count > 1 else batch, batch)  # What a workgroup moves.
        grid, packed = (ceil_div(channels, _INVOCATIONS), jobs), Span("w", 0, self.weight_bytes)
        return [
            Dispatch(
                shader=shader("packing", half=size == 2, bytes=size == 1 and info.byte_stores),
                constants={
                    "BATCH": batch,
                    "ROUNDING": enums.FUNCTION[self.rounding],
                    "FLIPPED": self.flipped,
                    "PHASED": max(self.phases) > 1,
                    "JOINED": self.plain_k != k,
                    "POINTWISE": count == 1,
                    "PLAIN": _element(self.plain_size, self.signed),
                    "PACKED": _element(size),
                    "CENTRES": bool(self.zeros),
                },
                invocations=_INVOCATIONS,
                arguments=arguments | {"first_k": _INVOCATIONS * ks[0], "first_job": own_jobs[0]},
                reads={"plain": plain.share(len(ks) * len(own_jobs), math.prod(grid)), **zeros},
                writes={"packed": packed.share(len(ks) * len(own_jobs), math.prod(grid))},
                grid=(len(ks), len(own_jobs), 1),
                work=8 * BYTE_COST * each * len(ks) * len(own_jobs),
            )
            for ks, own_jobs in split.boxes(
                grid, _MAX_ELEMENTS // each, 1, split.past_the_grid(info)
            )
        ]


def _element(itemsize: int, signed: bool = True) -> int:
    byte = "int8" if signed else "uint8"
    return enums.ELEMENT[byte if itemsize == 1 else f"float{8 * itemsize}"]
