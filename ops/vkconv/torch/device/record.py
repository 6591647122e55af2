"""The ops that have been called and have not run yet."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from vkconv.core.context import Device
from vkconv.core.tensor import Tensor
from vkconv.torch import transfer
from vkconv.torch.device import cells
from vkconv.torch.device.cells import Cell, Geometry, Member, cell_of
from vkconv.torch.device.forms import Lifted
from vkconv.torch.device.recipes import Recipe
from vkconv.torch.device.steps import (
    INPUT,
    NUMBER,
    Bundled,
    MemberNorms,
    Operand,
    Patched,
    Signed,
    Step,
    Taken,
    Viewed,
    Zeros,
)


class Pending(NamedTuple):
    """What a record has done to a cell so far."""

    slot: int | None
    is_written: bool
    patches: Sequence[tuple[Geometry, int]]
    member: Member | None

    @classmethod
    def of(cls, cell: Cell) -> "Pending":
        return cls(cell.slot, cell.is_written, cell.patches, cell.member)

    def restore(self, cell: Cell) -> None:
        cell.slot, cell.is_written, cell.patches, cell.member = self


class Record:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.inputs: list[Cell | Tensor] = []
        """A cell's value is taken as the record runs, when it is known whether that changes it."""
        self.numbers: list[float] = []
        self.likely_to_vary: list[int] = []
        """Places among the numbers."""
        self.keys: list[int] = []
        self.cells: list[Cell] = []
        """Those that have a slot or patches."""
        self.moved: list[Cell] = []
        """The cells that have gone into a bundle. They keep their old values until it has run."""
        self.history: list[tuple[int, Cell, Pending]] = []
        """For each change of a cell: the number of steps by then, and its state before."""
        self.input_bytes = 0
        """Of what has been uploaded for it."""
        self._slots = 0

    def add(self, recipe: Recipe, operands: Sequence[torch.Tensor | Lifted]) -> int:
        """The slot of the first result."""
        numbers = len(self.numbers)
        try:
            step = recipe, *map(self._operand, operands)
        except BaseException:
            del self.numbers[numbers:]
            raise
        return self._step(step, len(recipe.results))

    def join(self, tensors: Sequence[torch.Tensor]) -> int:
        return self._step(
            Bundled(tuple([(self._operand(x), Geometry.of(x).order) for x in tensors]))
        )

    def norms(self, bundle: torch.Tensor, sizes: tuple[int, ...], order: float) -> int:
        return self._step(MemberNorms(self._slot_of(cell_of(bundle)), sizes, order))

    def move(self, cell: Cell, member: Member) -> None:
        self._note(cell)
        self.moved.append(cell)
        Pending(None, False, (), member).restore(cell)
        cell.rest = 0

    def write(self, cell: Cell, view: Geometry, slot: int) -> None:
        """The view has the cell's type."""
        self._note(cell)
        if (member := cell.member) is not None:
            old = (
                None if view == cell.base else self._step(Taken(self._in_bundle(member, cell.base)))
            )
            cell.slot, cell.is_written, cell.member, cell.rest = old, True, None, 0
            self.cells.append(cell)
        elif cell.slot is None and not cell.patches:
            self.cells.append(cell)
        if view == cell.base or view.view == cell.base.view:
            cell.slot, cell.is_written, cell.patches = slot, True, ()
        elif view.size == cell.base.size and view.is_dense():
            target = Viewed(self._step(Zeros(cell.base.shape, cell.base.dtype)), cell.base, view)
            cell.slot, cell.is_written, cell.patches = self._step(Patched(target, slot)), True, ()
        else:
            cell.patches = (*cell.patches, (view, slot))
            if cell.is_written or (cell.value is None and cell.host is None):
                self._slot_of(cell)

    def _operand(self, operand: torch.Tensor | Lifted) -> Operand:
        if isinstance(operand, Lifted):
            self.numbers.append(operand.value)
            return NUMBER
        if operand.is_cpu:
            return self._input(transfer.borrowed(operand.detach().clone()))
        if cells.is_signed(operand):
            return Signed(self._stored(operand), operand.is_conj(), operand.is_neg())
        return self._stored(operand)

    def _stored(self, operand: torch.Tensor) -> int | Viewed:
        cell: Cell = operand.untyped_storage().cell
        view = operand.shape, operand.stride(), operand.dtype, operand.storage_offset()
        if operand.is_complex():
            view = Geometry(*view).as_real()
        if isinstance(operand, torch.nn.Parameter):
            note_weight(operand, cell)
        if cell.member is not None:
            return self._in_bundle(cell.member, Geometry(*view))
        if view == cell.base:
            return self._slot_of(cell)
        view = Geometry(*view)
        if not view.size:
            return self._step(Zeros(view.shape, view.dtype))
        is_at_rest = cell.value is not None or cell.host is not None
        is_at_rest = is_at_rest and not (cell.is_written or cell.patches or cell.is_weight)
        if is_at_rest and view.size < cell.base.size:
            # As an input of its own, each batch of a data set on the device takes the same plan.
            return self._input(view.taken(cell.argument(self.device), cell.base))
        return Viewed(self._slot_of(cell), cell.base, view)

    def _in_bundle(self, member: Member, view: Geometry) -> Viewed:
        bundle = cell_of(member.bundle)
        return Viewed(self._slot_of(bundle), bundle.base, view.moved(member.offset))

    def _slot_of(self, cell: Cell) -> int:
        if cell.slot is None:
            if cell.fault:
                raise RuntimeError(cell.fault)
            self.cells.append(cell)
            is_empty = cell.value is None and cell.host is None
            base = cell.base
            cell.slot = self._step(Zeros(base.shape, base.dtype)) if is_empty else self._input(cell)
        for view, source in cell.patches:
            slot = self._step(Patched(Viewed(cell.slot, cell.base, view), source))
            self._note(cell)
            cell.slot, cell.is_written = slot, True
        cell.patches = ()
        return cell.slot

    def _input(self, source: Cell | Tensor) -> int:
        self.inputs.append(source)
        return self._step(INPUT)

    def _step(self, step: Step, results: int = 1) -> int:
        self.steps.append(step)
        self._slots += results
        return self._slots - results

    def _note(self, cell: Cell) -> None:
        self.history.append((len(self.steps), cell, Pending.of(cell)))

    def release(self, cell: Cell) -> None:
        """Before a cell gets a value from outside the record, which keeps the old one."""
        has_value = cell.value is not None or cell.host is not None
        if has_value and any(each is cell for each in self.inputs):
            old = cell.argument(self.device)
            self.inputs = [old if each is cell else each for each in self.inputs]
        if cell.is_written or cell.patches or cell.member:
            self.history = [change for change in self.history if change[1] is not cell]

    def cut(self, end: int) -> list[Cell]:
        """Undo the steps from this one on. Returns the cells that are left without values."""
        self.steps = self.steps[:end]
        slots = sum([len(step[0].results) if type(step) is tuple else 1 for step in self.steps])
        undone = [(cell, pending) for steps, cell, pending in self.history if steps > end]
        for cell, pending in reversed(undone):
            pending.restore(cell)
        unmade = [own for own in self.cells if own.is_written and (own.slot or 0) >= slots]
        for cell in unmade:
            cell.is_written = False
        return [
            cell
            for cell in (*unmade, *[cell for cell, _ in undone])
            if not cell.is_written and cell.value is cell.host is cell.member is None
        ]


def note_weight(parameter: torch.Tensor, cell: cells.Cell) -> None:
    cell.is_weight = True
    if parameter.requires_grad and torch.is_grad_enabled():
        cell.rest = 0
