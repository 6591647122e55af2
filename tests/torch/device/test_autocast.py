"""Mixed precision behaves as on CUDA."""

import copy
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.torch.support import assert_same
from vkconv.torch.device import autocast


def test_every_op_that_cuda_casts_is_cast():
    ours = {name for names in autocast.POLICIES.values() for name in names.split()}
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    theirs = {name.removeprefix("aten::") for name in registered if name.startswith("aten::")}
    assert len(theirs) > 100
    assert not {
        name for name in theirs - ours if not re.search("cudnn|miopen|[dD]imname|names", name)
    }


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_the_types_of_results(narrow):
    wide = torch.ones(4, 4, device="vk")
    with torch.autocast("vk", narrow):
        x = wide @ wide
        narrowed = [x, x.relu(), torch.einsum("ab,bc", wide, wide), x.sum(dtype=narrow)]
        narrowed += [x.softmax(0, narrow), x.addcmul(x, x)]
        widened = [x.exp(), x**2, x.sum(), x.softmax(0), x.norm(), x.addcmul(x, wide), x + wide]
        widened += [functional.layer_norm(x, [4]), functional.mse_loss(x, wide), x.cumsum(0)]
        widened.append(torch.ones(2, 2) @ torch.ones(2, 2))
        assert wide.long().sum().dtype == torch.int64
        with torch.autocast("vk", enabled=False):
            widened.append(wide @ wide)
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(wide, wide)
    assert [each.dtype for each in narrowed] == [narrow] * len(narrowed)
    assert [each.dtype for each in widened] == [torch.float32] * len(widened)


def test_a_weight_is_cast_once_in_a_region_unless_it_changes():
    w, x = torch.ones(2, 2, device="vk", requires_grad=True), torch.ones(2, 2, device="vk")

    def cast():
        return x.mm(w).grad_fn.next_functions[1][0]

    with torch.autocast("vk"):
        with torch.no_grad():
            x.mm(w)
        first = cast()
        assert first is not None
        assert cast() is first
        with torch.no_grad():
            w += 1
        assert (changed := cast()) is not first
    with torch.autocast("vk"):
        assert cast() is not changed


@pytest.mark.filterwarnings("error")
def test_scaled_and_clipped_training_skips_the_step_that_overflows():
    def trained(model, device):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**18, backoff_factor=2.0**-8)
        x = torch.linspace(-1, 1, 32).view(4, 8).to(device)
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = functional.mse_loss(model(x), 9 * x[:, :2])
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            nn.utils.clip_grad_value_(model.parameters(), 0.3)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2.0**10
        return [each.cpu() for each in model.parameters()]

    model = nn.Linear(8, 2)
    assert_same(trained(copy.deepcopy(model).to("vk"), "vk"), trained(model, "cpu"), 2e-3)
