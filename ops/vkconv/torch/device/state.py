"""The device's one record: adding to it, ending it, and reading and writing tensors' values."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

import vkrt
from vkconv.compiler.plans import Sharing
from vkconv.compiler.stages import StageSetup
from vkconv.core import context
from vkconv.core.precision import Precision
from vkconv.torch import internals, transfer
from vkconv.torch.device import cells, forms, recipes
from vkconv.torch.device.cards import CardChoice
from vkconv.torch.device.cells import Cell, Geometry, Member, cell_of
from vkconv.torch.device.recipes import Bound, Recipe
from vkconv.torch.device.record import Record
from vkconv.torch.device.running import RecordRunner
from vkconv.torch.device.salvage import salvage
from vkconv.torch.device.steps import padded
from vkconv.torch.internals import OpOverload
from vkconv.torch.types import OutOfRangeError

_LONG, _TOO_LONG = 1024, 16384
"""A long record ends where its first op comes again, so that a loop's records are alike."""
_SHARE_OF_UPLOADS = 1 / 8  # With this much of the memory in its inputs, a record is long too.


class State:
    """Callers hold the lock."""

    def __init__(
        self, device: int | str | context.Device | None, precision: Precision, memory: int | None
    ) -> None:
        self.lock = threading.RLock()
        self.generator = torch.Generator()
        self.generator.manual_seed(torch.initial_seed())
        self.numbers_vary = False
        """Whether the present op is one of an optimizer's."""
        self.card = CardChoice(device)
        self._options = precision, memory
        self._runner: RecordRunner | None = None
        self._record: Record | None = None
        self._first: tuple[Recipe | None, Cell | None] | None = None

    @property
    def runner(self) -> RecordRunner:
        """The device is opened on first use, so that a program can fork before that."""
        if self._runner is None:
            precision, memory = self._options
            self._runner = RecordRunner(StageSetup(self.card.open(), Sharing(), precision, memory))
        return self._runner

    @property
    def device(self) -> context.Device:
        return self.runner.setup.device

    def bound(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Bound:
        if op in forms.LIFTING:
            args, kwargs = forms.lifted(op, args, kwargs)
        if kwargs.get("device") is not None:
            self.card.select(kwargs["device"].index)
        if kwargs.get("generator") is not None:
            kwargs = {**kwargs, "generator": None}
        return recipes.bound(op, args, kwargs, self.device)

    def add(self, call: Bound, generator: torch.Generator | None = None) -> int:
        """The slot of the call's first result."""
        recipe, operands = call
        for at, each in enumerate(operands):
            if type(each) is not forms.Lifted and not each.is_cpu:
                cell = each.untyped_storage().cell
                if cell.base.dtype != each.dtype.to_real():
                    operands[at] = self.read(each)  # It is a view as another type.
                elif cell.member and cell.is_weight and _has_settled(cell):
                    self.settle([cell])
        record = self._record_for(recipe, operands)
        numbers = len(record.numbers)
        slot = record.add(recipe, operands)
        if self.numbers_vary:
            record.likely_to_vary += range(numbers, len(record.numbers))
        if recipe.draws:
            own = generator or self.generator
            keys = torch.randint(-(2**63), 2**63 - 1, [recipe.draws], generator=own, device="cpu")
            record.keys += keys.tolist()
        return slot

    def results(self, recipe: Recipe, slot: int) -> Iterator[torch.Tensor]:
        assert self._record is not None
        for at, (geometry, nbytes) in enumerate(recipe.results, slot):
            tensor, cell = cells.new_tensor(geometry, nbytes)
            if nbytes:
                cell.slot, cell.is_written = at, True
                self._record.cells.append(cell)
            yield tensor

    def assign(self, target: torch.Tensor, slot: int, result: Geometry) -> None:
        """Write a result of the target's shape to it."""
        assert self._record is not None
        cell, view = cell_of(target), Geometry.of(target).as_real()
        is_plain = view.dtype == cell.base.dtype and not cells.is_signed(target)
        if is_plain and result.dtype == target.dtype:
            if view.size:
                self._record.write(cell, view, slot)
            return
        source, own = cells.new_tensor(result, result.size * result.dtype.itemsize)
        self._record.write(own, own.base, slot)
        target.copy_(source)

    def vector(self, size: int, dtype: torch.dtype, step: Callable[[Record], int]) -> torch.Tensor:
        """The result of a step that is no call."""
        record = self._record_for(None, ())
        slot, nbytes = step(record), size * dtype.itemsize
        vector, cell = cells.new_tensor(cells.flat(nbytes, dtype), nbytes)
        record.write(cell, cell.base, slot)
        return vector

    def house(self, tensors: Sequence[torch.Tensor], bundle: torch.Tensor) -> None:
        """From now on, their values are those in the bundle."""
        record, offset = self._record_for(None, ()), 0
        for place, x in enumerate(tensors):
            record.move(cell_of(x), Member(bundle, offset, place, len(tensors)))
            offset += padded(x.numel())

    def flush(self, for_host: Sequence[Cell] = ()) -> None:
        """Start the work that has been recorded. An op that fails ends it, as `salvage` says."""
        if (record := self._record) is None:
            return
        with internals.without_torch_function():
            if error := self._failure(record, for_host):
                salvage(record, self.runner, f"this tensor has no values, after the error: {error}")
        self._end(record)
        if error:
            raise error

    def _failure(self, record: Record, for_host: Sequence[Cell]) -> Exception | None:
        """PyTorch's errors are new ones, since a traceback holds the memory of the run."""
        try:
            self.runner.run(record, for_host)
        except vkrt.OutOfMemoryError as error:
            self.runner.clear()
            return out_of_memory(error)
        except IndexError as error:
            return OutOfRangeError(str(error))
        except Exception as error:
            return error
        return None

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its values on the CPU. They may be the cell's own, so don't write."""
        cell, offset = cell_of(tensor), 0
        if (member := cell.member) is not None and tensor.dtype == cell.base.dtype:
            cell, offset = cell_of(member.bundle), member.offset
        view = Geometry.of(tensor).moved(offset)
        is_whole = (
            view.size >= cell.base.size or cell.base.size * view.dtype.itemsize <= cells.SMALL
        )
        self.settle([cell], fetch=is_whole)
        if is_whole or cell.value is None or view.dtype != cell.base.dtype or not view.size:
            return cells.view_on_host(tensor, cell.on_host(), offset)
        part = view.taken(cell.value, cell.base)
        part = part if part.storage.buffer is None else part.copy()
        host = transfer.downloaded(part, view.dtype, view.order)
        return -host if tensor.is_neg() else host

    def settle(self, needed: Sequence[Cell], fetch: bool = True) -> None:
        """Give each cell a value of its own."""
        if any(cell.is_written or cell.patches or cell.member for cell in needed):
            self.flush(needed if fetch else ())
        for cell in needed:
            if (member := cell.member) is not None:
                bundle = cell_of(member.bundle)
                view = cell.base.moved(member.offset).taken(
                    bundle.argument(self.device), bundle.base
                )
                cell.hold(view.copy())
                cell.rest = bundle.rest

    def load(self, cell: Cell, host: torch.Tensor, may_keep: bool) -> None:
        """Give a cell all its values, in a dense tensor that covers its storage."""
        if self._record is not None:
            self._record.release(cell)
        host = transfer.as_real(host)
        cell.base, value = Geometry.of(host)._replace(offset=0), None
        if host.nbytes > cells.SMALL and not cell.is_weight:  # A weight may yet be packed.
            value = cells.uploaded(host, self.device)
        if value is None:
            cell.hold(None, host if may_keep else host.clone())
            return
        cell.hold(value)
        if self._record is not None:
            self._record.input_bytes += host.nbytes

    def _record_for(self, recipe: Recipe | None, operands: Sequence[Any]) -> Record:
        record = self._record
        if record is not None and recipe is not None:
            is_full = record.input_bytes > _SHARE_OF_UPLOADS * record.device.info.memory
            is_long = is_full or len(record.steps) >= _LONG
            repeats = is_long and self._first == (recipe, _weight_among(operands))
            if repeats or len(record.steps) >= _TOO_LONG:
                self.flush()
                record = None
        if record is None:
            record, self._first = Record(self.device), None
            self._record = record
        if self._first is None or (self._first[1] is None and _weight_among(operands)):
            self._first = recipe, _weight_among(operands)
        return record

    def _end(self, record: Record) -> None:
        for cell in record.moved:
            if (member := cell.member) is not None:
                cell.hold(None)
                cell.member = member
        for cell in record.cells:
            cell.slot, cell.is_written, cell.patches = None, False, ()
        self._record = self._first = None


def out_of_memory(error: vkrt.OutOfMemoryError) -> Exception:
    theirs: Exception = torch.OutOfMemoryError(f"{cells.NAME} out of memory: {error}")
    return theirs


def _has_settled(weight: Cell) -> bool:
    """Whether a member's bundle has been left alone for so long that it should be packed."""
    assert weight.member is not None
    bundle = cell_of(weight.member.bundle)
    return not bundle.is_written and bundle.rest >= weight.patience()


def _weight_among(operands: Sequence[Any]) -> Cell | None:
    for each in operands:
        is_ours = isinstance(each, torch.Tensor) and not each.is_cpu
        if is_ours and (cell_of(each).is_weight or isinstance(each, torch.nn.Parameter)):
            return cell_of(each)
    return None
