"""The ops that search, wait for a count, draw random numbers or update parameters."""

import copy

import pytest
import torch
from torch import nn

import vkconv
from tests.torch.device.support import LONG, assert_as_on_the_cpu, moved
from tests.torch.support import assert_same


def _assigned(x):
    y = x.clone()
    y[x[:, 0] > 0, 1:] = x[x[:, 0] > 0, :-1]
    y[y > 1] = 0
    return y


OPS = {
    "a mask": lambda x: (x[x > 0], x[:, x[0] > 9], x.masked_select(x[0] < 0)),
    "assignment through masks": _assigned,
    "searches": lambda x: (
        torch.searchsorted(x.detach().round().sort().values, x.detach().round(), right=True),
        torch.isin((x[:2] * 30).long(), (x[1:] * 30).long()),
    ),
    "counts": lambda x: (
        x.abs().long().flatten().bincount(),
        x.repeat_interleave(x[0].abs().long(), 1),
        torch.equal(x, x + 0),
    ),
    "embedding": lambda x: (
        nn.functional.embedding(x.abs().long(), x, padding_idx=1),
        nn.functional.one_hot(x.abs().long(), 6),
    ),
}


@pytest.mark.parametrize("function", OPS.values(), ids=OPS)
def test_an_op(function):
    assert_as_on_the_cpu(function, torch.randn(6, 8, requires_grad=True))


def test_a_large_mask_moves_only_its_count():
    x = torch.randn(300, 300)
    own, before = x.to("vk"), vkconv.device().stats().bytes_downloaded
    found = own[own > 3]
    assert vkconv.device().stats().bytes_downloaded - before < 100
    assert_same(found.cpu(), x[x > 3])


def test_random_integers():
    drawn = torch.randint(-2, 3, [5000], device="vk").cpu()
    assert drawn.min() == -2
    assert ((drawn + 2).bincount() - 1000).abs().max() < 120
    order = torch.randperm(50, device="vk").tolist()
    assert order != sorted(order) == [*range(50)]
    with pytest.raises(RuntimeError, match="less than"):
        torch.randint(3, 3, [2], device="vk")


@pytest.mark.parametrize("rows", [1, 5000])
def test_multinomial(rows):
    weights = torch.tensor([0, 1, 0, 3, 0.0], device="vk").expand(rows, 5)
    counts = weights.multinomial(5000 // rows, replacement=True).cpu().flatten().bincount()
    assert counts[::2].tolist() == [0, 0]
    assert len(counts) == 4
    assert abs(counts[1] - 1250) < 120
    with pytest.raises(RuntimeError, match="probability tensor contains"):
        (weights - 1).multinomial(1).cpu()


def test_exponential():
    drawn = torch.empty(5000, device="vk").exponential_(2).cpu()
    assert drawn.min() > 0
    assert_same((drawn.mean(), drawn.std()), (torch.tensor(0.5),) * 2, 0.06)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        pytest.param(torch.optim.SGD, {"maximize": True}, marks=LONG),
        pytest.param(torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5}, marks=LONG),
        pytest.param(
            torch.optim.Adam,
            {"amsgrad": True, "weight_decay": 0.1, "betas": (0.0, 0.5)},
            marks=LONG,
        ),
    ],
)
@pytest.mark.parametrize("is_scaled", [False, pytest.param(True, marks=LONG)])
def test_a_fused_optimizer(kind, options, is_scaled):
    def trained(p):
        optimizer = kind([p], lr=0.1, fused=True, **options)
        for step in range(4):
            p.grad, optimizer.param_groups[0]["lr"] = (
                p.detach().sin() / (1 + step),
                0.1 / (1 + step),
            )
            if is_scaled:
                optimizer.grad_scale = torch.tensor(4.0).to(p.device)
                optimizer.found_inf = torch.tensor(float(step == 2)).to(p.device)
            optimizer.step()
        return p, p.grad

    p = torch.randn(3, 4, requires_grad=True)
    assert_same(moved(trained(moved(p, "vk")), "cpu"), trained(copy.deepcopy(p)))
