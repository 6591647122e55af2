"""Uploads and downloads. The host copies and waits without the device's lock."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vkrt import loans
from vkrt.allocator import Allocator
from vkrt.errors import OutOfMemoryError
from vkrt.gate import Gate, locked, unlocked
from vkrt.heaps import CACHED, COHERENT
from vkrt.loans import PAGE, Lender
from vkrt.memory import Buffer
from vkrt.pool import Pool
from vkrt.queue import Queue, Queues, copy_command

LARGE = 1 << 20
"""A smaller transfer takes less time than a submission of its own, or than lending its memory."""
RING_BYTES = 256 << 20
"""The most staging memory that unfinished uploads hold."""
MOST_STAGED = 2 << 30
"""The most staging memory for downloads and held inputs. Half may be results that users keep."""


class Download(NamedTuple):
    """A buffer's bytes on their way to the host. Nothing may write to it until they are there."""

    transfers: "Transfers"
    queue: Queue
    ticket: int
    buffer: Buffer
    part: slice | None
    """Where in `buffer` the host will find the bytes. If there was no staging memory for them, it
    is None, and they are still to come in pieces.
    """

    def wait(self) -> None:
        self.transfers.wait(self)

    def view(self) -> NDArray[np.uint8]:
        """The bytes, for reading while this object lives."""
        return self.transfers.view(self) if self.part else self.take()

    def take(self) -> NDArray[np.uint8]:
        """The bytes as an array that nothing else changes. Call it once."""
        return self.transfers.take(self)


class Transfers:
    def __init__(self, gate: Gate, allocator: Allocator, queues: Queues) -> None:
        self.gate, self.lender = gate, Lender()
        self._allocator, self._queues = allocator, queues
        self.bytes_uploaded = self.bytes_downloaded = 0
        host = allocator.downloads
        self._ring_bytes = min(RING_BYTES, host.capacity // 16)
        self._piece_bytes = self._ring_bytes // 4 // PAGE * PAGE
        self._most_staged = min(MOST_STAGED, host.capacity // 4)
        # Without coherence, a user's writes could leave the cache later, over another download.
        self._lends = host.kind.has(CACHED | COHERENT) and not allocator.reads_directly

    @unlocked
    def upload(self, array: NDArray[Any], dtype: DTypeLike) -> Buffer:
        pool, size = self._allocator.pool, array.size * np.dtype(dtype).itemsize
        held = loans.buffer_of(self.lender, array) if array.dtype == dtype else None
        if held and pool.mapped:
            return held
        buffer = self._allocate_target(size)
        if held:
            self._send(held, buffer, 0)
        elif pool.mapped:
            buffer.write(array, dtype)
        elif size > self._piece_bytes:
            data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
            for start in range(0, size, self._piece_bytes):
                piece = data[start : start + self._piece_bytes]
                self._send(self._staged(piece, np.uint8, piece.size), buffer, start)
        elif size:
            self._send(self._staged(array, dtype, size), buffer, 0)
        return buffer

    @unlocked
    def hold(self, array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        size = array.size * np.dtype(dtype).itemsize
        if size < LARGE or (buffer := self._allocate_to_hold(size)) is None:
            return np.array(array, dtype, order="C")
        buffer.write(array, dtype)
        return loans.lend_input(self.lender, buffer, buffer.host.view(dtype).reshape(array.shape))

    @locked
    def fetch(self, buffers: Sequence[Buffer]) -> list[Download]:
        downloads = [self._download(buffer) for buffer in buffers]
        for each in downloads:
            each.queue.submit(each.ticket)
        self.bytes_downloaded += sum([buffer.size for buffer in buffers])
        return downloads

    @unlocked
    def wait(self, download: Download) -> None:
        download.queue.wait(min(download.ticket, download.queue.submitted))

    @unlocked
    def view(self, download: Download) -> NDArray[np.uint8]:
        self.wait(download)
        return download.buffer.read()[download.part]

    @unlocked
    def take(self, download: Download) -> NDArray[np.uint8]:
        if download.part is None:
            return self._in_pieces(download.buffer)
        data = self.view(download)
        is_lent = self._lends and data.size >= LARGE
        if is_lent and loans.result_bytes() + data.size <= self._most_staged // 2:
            return loans.lend_result(self.lender, download.buffer, data)
        return data.copy()

    def _staged(self, array: NDArray[Any], dtype: DTypeLike, size: int) -> Buffer:
        """The values in the ring. If that is full, the oldest uploads have to finish first."""
        while not isinstance(stage := self._from_ring(size), Buffer):
            self._queues.compute.wait(stage)
        stage.write(array, dtype)
        return stage

    @locked
    def _from_ring(self, size: int) -> Buffer | int:
        """Room in the ring, or else the ticket to wait for."""
        ring, compute = self._allocator.uploads, self._queues.compute
        ring.collect(compute.completed)
        if ring.bytes_in_flight + size > self._ring_bytes:
            ring.collect(completed := compute.poll())
            is_full = ring.bytes_in_flight + size > self._ring_bytes
            if is_full and (oldest := compute.submit(ring.oldest_ticket)) > completed:
                return oldest
        return self._allocator.allocate(ring, size)

    @locked
    def _allocate_target(self, size: int) -> Buffer:
        buffer = self._allocator.allocate(self._allocator.pool, size)
        self.bytes_uploaded += size
        return buffer

    @locked
    def _allocate_to_hold(self, size: int) -> Buffer | None:
        pool = self._allocator.pool
        if not pool.mapped:
            return self._spare(self._allocator.uploads, size)
        if buffer := self._spare(pool, size) if size <= self._piece_bytes else None:
            self.bytes_uploaded += size
        return buffer

    @locked
    def _send(self, stage: Buffer, target: Buffer, offset: int) -> None:
        compute, uploads = self._queues.compute, self._queues.uploads
        if uploads is None or stage.size < LARGE:
            compute.copy(stage, 0, target, offset, stage.size)
            return
        # The next batch of shaders follows the copy, so that batch's ticket stands for both.
        uploads.flush()
        stage.lease.ticket = target.lease.ticket = compute.follow(uploads.submitted + 1)
        uploads.add(copy_command(stage, 0, target, offset, stage.size))
        uploads.flush()

    def _download(self, source: Buffer) -> Download:
        size, compute = source.size, self._queues.compute
        if self._allocator.reads_directly:
            return Download(self, compute, source.lease.ticket, source, slice(size))
        # A large one gets whole pages, which a forked child can replace.
        room = size + 2 * PAGE if size >= LARGE else size
        if size and (stage := self._spare(self._allocator.downloads, room)):
            return self._download_to(stage, source, 0, size)
        return Download(self, compute, source.lease.ticket, source, None)

    def _download_to(self, stage: Buffer, source: Buffer, start: int, size: int) -> Download:
        compute, downloads = self._queues.compute, self._queues.downloads
        offset = -stage.host.ctypes.data % PAGE if stage.size > size else 0
        part = slice(offset, offset + size)
        if downloads is None or size < LARGE:
            compute.copy(source, start, stage, offset, size)
            return Download(self, compute, stage.lease.ticket, stage, part)
        downloads.follow(source.lease.ticket)
        ticket = downloads.add(copy_command(source, start, stage, offset, size), source, stage)
        return Download(self, downloads, ticket, stage, part)

    def _spare(self, pool: Pool, size: int) -> Buffer | None:
        """A buffer that a transfer can do without, if there is memory for it."""
        if not self._may_stage(size):
            for each in (self._allocator.uploads, self._allocator.downloads):
                each.collect(self._queues.compute.completed)
            if not self._may_stage(size):
                return None
        try:
            return self._allocator.allocate(pool, size)
        except OutOfMemoryError:
            return None

    def _may_stage(self, size: int) -> bool:
        in_use = self._allocator.uploads.bytes_in_use + self._allocator.downloads.bytes_in_use
        return in_use + size <= self._most_staged

    def _in_pieces(self, source: Buffer) -> NDArray[np.uint8]:
        data = np.empty(source.size, np.uint8)
        for start in range(0, source.size, self._piece_bytes):
            into = data[start : start + self._piece_bytes]
            piece = self._fetch_piece(source, start, into.size)
            into[:] = self.view(piece)
        return data

    @locked
    def _fetch_piece(self, source: Buffer, start: int, size: int) -> Download:
        stage = self._allocator.allocate(self._allocator.downloads, size)
        piece = self._download_to(stage, source, start, size)
        piece.queue.submit(piece.ticket)
        return piece
