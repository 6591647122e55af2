"""A runtime that holds each dispatch to the spans that it declares.

The validation layer knows whole Vulkan buffers, and not these spans. So here a dispatch runs
alone, on copies of its operands in which all else is NaN, guard bands on both sides included.
"""

from collections import deque

import numpy as np

import vkrt

POISON = 0xFF  # A NaN in float32 and in float16.
BAND = 4096


class GuardedRuntime(vkrt.Runtime):
    def allocate(self, size):
        buffer = super().allocate(size)
        self.put(buffer, np.full(size, POISON, np.uint8))
        return buffer

    def put(self, buffer, data):
        self.copy(self.upload(data, np.uint8), buffer)

    def record(self, steps, buffers):
        return list(steps)

    def run(self, steps, buffers):
        for step in steps:
            self._run_alone(step, buffers)

    def _run_alone(self, step, buffers):
        touched = {buffers[binding[0]] for binding in step.bindings}
        values = {buffer: self.download(buffer) for buffer in touched}
        before = {buffer: np.full(buffer.size + 2 * BAND, POISON, np.uint8) for buffer in touched}
        writable = {buffer: np.zeros(buffer.size + 2 * BAND, bool) for buffer in touched}
        for operand, start, end, written, _ in step.bindings:
            buffer = buffers[operand]
            # A span may end with the rest of a 32-bit word, which is always the buffer's own.
            assert 0 <= start <= end <= -(-buffer.size // 4) * 4, f"{operand} leaves its buffer"
            declared = values[buffer][start:end]
            before[buffer][BAND + start :][: declared.size] = declared
            writable[buffer][BAND + start : BAND + end] |= written

        banded = {buffer: self.upload(before[buffer], np.uint8) for buffer in touched}
        inner = {
            name: vkrt.Buffer(outer.block, outer.offset + BAND, buffer.size, deque())
            for name, buffer in buffers.items()
            if (outer := banded.get(buffer))
        }
        self.synchronize()
        super().run([step], inner)
        self.synchronize()

        for buffer in touched:
            after, allowed = self.download(banded[buffer]), writable[buffer]
            stray = np.flatnonzero((after != before[buffer]) & ~allowed) - BAND
            assert not stray.size, f"{step} wrote to bytes {stray}"
            if allowed.any():
                self.put(buffer, np.where(allowed[BAND:-BAND], after[BAND:-BAND], values[buffer]))
