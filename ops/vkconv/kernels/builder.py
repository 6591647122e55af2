"""Collecting one op's dispatches, with copies of the operands that its kernel cannot take."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.core.dtypes import FLOAT32, Dtype, Shape
from vkconv.core.view import Order, View
from vkconv.ir.elementwise import COPY
from vkconv.kernels.copy import convert, transpose
from vkconv.kernels.elementwise import chain
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, Schedule, can_store
from vkrt import Dispatch, Span, Transfer


class Packed(NamedTuple):
    """Constant operands that a schedule expects in a layout of its own."""

    operands: tuple[str, ...]
    packing: Packing


class ScheduleBuilder:
    def __init__(
        self,
        target: Target,
        attempt: int = 0,
        workspaces: str = "workspace",
        loaded: Collection[str] = (),
    ) -> None:
        """`workspaces` starts the workspaces' names. A schedule that will be added to another one
        needs a prefix of its own.
        """
        self._workspaces = workspaces
        self.target, self.info = target, target.info
        self.attempt = attempt
        """How many of a kernel's best configs the driver has refused to build."""
        self.loaded = loaded
        """The packings in which the op's weights are on the device already."""
        self.schedule = Schedule([])
        self.packed: Packed | None = None

    def launch(self, dispatches: Iterable[Dispatch]) -> None:
        self.schedule.dispatches.extend(dispatches)

    def add(self, schedule: Schedule) -> None:
        self.schedule += schedule

    def reserve(self, nbytes: int) -> str:
        """Adds a workspace, and returns its name."""
        name = f"{self._workspaces} {len(self.schedule.workspaces)}"
        self.schedule.workspaces[name] = nbytes
        return name

    def workspace(self, shape: Shape, dtype: Dtype = FLOAT32, order: Order | None = None) -> View:
        storable = dtype if can_store(dtype, self.info) else FLOAT32
        view = View.dense(shape, storable, order)
        return view._replace(operand=self.reserve(view.size * view.itemsize))

    def table(self, data: NDArray[np.uint8]) -> Span:
        name = f"table {len(self.schedule.tables)}"
        self.schedule.tables[name] = data
        return Span(name, 0, data.nbytes)

    def copy(self, x: View, y: View) -> None:
        if not y.size:
            return
        if convert.takes(x, y):
            self.launch(convert.dispatches(x, y, self.info))
            return
        walk = chain.walk_of({"a": x, "y": y})
        if axis := transpose.turning_axis(walk, self.target):
            self.launch(transpose.dispatches(walk, axis, self.info))
        else:
            self.launch(chain.dispatches(COPY, walk, self.target))

    def move(self, x: View, y: View) -> None:
        """Copy an operand of the op itself. Contiguous memory takes no shader."""
        if y.size and (x.dtype, x.strides) == (y.dtype, y.strides) and y.is_dense(y.order):
            spans = [Span(v.operand, v.offset * v.itemsize, v.size * v.itemsize) for v in (x, y)]
            self.schedule.transfers.append(Transfer.of(*spans))
        else:
            self.copy(x, y)

    def copied(self, x: View, order: Order | None = None) -> View:
        dense = self.workspace(x.shape, x.dtype, order)
        self.copy(x, dense)
        return dense

    def dense(self, x: View, order: Order | None = None) -> View:
        """Returns x if it is dense in this order, or else a copy that is."""
        return x if x.is_dense(order) else self.copied(x, order)

    def plain(self, x: View, order: Order | None = None) -> View:
        """Returns x if it is dense float32, or else a copy that is."""
        if x.dtype == FLOAT32:
            return self.dense(x, order)
        self.copy(x, wide := self.workspace(x.shape, FLOAT32, order))
        return wide

    @contextlib.contextmanager
    def writing_plain(self, y: View) -> Iterator[View]:
        """Yields y if it is float32 in C order, or else such a workspace, which is then copied to
        y.
        """
        plain = y if y.dtype == FLOAT32 and y.is_dense() else self.workspace(y.shape)
        yield plain
        if plain is not y:
            self.copy(plain, y)

    def forward(self, x: View, axis: int) -> View:
        """Returns x, or a copy of it if its stride on this axis is negative."""
        return x if x.strides[axis] >= 0 else self.copied(x)

    @contextlib.contextmanager
    def writing(self, y: View, order: Order | None = None, direct: bool = False) -> Iterator[View]:
        """Yields y if it is dense in this order or `direct`, or else a dense workspace, which is
        then copied to y.
        """
        dense = y if direct or y.is_dense(order) else self.workspace(y.shape, y.dtype, order)
        yield dense
        if dense is not y:
            self.copy(dense, y)

    @contextlib.contextmanager
    def storable(self, y: View) -> Iterator[View]:
        """Yields y if every kernel can write it, or else a workspace, which is then copied to y.

        Only the chain writes with a negative stride, or float16 without 16-bit stores.
        """
        direct = can_store(y.dtype, self.info) and min(y.strides, default=0) >= 0
        result = y if direct else self.workspace(y.shape, y.dtype, y.order)
        yield result
        if result is not y:
            self.copy(result, y)

    def pack(self, packing: Packing, *plain: View) -> list[View]:
        """The views of the packed weights. Only constant weights are packed ahead of time."""
        if all(view.constant for view in plain):
            self.packed = Packed(tuple([view.operand for view in plain]), packing)
            return list(plain)
        packed = [View((), (), FLOAT32, operand=self.reserve(packing.nbytes)) for _ in plain]
        for source, target in zip(plain, packed, strict=True):
            self.add(packing.schedule(self.info).on(plain=source, w=target))
        return packed
