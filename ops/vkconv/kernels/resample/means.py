"""Windows that are means. Their sums are divided once, since a weight such as 1/3 is rounded."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.chain import call
from vkconv.ir.op import with_size
from vkconv.ir.rules import Rule
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise.lower import evaluate


@dataclass(frozen=True)
class Unweighted(Rule):
    """The windows of another rule, with weights of 1."""

    rule: Rule

    @classmethod
    def of(cls, rule: Rule) -> "Unweighted":
        return cls(rule.size, rule.outputs, rule)

    @property
    def step(self) -> int:
        return self.rule.step

    @property
    def most_taps(self) -> int:
        return self.rule.most_taps

    def table(self) -> NDArray[Any]:
        table = self.rule.table()
        return self._entries(table["start"], table["taps"])


def needs_division(rules: Mapping[int, Rule]) -> bool:
    """Whether all windows are means, and some have a weight that float32 cannot hold."""
    if any(rule.weights() is not None for rule in rules.values()):
        return False
    rounded = False
    for rule in rules.values():
        table = rule.table()
        weights = table["first_weight"]
        if not np.array_equal(weights, table["other_weight"]):
            return False
        if not np.array_equal(weights, 1 / divisors(table)):
            return False
        rounded |= bool((np.frexp(weights)[0] != 0.5).any())
    return rounded


def divisors(table: NDArray[Any]) -> NDArray[np.float32]:
    """The whole number that each window's sum is divided by."""
    return np.rint(1 / table["first_weight"])  # type: ignore[no-any-return]


def divide(builder: ScheduleBuilder, rules: Mapping[int, Rule], sums: View, y: View) -> None:
    """Divides sums that took several passes by the sizes of their windows."""
    factors, ones = [], (1,) * len(y.shape)
    for axis, rule in rules.items():
        own = divisors(rule.table())
        own = own[:1] if (own == own[0]).all() else own
        factors.append(own.reshape(with_size(ones, axis, len(own))))
    products = functools.reduce(np.multiply, factors)
    table = builder.table(products.ravel().view(np.uint8))
    by = View.dense(products.shape, FLOAT32)._replace(operand=table.operand)
    evaluate(builder, call("div", "a", "b"), y, sums, by)
