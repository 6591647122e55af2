"""The samples with which PyTorch tests its own ops, through `torch.compile`, in both passes."""

import pytest

pytest.importorskip("timm", reason="`make test-models` installs what PyTorch's samples need")

import torch

from tests.models.samples import TOLERANCES, cases, floor, some_samples
from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.support import assert_same, both_passes, compiled

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("op", "dtype", "must_run_on_the_device"), [*cases(floor("opinfo_floor.txt"))]
)
def test_an_op(op, dtype, must_run_on_the_device):
    for sample in some_samples(op, dtype):
        torch.compiler.reset()
        expected = both_passes(op.op, sample.input, *sample.args, **sample.kwargs)
        ours = compiled(lambda *args, **kwargs: op.op(*args, **kwargs))
        try:
            found = both_passes(ours, sample.input, *sample.args, **sample.kwargs)
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
            pytest.skip("Dynamo does not trace it")
        except Exception as failure:
            if "is strict, and lacks" in str(failure) and not must_run_on_the_device:
                pytest.skip("PyTorch runs it")
            raise
        assert_same(found, expected, TOLERANCES[dtype])
