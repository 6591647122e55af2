"""Loops on the device give the CPU's values, and soon plan nothing."""

import copy

import pytest
import torch
from torch import nn

import vkconv
from tests.torch.support import assert_same


def network():
    convolution = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    return nn.Sequential(*convolution, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4))


def trained(model, make_optimizer, after_step=lambda step: None):
    device, optimizer = next(model.parameters()).device, make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
    pictures = torch.randn(32, 3, 8, 8, generator=torch.manual_seed(1)).to(device)
    losses = torch.zeros(8, device=device)
    for step in range(8):
        optimizer.zero_grad()
        scores = model(pictures[4 * step : 4 * step + 4])
        loss = nn.functional.cross_entropy(scores, torch.arange(4).to(device))
        loss.backward()
        losses[step] = loss.detach()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        after_step(step)
    return [each.cpu() for each in (losses, *model.state_dict().values())]


@pytest.mark.parametrize(
    "make_optimizer",
    [lambda own: torch.optim.SGD(own, 0.1, momentum=0.9), torch.optim.AdamW],
    ids=["SGD", "AdamW"],
)
def test_training_with_a_schedule(passes_run, make_optimizer):
    model, seen = network(), []

    def note(step):
        seen.append((len(passes_run), vkconv.device().stats().bytes_downloaded))

    found = trained(copy.deepcopy(model).to("vk"), make_optimizer, note)
    assert_same(found, trained(model, make_optimizer))
    assert seen[-1][0] == seen[2][0]
    assert seen[-1][1] - seen[2][1] <= 5 * 64  # Only the checks of the labels.


def test_inference_packs_the_weights_once(passes_run):
    model = network().eval()
    on_device, dispatches = copy.deepcopy(model).to("vk"), []
    with torch.inference_mode():
        for x in torch.randn(4, 1, 3, 8, 8):
            assert_same(on_device(x.to("vk")).cpu(), model(x))
            dispatches.append(vkconv.device().stats().dispatches)
    assert len(passes_run) == 1
    assert dispatches[-1] - dispatches[-2] <= 4


def test_a_number_that_changes_is_planned_for_once_more(passes_run):
    x = torch.ones(5, device="vk")
    torch.vk.flush()
    for factor in range(2, 8):
        assert (x * (factor / 2) + 1).tolist() == [factor / 2 + 1] * 5
    assert len(passes_run) <= 3


def test_an_optimizers_step_takes_few_dispatches():
    parameters = [nn.Parameter(torch.randn(n, 3).to("vk")) for n in range(1, 40)]
    for each in parameters:
        each.grad = torch.ones_like(each)
    optimizer, counts = torch.optim.AdamW(parameters), []
    for _ in range(3):
        optimizer.step()
        counts.append(vkconv.device().stats().dispatches)
    assert counts[2] - counts[1] <= 4


@pytest.mark.parametrize("order", [1, 2, float("inf")])
def test_many_norms_take_few_dispatches(order):
    sizes = [1, 255, 256, 257, 3, 70_001, 512, *range(1, 600, 17)]
    tensors = [torch.randn(size) for size in sizes]
    tensors[4][1], tensors[9][0] = float("nan"), float("inf")
    on_device = [each.to("vk") for each in tensors]
    torch._foreach_div_(on_device, torch._foreach_sign(torch._foreach_abs(on_device)))  # Pads: NaN.
    torch.vk.flush()
    before = vkconv.device().stats().dispatches
    found = torch.stack(torch._foreach_norm(on_device, order)).cpu()
    assert vkconv.device().stats().dispatches - before <= 12
    expected = torch.stack(torch._foreach_norm(tensors, order))
    torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-5, atol=0)


def test_tensors_in_a_bundle_stay_ordinary_ones():
    def program(device):
        a, b = (
            [torch.arange(n * 3.0).view(n, 3).to(device) + k for n in (2, 5, 3)] for k in (1, 2)
        )
        row = a[1][2]
        torch._foreach_mul_(a, b)
        read = [row.to("cpu", copy=True), a[0].t() @ a[0]]
        a[1][0] = 7
        torch._foreach_add_(a, torch._foreach_sqrt(b), alpha=2)
        b[2].copy_(torch.ones(3, 3))
        read.append(a[2].view(torch.int32).to("cpu", copy=True) >> 8)
        torch._foreach_sub_(b[1:], a[1:])
        torch._foreach_div_([a[0], a[0]], 2)
        torch._foreach_mul_(b, [1, 2, 3])
        a[0].zero_()
        return [each.cpu() for each in (*read, row, *a, *b)]

    assert_same(program("vk"), program("cpu"))


def test_a_failed_step_leaves_the_parameters_as_they_were():
    parameters = [torch.ones(3).to("vk"), torch.ones(4).to("vk")]
    torch._foreach_mul_(parameters, parameters[0][torch.tensor([9]).to("vk") + 1].sum())
    with pytest.raises(IndexError):
        torch.vk.flush()
    assert [each.tolist() for each in parameters] == [[1] * 3, [1] * 4]


def test_a_trained_weight_is_read_after_it_has_become_a_constant():
    weight, x = torch.nn.Parameter(torch.arange(4.0).to("vk")), torch.ones(4).to("vk")
    with torch.no_grad():
        weight += x
        for _ in range(12):
            assert (weight * x).sum().item() == 10
        assert weight.isfinite().all()
        assert weight.tolist() == [1, 2, 3, 4]
