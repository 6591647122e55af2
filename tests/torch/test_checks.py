"""Values that eager PyTorch refuses, in ops that reach the handlers decomposed."""

import pytest
import torch
from torch.nn import functional

from tests.torch.support import assert_same, both_passes, compiled

CASES = {
    "input": (lambda x, p: functional.binary_cross_entropy(x * p, x), 0.5, [9.0, -1.0, torch.nan]),
    "target": (lambda x, p: functional.binary_cross_entropy(x, x * p), 0.5, [9.0, -1.0]),
    "index_add": (lambda x, at: x.index_add(0, at, x[1:], alpha=2), 0, [-1, 2]),
    "index_copy": (lambda x, at: x.index_copy(0, at, x[1:]), 0, [-1, 2]),
    "max_unpool": (
        lambda x, at: functional.max_unpool1d(x[:, None], torch.stack([at, at * 0]), 2),
        1,
        [-1, 2],
    ),
}


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(("function", "good", "bad"), CASES.values(), ids=CASES)
def test_a_bad_value_raises_eagers_error(function, good, bad, trains):
    ours, x = compiled(function), torch.tensor([0.25, 0.5], requires_grad=trains)
    for value in bad:
        with pytest.raises((RuntimeError, IndexError)) as eager:
            function(x, torch.tensor([value]))
        with pytest.raises(eager.type, match=r"between 0 and 1|index"):
            ours(x, torch.tensor([value]))
    given = x, torch.tensor([good])
    assert_same(both_passes(ours, *given), both_passes(function, *given))
