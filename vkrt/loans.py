"""NumPy arrays that lie in staging memory, and keep it from being used for anything else."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkrt.memory import Buffer

PAGE = mmap.PAGESIZE
_MAP_FIXED = 0x10

# The address and the size of each result that is alive. The callback is built in.
_results: dict[weakref.ref["Loan"], tuple[int, int]] = {}
_forking = threading.local()


class Lender:
    """A closed device frees its memory once nothing holds its lender."""


class Loan:
    """What such an array has as its base."""

    def __init__(self, lender: Lender, buffer: Buffer, data: NDArray[Any]) -> None:
        self.lender, self.buffer = lender, buffer
        self.__array_interface__ = data.__array_interface__


def lend_input(lender: Lender, buffer: Buffer, data: NDArray[Any]) -> NDArray[Any]:
    """`data`, which is all of the buffer, as a read-only array that `buffer_of` knows."""
    data.flags.writeable = False
    return np.asarray(Loan(lender, buffer, data))


def buffer_of(lender: Lender, array: NDArray[Any]) -> Buffer | None:
    """The buffer whose bytes are this array's in C order, if it came from `lend_input`."""
    first: Any = array.base if isinstance(array.base, np.ndarray) else array
    loan = first.base
    if not isinstance(loan, Loan) or loan.lender is not lender or weakref.ref(loan) in _results:
        return None
    return loan.buffer if array.flags.c_contiguous and array.nbytes == loan.buffer.size else None


def lend_result(lender: Lender, buffer: Buffer, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`data` as an array for the user to keep. It must share its pages with nothing else."""
    loan = Loan(lender, buffer, data)
    _results[weakref.ref(loan, _results.pop)] = data.ctypes.data, data.size
    return np.asarray(loan)


def result_bytes() -> int:
    return sum([size for _, size in list(_results.values())])


def _copy_results() -> None:
    """A driver's memory is missing in a forked child, or else is shared with the parent."""
    _forking.copies = [
        (address, ctypes.string_at(address, size))
        for alive, (address, size) in _results.copy().items()
        if (_held := alive())
    ]


def _drop_copies() -> None:
    _forking.copies = []


def _restore_results() -> None:
    """In the child, put private memory with the same values at the same addresses."""
    for address, values in _forking.copies:
        place, size = ctypes.c_void_p(address), ctypes.c_size_t(len(values))
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        access = mmap.PROT_READ | mmap.PROT_WRITE
        ctypes.CDLL(None).mmap(place, size, access, flags, -1, ctypes.c_long(0))
        ctypes.memmove(address, values, len(values))
    _results.clear()
    _drop_copies()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_copy_results, after_in_parent=_drop_copies, after_in_child=_restore_results
    )
