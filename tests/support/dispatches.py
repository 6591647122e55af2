"""A real dispatch, for the tests of the runtime."""

from vkconv import DeviceInfo
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.view import View
from vkconv.kernels.copy import convert


def to_float16(count):
    """From the operand "x" to "y"."""
    x, y = (View((count,), (1,), t, operand=n) for t, n in ((FLOAT32, "x"), (FLOAT16, "y")))
    (dispatch,) = convert.dispatches(x, y, DeviceInfo())
    return dispatch
