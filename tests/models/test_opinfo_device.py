"""The samples with which PyTorch tests its own ops, on the device "vk", in both passes.

An op that runs on the CPU has to give the right values too.
"""

import contextlib
import re
import warnings

import pytest

pytest.importorskip("timm", reason="`make test-models` installs what PyTorch's samples need")

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from tests.models.samples import TOLERANCES, cases, floor, some_samples
from tests.torch.conftest import _fresh_torch  # noqa: F401
from tests.torch.device.conftest import _vk  # noqa: F401
from tests.torch.device.support import moved
from tests.torch.support import assert_same, both_passes, tensors

pytestmark = pytest.mark.models

_ONLY_WHEN_COMPILED = ("linspace.tensor_overload", "nn.functional.multi_margin_loss-")
_ONLY_WHEN_COMPILED += ("nn.functional.multilabel_margin_loss-", "nn.functional.unfold-bool")
_ONLY_WHEN_COMPILED += ("matmul-int64", "__rmatmul__-int64")
_FLOOR = {name for name in floor("opinfo_floor.txt") if not name.startswith(_ONLY_WHEN_COMPILED)}
_FLOOR |= floor("opinfo_floor_device.txt")
_NORMS = ("native_layer_norm", "native_batch_norm", "_native_batch_norm_legit")


class Draws(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_seeded = torch.Tag.nondeterministic_seeded in op.tags
        self.count += is_seeded and "attention" not in op.name()
        return op(*args, **(kwargs or {}))


def on_the_device(op, sample):
    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), "vk")
    if op.name == "tensor_split":  # As on CUDA, the places stay on the CPU.
        args = args[0], *sample.args
    return tree_map(lambda x: "vk" if isinstance(x, str) and x == "cpu" else x, (args, kwargs))


def with_its_twin_in_place(op, sample):
    def function(x, *args, **kwargs):
        y = op.op(x, *args, **kwargs)
        if op.inplace_variant and isinstance(y, torch.Tensor) and y.dtype == x.dtype:
            with torch.no_grad():
                return y, op.inplace_variant(x.clone(), *args, **kwargs)
        return y

    return op.op if sample.broadcasts_input or not torch.is_tensor(sample.input) else function


@pytest.mark.parametrize(
    ("op", "dtype", "must_run_on_the_device"), [*cases(_FLOOR, always_differ=False)]
)
def test_an_op(op, dtype, must_run_on_the_device):
    if "sparse" in op.name:
        pytest.skip("the device has no sparse tensors")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for sample in some_samples(op, dtype):
            function = with_its_twin_in_place(op, sample)
            expected = both_passes(function, sample.input, *sample.args, **sample.kwargs)
            with Draws() as draws:
                both_passes(op.op, sample.input, *sample.args, **sample.kwargs)
            args, kwargs = on_the_device(op, sample)
            pair = moved(both_passes(function, *args, **kwargs), "cpu"), expected
            if draws.count:  # The device has other random numbers.
                pair = tree_map_only(torch.Tensor, torch.zeros_like, pair)
            if op.name in _NORMS:  # As on CUDA, the statistics of float16 are float32.
                pair = tree_map_only(torch.Tensor, torch.Tensor.float, pair)
            assert_same(*pair, TOLERANCES[dtype])
    if lacking := [str(own.message) for own in caught if "vkconv lacks" in str(own.message)]:
        assert not must_run_on_the_device, lacking
        pytest.skip("PyTorch runs it")


@pytest.mark.parametrize(
    "op", [op for op in op_db if op.error_inputs_func], ids=lambda op: op.full_name
)
def test_an_ops_errors(op):
    """Operands that share memory are moved apart, so those errors are left out."""
    warnings.simplefilter("ignore")
    for error in op.error_inputs("cpu"):
        sample = error.sample_input
        if re.search("memory location|unsupported operation", str(error.error_regex)):
            continue
        operands = tensors((sample.input, sample.args, sample.kwargs))
        if any(x.layout != torch.strided or x.is_meta for x in operands):
            continue
        with contextlib.suppress(error.error_type):
            op.op(sample.input, *sample.args, **sample.kwargs)
            continue  # The CPU takes it too.
        args, kwargs = on_the_device(op, sample)
        with pytest.raises(error.error_type):  # noqa: PT012 (a bad value is found later)
            op.op(*args, **kwargs)
            torch.vk.flush()
