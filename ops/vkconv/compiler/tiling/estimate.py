"""What a stage would take with each number of tiles, worked out without planning a kernel."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.compiler.tiling.direction import Direction
from vkconv.compiler.tiling.stage import TileStage
from vkconv.ir.graph import Node, Value
from vkconv.ir.movement import Concat, Movement, Reshape, Transpose
from vkconv.kernels.schedule import BYTE_COST
from vkrt import DeviceInfo

_MOST_TILES, _MOST_BANDS = 1 << 14, 1 << 10
"""The most tiles in one stage, and the most bands in one of its directions."""

_MOST_SMALL_TILES, _SMALL = 1 << 10, 1 << 20  # Bytes. Such tiles cost mostly their launches.
_MOST_DIRECTIONS, _MOST_OPTIONS = 4, 8192
_RAGGED = 12  # Places that a kernel computes past the end of a row, about half of its block.
_UNDIVIDED = 1e9  # The halo of what each tile needs whole.

Floats = NDArray[np.float64]


class Costs(NamedTuple):
    """Costs in FLOPs. Copies go on beside the arithmetic, so they count for less than they take."""

    copied_byte: float
    launch: float


_COSTS = {"discrete": Costs(400, 5e7), "cpu": Costs(40, 1e7)}
_OTHER_COSTS = Costs(100, 1e7)


class Option(NamedTuple):
    counts: dict[int, int]
    """The number of bands, by the direction's place in `TileStage.directions`."""
    nbytes: float
    cost: float
    redone: float
    """The share by which the device's work grows."""


class _Items(NamedTuple):
    """A number for each node of a stage, and then for each operand from outside."""

    nbytes: Floats
    work: Floats
    copied: Floats
    """The bytes that go to or from the host."""
    first: Floats
    last: Floats
    """The nodes between which it takes memory."""


class Estimate:
    def __init__(
        self, stage: TileStage, info: DeviceInfo, known: dict[Hashable, list[Option]]
    ) -> None:
        """`known` has the options of other stages by their signatures. Networks repeat blocks."""
        self.stage, self._info, self._known = stage, info, known
        self._costs = _COSTS.get(info.kind, _OTHER_COSTS)
        self._operands = [
            (node, role)
            for node in stage.nodes
            for role, value in node.inputs.items()
            if value not in stage.made
        ]

    def cheapest(self, room: float) -> Option | None:
        if self._whole and self._whole[0].nbytes <= room:
            return self._whole[0]
        return next((option for option in self.options if option.nbytes <= room), None)

    @functools.cached_property
    def options(self) -> list[Option]:
        """Each takes less memory than the one before it, and costs more."""
        if (signature := self.stage.signature()) not in self._known:
            self._known[signature] = self._divided()
        return self._known[signature]

    def _divided(self) -> list[Option]:
        halos = [self._halos(direction) for direction in self.stage.directions]
        items = self._items(halos)

        def least_memory(at: int) -> float:
            size = self.stage.directions[at].size
            return float(_alive(items, items.nbytes * np.minimum(1, 1 / size + halos[at])).max())

        whole = float(_alive(items, items.nbytes).max())
        useful = [at for at in range(len(halos)) if least_memory(at) < 0.99 * whole]
        chosen = sorted(sorted(useful, key=least_memory)[:_MOST_DIRECTIONS])
        return self._options(items, {at: halos[at] for at in chosen})

    @functools.cached_property
    def _whole(self) -> list[Option]:
        return self._options(self._items([]), {})

    def _options(self, items: _Items, halos: dict[int, Floats]) -> list[Option]:
        counts = _counts([self.stage.directions[at].size for at in halos])
        held, redone = [], []
        for own, halo in zip(counts, halos.values(), strict=True):
            n = own[:, None]
            held.append(np.minimum(1, 1 / n + halo * np.minimum(n - 1, 2) / 2))
            redone.append(np.minimum(n, 1 + (n - 1) * halo))
        tiles = functools.reduce(np.multiply.outer, counts, np.ones(())).ravel()
        smallest = items.nbytes * math.prod([each[-1] for each in held])
        peaks = {int(_alive(items, sizes).argmax()) for sizes in (items.nbytes, smallest)}
        alive = [items.nbytes * (items.first <= at) * (at <= items.last) for at in peaks]
        nbytes = np.max([_totals(sizes, held) for sizes in alive], 0)
        # While one tile is computed, the next comes and the last goes.
        varies = np.any([halo < _UNDIVIDED for halo in halos.values()], 0)
        nbytes += _totals(items.copied * varies, held) * (tiles > 1)

        work = _totals(items.work, redone)
        cost = work * self._ragged(dict(zip(halos, counts, strict=True)))
        cost += self._costs.copied_byte * _totals(items.copied * varies, redone)
        cost += self._costs.copied_byte * (items.copied * np.logical_not(varies)).sum()
        cost += self._costs.launch * tiles * (len(self.stage.nodes) + 4)
        allowed = tiles <= np.clip(nbytes[0] / _SMALL, _MOST_SMALL_TILES, _MOST_TILES)
        for sizes in {int(each.argmax()) for each in (items.nbytes, smallest)}:
            largest = items.nbytes * (np.arange(len(smallest)) == sizes)
            allowed &= _totals(largest, held) <= self._info.max_allocation

        # Where costs are equal, the outer directions are divided, since rows then stay long.
        (places,) = allowed.nonzero()
        places = places[np.lexsort((-places, cost[places].astype(np.float32)))]
        least = np.minimum.accumulate(np.append(np.inf, nbytes[places]))
        found = []
        for place in places[nbytes[places] < least[:-1]]:
            indices = np.unravel_index(place, [*map(len, counts)]) if counts else ()
            bands = zip(halos, counts, indices, strict=True)
            chosen = {at: int(own[index]) for at, own, index in bands if index}
            growth = work[place] / max(work[0], 1) - 1
            found.append(Option(chosen, nbytes[place], cost[place], growth))
        return found

    def _ragged(self, counts: dict[int, Floats]) -> Floats:
        """The factor by which short rows waste the kernels' blocks, for each choice of counts."""
        factors = [np.ones_like(own) for own in counts.values()]
        if (last := len(self.stage.directions) - 1) in counts:
            factors[-1] += (counts[last] - 1) * _RAGGED / self.stage.directions[last].size
        return functools.reduce(np.multiply.outer, factors, np.ones(())).ravel()

    def _items(self, halos: Sequence[Floats]) -> _Items:
        stage, rows, end = self.stage, [], len(self.stage.nodes)
        last_use = {
            value: at for at, node in enumerate(stage.nodes) for value in node.inputs.values()
        }
        for at in reversed(range(end)):
            node = stage.nodes[at]
            leaves = any(stage.chain.last_use.get(v, 0) >= stage.end for v in node.outputs.values())
            nbytes = sum([value.type.nbytes for value in node.outputs.values()])
            last = max([last_use.get(value, at) for value in node.outputs.values()])
            if _is_view(node) and not leaves:
                x = node.inputs["x"]
                last_use[x], nbytes = max(last_use[x], last), 0
            moved = 0 if isinstance(node.op, Concat) else 2 * nbytes
            work = node.op.flops(stage.chain.shapes[node]) + BYTE_COST * moved
            rows.append((nbytes, work, *((nbytes, 0, end) if leaves else (0, at, last))))
        rows.reverse()
        windows: set[tuple[Value, tuple[float, ...]]] = set()
        for at, (node, role) in enumerate(self._operands, end):
            value, own = node.inputs[role], tuple([halo[at] for halo in halos])
            is_weight = value.constant is not None and min(own, default=_UNDIVIDED) == _UNDIVIDED
            nbytes = 0 if is_weight or (value, own) in windows else value.type.nbytes
            windows.add((value, own))
            rows.append((nbytes, 0, nbytes, 0, end))
        return _Items(*np.array(rows, np.float64).T)

    def _halos(self, direction: Direction) -> Floats:
        """What a band needs of each item beyond its own share, as a part of the whole."""
        step = min(direction.period, max(direction.size // 8, 1))
        starts = range(0, direction.size, step)
        uneven = any(
            isinstance(node.op, Concat) and not link.keeps_places
            for node, link in direction.links.items()
        )
        probes = [starts[len(starts) // 2]]
        if uneven:
            probes += starts[0], starts[-1]
        shares = np.max([self._shares(direction, start, step) for start in probes], 0)
        halos = np.maximum(shares - step / direction.size, 0)
        return np.where(shares == _UNDIVIDED, _UNDIVIDED, halos)

    def _shares(self, direction: Direction, start: int, step: int) -> list[float]:
        regions, found = direction.band(start, step).regions, []
        for node in self.stage.nodes:
            region, axis = regions.get(node), direction.axis(node)
            if axis is None:
                found.append(0 if node in direction.gathered else _UNDIVIDED)
            else:
                found.append(len(region.made) / node.y.shape[axis] if region else 0)
        for node, role in self._operands:
            axis = direction.axis_read(node, role)
            if axis is None:
                found.append(_UNDIVIDED)
            else:
                places = direction.read(node, role, regions[node])[1] if node in regions else ()
                found.append(len(places) / max(node.inputs[role].shape[axis], 1))
        return found


def _is_view(node: Node) -> bool:
    before = node.inputs["x"].producer if isinstance(node.op, Movement) else None
    shuffles = isinstance(node.op, Reshape) and before and isinstance(before.op, Transpose)
    return isinstance(node.op, Movement) and not shuffles


def _alive(items: _Items, sizes: Floats) -> Floats:
    """The bytes at each node."""
    length = int(items.last.max()) + 2
    changes = np.bincount(items.first.astype(int), sizes, length)
    changes -= np.bincount(items.last.astype(int) + 1, sizes, length)
    return changes.cumsum(dtype=np.float64)


def _counts(sizes: Sequence[int]) -> list[Floats]:
    """For each direction the numbers of bands to try, which are closer if there are few."""
    ratio = 1.12
    while True:
        limits = [min(size, _MOST_BANDS) for size in sizes]
        found = [np.geomspace(1, n, 2 + int(math.log(n, ratio))).round() for n in limits]
        found = [np.unique(each) for each in found]
        if math.prod(map(len, found)) <= _MOST_OPTIONS:
            return found
        ratio **= 1.5


def _totals(weights: Floats, factors: Sequence[Floats]) -> Floats:
    """For each choice of one row of each factor, the sum over the items of their product."""
    products = weights[None]
    for factor in factors[:-1]:
        products = (products[:, None] * factor).reshape(-1, len(weights))
    totals: Floats = products @ factors[-1].T if factors else products.sum(1)
    return totals.ravel()
