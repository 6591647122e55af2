"""The ways in which a dispatch fails on the interpreter.

None is a `vkrt.Error`, so vkconv never answers one by trying another kernel.
"""


class ExecutionError(Exception):
    """A kernel did something wrong, or something that the interpreter does not model."""


class UnknownInstructionError(ExecutionError):
    """An opcode, an operand or a modifier that the interpreter does not implement."""


class StrayAccessError(ExecutionError):
    """An access outside the dispatch's ranges, or outside shared or scratch memory."""


class RaceError(ExecutionError):
    """Two waves used a place in shared memory between the same barriers, and one wrote to it."""
