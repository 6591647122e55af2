"""Complex numbers and Fourier transforms under `torch.compile`."""

import pytest
import torch

from tests.torch import complex_cases as cases
from tests.torch.device.support import long
from tests.torch.support import assert_as_eager, assert_same, compiled, dispatches


@pytest.mark.parametrize("function", [cases.masking, *long(*cases.QUICK[1:], *cases.OTHERS)])
def test_both_passes_are_eagers(function):
    assert_as_eager(function, *cases.operands())


@pytest.mark.filterwarnings("ignore:.*signal is shorter")
@pytest.mark.parametrize("options", [*cases.ISTFTS, *long(*cases.ALL_ISTFTS[::5])], ids=str)
def test_any_istft_takes_few_dispatches(options):
    istft, *operands = cases.istft_call(*options)
    ours = compiled(istft)
    assert dispatches(lambda: ours(*operands)) <= 10
    assert_same(ours(*operands), istft(*operands), 1e-5)


def test_operands_may_be_conjugated_and_transposed():
    a, b, _ = (each.detach() for each in cases.operands())
    found, expected = (run(a.mH, b.mT) for run in (compiled(torch.mul), torch.mul))
    assert_same(found, expected)
    assert found.stride() == expected.stride()


@pytest.mark.slow
def test_a_complex_weight_may_change_unseen():
    layer, x = torch.nn.Linear(4, 2, dtype=torch.complex64), cases.operands()[0]
    ours = compiled(layer, dynamic=True)
    with torch.no_grad():
        for rows in (3, 2):
            assert_same(ours(x[:rows]), layer(x[:rows]))
            layer.weight.data.imag.add_(1)


@pytest.mark.slow
def test_an_op_that_lacks_complex_numbers_is_left_to_pytorch():
    with pytest.warns(RuntimeWarning, match="aten.tan.default with torch.complex64"):
        assert_as_eager(lambda a: (a * a).tan() * a, cases.operands()[0], strict=False)
