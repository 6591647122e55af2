"""The samples with which PyTorch tests its own ops, through `torch.compile`, in both passes."""

import itertools
from pathlib import Path

import pytest

pytest.importorskip("timm", reason="`make test-models` installs what PyTorch's samples need")

import torch
from torch.testing._internal.common_methods_invocations import op_db

from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.support import assert_same, both_passes, compiled

pytestmark = pytest.mark.models

_TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2, torch.int64: 2e-4, torch.bool: 2e-4}
_UNDEFINED = ("empty", "resize", "_batch_norm_with_update", "jiterator")
_DIFFERENT = {
    "topk-int64": "the order of ties is not defined",
    "msort-float16": "the order of ties is not defined",
    "pow-float16": "eager's intermediates overflow",
    "nn.functional.soft_margin_loss-float16": "eager's intermediates overflow",
    "nn.functional.normalize-float16": "the gradient over one element is 0, less rounding",
    "nn.functional.layer_norm-float32": "the gradient over one element is 0, less rounding",
}
_FLOOR = {
    f"{name}-{dtype}"
    for line in Path(__file__).with_name("opinfo_floor.txt").read_text("utf-8").splitlines()[1:]
    for name, *dtypes in [line.split()]
    for dtype in dtypes
}


def cases():
    for dtype, op in itertools.product(_TOLERANCES, op_db):
        is_defined = not op.has_nondeterministic_output and not any(
            w in op.name for w in _UNDEFINED
        )
        if is_defined and dtype in op.supported_dtypes("cpu"):
            name = f"{op.full_name}-{dtype}".replace("torch.", "")
            reason = _DIFFERENT.get(name, "")
            known = pytest.mark.xfail(
                bool(reason), reason=reason, raises=AssertionError, strict=True
            )
            yield pytest.param(op, dtype, name in _FLOOR, id=name, marks=known)


@pytest.mark.parametrize(("op", "dtype", "must_run_on_the_device"), cases())
def test_an_op(op, dtype, must_run_on_the_device):
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    for sample in samples[len(samples) // 3 :: len(samples) // 2 + 1]:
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
        assert_same(found, expected, _TOLERANCES[dtype])
