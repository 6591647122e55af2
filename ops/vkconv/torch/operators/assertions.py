"""Assertions, which compute nothing."""

from vkconv.compiler import guards
from vkconv.core.dtypes import BOOL
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import as_type
from vkconv.torch.registry import handles, require


@handles("_assert_tensor_metadata")
def assert_type(x: Tensor, *wanted: object) -> None:
    """Tracing has checked it."""


@handles("_assert_async _assert_async.msg")
def assert_true(x: Tensor, message: str = "Expected a nonzero value, but got zero") -> None:
    require(x.size == 1, "other than one element")
    guards.require(as_type(x, BOOL), RuntimeError, message.replace("{", "{{").replace("}", "}}"))
