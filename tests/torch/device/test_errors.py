"""Errors of shapes and types come at the op. Those of values come later, and lose little."""

import copy
import warnings

import pytest
import torch
from torch import nn

import vkconv
from tests.torch.support import assert_same


def ones(*shape, **options):
    return torch.ones(shape, device="vk", **options)


def bad_index(is_known):
    """The host checks the indices that it knows, and the device the others."""
    index = torch.tensor([7]).to("vk")
    return index if is_known else index + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ones(2, 3) + ones(4), "must match the size"),
        (lambda: ones(2, 3) @ ones(2, 3), "cannot be multiplied"),
        (lambda: ones(2, 2) @ ones(2, 2).half(), "same dtype"),
        (lambda: ones(2) + torch.ones(2), "same device"),
        (lambda: ones(2).long().mul_(0.5), "can't be cast"),
        (lambda: ones(2).long().add(1, alpha=0.5), "must not be a floating point"),
        (lambda: ones(2).add_(ones(2, 2)), "broadcast shape"),
        (lambda: ones(1).expand(2).add_(1), "single memory location"),
        (lambda: ones(2).long().softmax(0), "not implemented for 'Long'"),
        (lambda: ones(2).to_sparse(), "has no torch.sparse_coo tensors"),
        (lambda: torch.ones(2).to_sparse().to("vk"), "has no .*sparse.* tensors"),
        (lambda: torch.sparse_coo_tensor([[0]], [1.0], device="vk"), "has no sparse tensors"),
        (lambda: torch.quantize_per_tensor(ones(1), 1, 0, torch.qint8), "has no quantized"),
        (lambda: ones(2).bool() - 1, "Subtraction"),
        (lambda: torch.addcdiv(*[ones(2).long()] * 3), "Integer division"),
        (lambda: torch.conv2d(ones(1, 2, 3, 3), ones(1, 3, 1, 1)), "to have 3 channels"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant", "ignore:torch.quantize_per_tensor")
def test_an_error_at_the_op(call, message):
    warnings.filterwarnings("ignore", "vkconv lacks aten._to_sparse")
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("is_known", [False, True])
def test_a_bad_index_is_raised_though_nothing_keeps_the_result(is_known):
    ones(3)[bad_index(is_known)]
    with pytest.raises(IndexError, match="from -3 to 2"):
        torch.vk.flush()


@pytest.mark.parametrize("is_known", [False, True])
def test_the_ops_before_an_error_take_effect_and_the_others_do_not(is_known):
    old, new = torch.zeros(3).to("vk"), ones(3)
    pair = [torch.zeros(2).to("vk"), ones(2)]
    old[1:] = 2
    new.mul_(3)
    torch._foreach_add_(pair, 1)
    new[bad_index(is_known)] = 9
    unmade, unmade_pair = old + new, torch._foreach_neg(pair)
    old.add_(1)
    pair[0].zero_()
    with pytest.raises(IndexError):
        old.cpu()
    assert [x.tolist() for x in (old, new, *pair)] == [[0, 2, 2], [3, 3, 3], [1, 1], [2, 2]]
    for x in (unmade, *unmade_pair):
        with pytest.raises(RuntimeError, match=r"has no values, after the error: .*index"):
            x.cpu()
    assert unmade.copy_(old).tolist() == [0, 2, 2]


def test_a_bad_label_leaves_the_weights_as_they_were():
    model = nn.Linear(3, 2, device="vk")
    optimizer, before = torch.optim.AdamW(model.parameters()), model.weight.detach().clone()

    def step(label):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ones(1, 3)), label).backward()
        optimizer.step()
        torch.vk.flush()

    step(bad_index(True) * 0)
    assert not torch.equal(model.weight, before)
    before = model.weight.detach().clone()
    with pytest.raises(IndexError):
        step(bad_index(True))
    assert torch.equal(model.weight, before)
    step(bad_index(True) * 0)
    assert not torch.equal(model.weight, before)


def test_the_ops_before_an_error_can_run_again_alone():
    x = torch.ones(3).to("vk")
    index, doubled = x.long() + 7, x * 2
    with pytest.raises(IndexError):
        (doubled[index] * 3).cpu()
    index, doubled = x.long() + 7, x * 2
    assert doubled.tolist() == [2, 2, 2]


@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_loop_goes_on_after_bad_batches_the_first_among_them(is_scaled):
    def trained(model, device, labels):
        optimizer = torch.optim.Adam(model.parameters(), 0.5)
        scaler, skipped = torch.amp.GradScaler(device, 8, enabled=is_scaled), []
        for label in labels:
            try:
                y = model(torch.ones(1, 3, device=device))
                loss = nn.functional.cross_entropy(y, torch.tensor([label]).to(device))
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            except IndexError:
                skipped.append(label)
            optimizer.zero_grad()
        assert skipped == [7, 8]
        return model.weight.detach().cpu()

    model, labels = nn.Linear(3, 2), [7, 0, 8, 1]
    assert_same(trained(copy.deepcopy(model).to("vk"), "vk", labels), trained(model, "cpu", labels))


def test_the_device_is_usable_after_it_was_out_of_memory():
    kept, side = ones(3) * 2, int((64 * vkconv.device().info.memory) ** 0.5)
    huge = ones(side, 1).cumsum(0) * ones(side).cumsum(0)
    with pytest.raises(torch.OutOfMemoryError):
        huge[0, 0].item()
    assert (kept + 1).tolist() == [3, 3, 3]


@pytest.mark.slow
def test_inference_that_exceeds_the_memory_is_tiled_and_training_is_refused(monkeypatch):
    layers = [nn.Conv2d(1, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU(), nn.Conv2d(64, 1, 3)]
    model, x = nn.Sequential(*layers), torch.randn(1, 1, 640, 640)  # An activation has 100 MB.
    own, pool = copy.deepcopy(model).to("vk"), vkconv.device().runtime.pool
    torch.vk.empty_cache()
    monkeypatch.setattr(pool, "capacity", torch.vk.memory_reserved() + (90 << 20))
    with torch.no_grad():
        assert_same(own(x.to("vk")).cpu(), model(x))
        for each in (own, model):
            each[0].weight.mul_(2)
    own(x.to("vk")).mean().backward()
    with pytest.raises(torch.OutOfMemoryError):
        torch.vk.flush()
    own.zero_grad()
    for each, part in ((own, x.to("vk")), (model, x)):
        each(part[..., :9, :9]).mean().backward()
    assert_same(own[2].weight.grad.cpu(), model[2].weight.grad)
