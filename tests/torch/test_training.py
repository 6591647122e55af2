import copy
import gc
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.torch.support import assert_as_eager, assert_same, compiled, small_net


def train(model, optimizer, batches):
    for x, labels in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), labels).backward()
        optimizer.step()


def batches(count, size=8):
    return [(torch.randn(4, 3, size, size), torch.randint(4, (4,))) for _ in range(count)]


def test_training_and_evaluating_in_turn():
    model, data = small_net(), batches(3)
    ours = compiled(own := copy.deepcopy(model))
    optimizers = {each: torch.optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, ours)}
    for _ in range(3):
        for each, optimizer in optimizers.items():
            train(each.train(), optimizer, data)
        with torch.no_grad():
            assert_same(ours.eval()(data[0][0]), model.eval()(data[0][0]))
    assert_same(own.state_dict(), model.state_dict())


def test_the_optimizer_may_be_compiled_too():
    parameters = [torch.linspace(-1, 1, 9, requires_grad=True) for _ in "ab"]
    own, eager = (torch.optim.AdamW([each], 0.1) for each in parameters)
    step = torch.compile(own.step, backend="vkconv", options={"strict": True})
    for gradient in torch.randn(3, 9):
        parameters[0].grad = parameters[1].grad = gradient
        step(), eager.step()
    assert_same(*parameters)


def test_memory_is_level_over_200_steps(device):
    ours, data = compiled(nn.Sequential(small_net(), nn.Dropout())), batches(10)
    optimizer, seen = torch.optim.Adam(ours.parameters()), []
    train(ours, optimizer, data)
    for _ in range(2):
        train(ours, optimizer, data * 10)
        gc.collect()
        seen.append((device.stats().bytes_in_use, len(gc.get_objects())))
    (nbytes, objects), (later_nbytes, later_objects) = seen
    assert later_nbytes == nbytes
    assert later_objects - objects < 20


def test_saved_activations_stay_on_the_device(device):
    model, data = small_net(), batches(1, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(ours := compiled(model), optimizer, data * 2)
    before = device.stats()
    train(ours, optimizer, data)
    after, results = device.stats(), 4 * 4 * 4
    state = sum(each.nbytes for each in model.state_dict().values() if each.is_floating_point())
    assert after.bytes_uploaded - before.bytes_uploaded == data[0][0].nbytes + state + results
    assert after.bytes_downloaded - before.bytes_downloaded == state + results


def test_saved_activations_go_when_the_graph_does(device):
    ours, x = compiled(small_net()), torch.randn(4, 3, 64, 64)
    ours(x).sum().backward()
    level = device.stats().bytes_in_use
    y = ours(x)
    assert device.stats().bytes_in_use > level + 2 * x.nbytes
    del y
    assert device.stats().bytes_in_use < level + x.nbytes


def gradients_after(use):
    """On each side."""
    model, found = small_net(), []
    for each in (compiled(copy.deepcopy(model)), model):
        torch.manual_seed(1)
        use(each, torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8))
        found.append([parameter.grad for parameter in each.parameters()])
    return found


def two_passes_before_one_backward(model, a, b):
    (model(a) * model(b)).sum().backward()


def a_retained_graph(model, a, b):
    y = model(a)
    y.square().sum().backward(retain_graph=True)
    model(b).sum().backward()
    y.sum().backward()


def offloaded(model, a, b):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        y = model(a)
    y.square().sum().backward()


def checkpointed(model, a, b):
    checkpoint(model, a, use_reentrant=False).square().sum().backward()


@pytest.mark.parametrize(
    "use", [two_passes_before_one_backward, a_retained_graph, offloaded, checkpointed]
)
def test_uses_of_autograd(use):
    assert_same(*gradients_after(use))


def test_gradients_that_are_alike_accumulate_apart():
    a, b = torch.zeros(6, requires_grad=True), torch.zeros(2, 3, requires_grad=True)
    loss = compiled(lambda x: ((a.view(2, 3) + b) * x).sum())
    for _ in range(2):
        loss(torch.ones(2, 3)).backward()
    assert a.grad.tolist() == b.grad.flatten().tolist() == [2] * 6


def test_a_checkpoint_within_the_model_drops_the_same_elements_again():
    def dropped(x):
        return checkpoint(lambda x: functional.dropout(x).square(), x, use_reentrant=False)

    x = torch.ones(1000, requires_grad=True)
    (y := compiled(dropped)(x)).sum().backward()
    assert_same(x.grad, 2 * y.detach())


def test_a_custom_autograd_function():
    class Rounded(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.round()

        @staticmethod
        def backward(context, dy):
            return dy

    assert_as_eager(lambda x: Rounded.apply(x * 3).sin(), torch.randn(9, requires_grad=True))


def test_dropout_follows_the_seed_and_its_gradient_has_its_mask():
    ours, x = compiled(nn.Dropout(0.25)), torch.ones(20_000, requires_grad=True)
    ours(x)
    torch.manual_seed(5)
    first, second = ours(x), ours(x)
    torch.manual_seed(5)
    assert torch.equal(first, ours(x))
    assert abs(((first == 0) & (second == 0)).float().mean() - 0.25**2) < 0.01
    assert_same(first.unique(), torch.tensor([0, 1 / 0.75]))
    first.sum().backward()
    assert torch.equal(x.grad, first)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (torch.rand_like, 0.5, 12**-0.5),
        (torch.randn_like, 0, 1),
        (lambda x: x.new_empty(x.shape).bernoulli_(0.2), 0.2, 0.4),
        (lambda x: x.new_empty(x.shape).uniform_(-3, 3), 0, 3**0.5),
        (lambda x: x.new_empty(x.shape).normal_(2, 3), 2, 3),
        (lambda x: functional.dropout2d(x.view(100, -1, 1, 1)), 1, 1),
    ],
)
def test_random_numbers(draw, mean, deviation):
    first, second = compiled(lambda x: (draw(x), draw(x)))(torch.ones(40_000))
    assert abs(first.mean() - mean) < 0.02 * deviation
    assert abs(first.std() - deviation) < 0.02 * deviation
    assert abs(torch.corrcoef(torch.stack([first, second]).flatten(1))[0, 1]) < 0.02


def test_two_processes_train_as_one(tmp_path):
    script = Path(__file__).with_name("two_processes.py")
    ranks = [subprocess.Popen([sys.executable, script, rank, tmp_path]) for rank in "01"]
    assert [each.wait(200) for each in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    for side in ("inside", "outside"):
        assert_same([first[side], second[side]], [first["eager"], second["eager"]], 1e-5)
        assert torch.equal(first[side]["first.0.weight"], second[side]["first.0.weight"])
