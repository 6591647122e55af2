"""The samples with which PyTorch tests its own ops, and what is known about them."""

import itertools
from pathlib import Path

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2, torch.int64: 2e-4, torch.bool: 2e-4}
TOLERANCES[torch.complex64] = 2e-4
_UNDEFINED = ("empty", "resize", "_batch_norm_with_update", "jiterator")
_OF_ANY_PHASE = ("svd", "svd_lowrank", "pca_lowrank", "linalg.svd")  # So they have no gradient.
_DIFFERENT = {
    "topk-int64": "the order of ties is not defined",
    "msort-float16": "the order of ties is not defined",
    "pow-float16": "eager's intermediates overflow",
    "nn.functional.soft_margin_loss-float16": "eager's intermediates overflow",
    "grid_sampler_2d-float16": "eager rounds the coordinates",
    "grid_sampler_3d-float16": "eager rounds the coordinates",
    "nn.functional.normalize-float16": "the gradient over one element is 0, less rounding",
    "nn.functional.layer_norm-float32": "the gradient over one element is 0, less rounding",
}


def floor(file):
    lines = Path(__file__).with_name(file).read_text("utf-8").splitlines()[1:]
    return {f"{name}-{dtype}" for name, *dtypes in map(str.split, lines) for dtype in dtypes}


def cases(must_run, always_differ=True):
    """An op, a type, and whether it must run on the device."""
    for dtype, op in itertools.product(TOLERANCES, op_db):
        is_defined = not op.has_nondeterministic_output and not any(
            w in op.name for w in _UNDEFINED
        )
        if dtype.is_complex and op.name in _OF_ANY_PHASE:
            continue
        if is_defined and dtype in op.supported_dtypes("cpu"):
            name = f"{op.full_name}-{dtype}".replace("torch.", "")
            reason = _DIFFERENT.get(name, "")
            known = pytest.mark.xfail(
                bool(reason), reason=reason, raises=AssertionError, strict=always_differ
            )
            yield pytest.param(op, dtype, name in must_run, id=name, marks=known)


def some_samples(op, dtype):
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    return samples[len(samples) // 3 :: len(samples) // 2 + 1]
