"""The device memory that a plan may take."""

from typing import NamedTuple

from vkrt import OutOfMemoryError


class Budget(NamedTuple):
    nbytes: int
    given: bool
    """Whether the user set it. Otherwise it is what the device has free."""


class OverBudgetError(OutOfMemoryError):
    """No division of the graph fits."""
