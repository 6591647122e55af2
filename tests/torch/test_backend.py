"""What `torch.compile` promises of any backend, and our options."""

import copy
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import vkconv.torch
from tests.torch.support import (
    assert_as_eager,
    assert_same,
    both_passes,
    compiled,
    error,
    small_net,
)


def test_one_line_needs_no_import():
    code = """if True:
        import sys, torch
        y = torch.compile(torch.nn.Conv2d(1, 1, 3), backend="vkconv")(torch.ones(1, 1, 4, 4))
        y.sum().backward()
        assert sys.modules["vkconv"].device().stats().dispatches
    """
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", code], check=True)


def test_the_examples_in_the_manual_work(device):
    manual, names = (Path(__file__).parents[2] / "docs/pytorch.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    assert names["y"].shape == (1, 3, 62, 62)
    assert device.stats().dispatches


def test_importing_vkconv_does_not_load_pytorch():
    code = "import sys, vkconv.onnx; vkconv.relu([1.0]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_change_from_call_to_call(dynamic):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(7, 2, 1)

        def forward(self, x):
            y = functional.interpolate(self.down(x).tanh(), x.shape[2:], mode="bilinear")
            return self.up(torch.cat([x, y], 1)).flatten(1) / x.shape[-1], x.shape[0] * 2

    ours = compiled(model := Net(), dynamic)
    for size in [(2, 3, 8, 8), (3, 3, 9, 12), (4, 3, 7, 5), (2, 3, 8, 8)]:
        x = torch.randn(size, requires_grad=True)
        assert_same(both_passes(ours, x), both_passes(model, x))


def test_a_number_changes_from_call_to_call():
    ours, x = compiled(lambda x, scale, shift: x.sin() * scale + shift), torch.randn(5)
    for step in range(12):
        assert_same(ours(x, step / 3, step), x.sin() * (step / 3) + step)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_have_eagers_strides(layout):
    model = small_net()[:5].to(memory_format=layout)
    x = torch.randn(2, 3, 8, 8).to(memory_format=layout).requires_grad_()
    y, gradients, _ = expected = both_passes(copy.deepcopy(model), x)
    own_y, own_gradients, _ = found = both_passes(compiled(model), x)
    assert_same((own_y, own_gradients[:-1]), (y, gradients[:-1]))
    assert_same(found[2], expected[2])
    assert [t.stride() for t in (own_y, *own_gradients)] == [t.stride() for t in (y, *gradients)]


def test_inputs_that_are_views():
    model, base = nn.Conv2d(3, 4, 3), torch.randn(2, 6, 10, 12)
    for x in (
        base[:, 1:4, 2:, ::2],
        base[:, :3].transpose(2, 3),
        base[:1, :1].expand(2, 3, -1, -1),
    ):
        assert_same(compiled(model)(x), model(x))


def test_ops_in_place_on_inputs_and_their_views():
    def change(x, y):
        x[:, ::2].mul_(2)
        y.relu_()
        y[0] = x[1, :4]
        return x + 1, x[1], y

    (x, y), (own_x, own_y) = given = [[torch.randn(3, 8), torch.randn(4, 5).t()] for _ in "ab"]
    own_x.copy_(x), own_y.copy_(y)
    found = compiled(change)(own_x, own_y)
    assert_same((found, given[1]), (change(x, y), given[0]))
    assert found[2] is own_y
    assert found[1].data_ptr() == own_x[1].data_ptr()


def test_inputs_are_written_after_they_are_read():
    def swap(a, b):
        old = a.clone()
        a.copy_(b), b.copy_(old)
        return old, torch.lgamma(old.exp()).sin()

    given = torch.rand(2, 5)
    (a, b), (own_a, own_b) = ([each.clone() for each in given] for _ in "ab")
    with pytest.warns(RuntimeWarning, match="CPU: aten.lgamma.default$"):
        assert_same((compiled(swap, strict=False)(own_a, own_b), own_a, own_b), (swap(a, b), a, b))


def test_results_that_are_views_of_one_another():
    def halves(x):
        y = x.exp()
        return y, y[2:].t()

    y, part = compiled(halves)(torch.randn(4, 3))
    part.zero_()
    assert not y[2:].any()
    assert y[:2].all()


def test_a_result_is_not_written_over_by_the_next_call():
    ours = compiled(torch.nn.Tanh())
    first, _ = ours(torch.zeros(9)), ours(torch.ones(9))
    assert not first.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [False, True])
def test_without_gradients(mode, training):
    model, x = small_net().train(training), torch.randn(2, 3, 8, 8)
    ours = compiled(own := copy.deepcopy(model))
    with mode():
        for _ in range(2):
            assert_same(y := ours(x), model(x))
    assert not y.requires_grad
    assert_same(own.state_dict(), model.state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    """The values fit the type. Rounding them would flip ReLUs, in eager PyTorch too."""
    model, x = small_net().to(dtype).float(), torch.randn(4, 3, 8, 8).to(dtype).float()
    exact = both_passes(copy.deepcopy(model), x)
    with torch.autocast("cpu", dtype):
        y = compiled(model)(x)
    y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(dtype))
    assert y.dtype == dtype
    assert error(y, exact[0]) < 1e-2
    assert_same([each.grad for each in model.parameters()], list(exact[1]), 3e-2)


def test_bfloat16_is_computed_in_float32_and_rounded_once():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Conv2d(8, 4, 3)).bfloat16()
    x = torch.randn(2, 3, 8, 8).bfloat16()
    y, exact = compiled(model)(x), copy.deepcopy(model).float()(x.float())
    assert y.dtype == torch.bfloat16
    assert (y == exact.bfloat16()).float().mean() > 0.98


def test_a_model_in_float16():
    assert_as_eager(small_net().half(), torch.randn(2, 3, 8, 8).half(), tolerance=2e-2)


def test_half_precision():
    model, x = small_net().eval(), torch.randn(2, 3, 8, 8)
    with torch.no_grad():
        y = compiled(model, precision="half")(x)
        assert y.dtype == torch.float32
        assert 1e-6 < error(y, model(x)) < 5e-3


def test_a_budget_tiles_inference(device):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.LeakyReLU(),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(32, 12, 3, padding=1),
        nn.PixelShuffle(2),
    )
    x, budget = torch.randn(1, 3, 100, 150), 2 << 20
    with torch.no_grad():
        assert_same(compiled(model, memory=budget)(x), model(x))
    assert budget / 4 < device.stats().peak_bytes <= budget


def with_rare_ops(x):
    return torch.special.i0(x.tanh() * 2).sigmoid() + torch.lgamma(x.abs() + 1)[:, None]


def test_one_warning_names_all_the_ops_that_pytorch_runs():
    with pytest.warns(RuntimeWarning, match="digamma.*aten.i0.*lgamma") as caught:
        assert_as_eager(with_rare_ops, torch.randn(5, requires_grad=True), strict=False)
    assert len([each for each in caught if "vkconv" in str(each.message)]) == 1


def test_strict_makes_that_an_error():
    with pytest.raises(Exception, match=r"strict, and lacks aten\.i0.*lgamma"):
        compiled(with_rare_ops)(torch.randn(5))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.int16])
def test_other_types_are_left_to_pytorch(dtype):
    with pytest.warns(RuntimeWarning, match=str(dtype)):
        assert_as_eager(lambda x: x * x + 1, torch.arange(5).to(dtype), strict=False, tolerance=0)


@pytest.mark.parametrize("weights", ["meta", "cpu"])
def test_working_out_shapes_on_the_meta_device_lacks_nothing(weights):
    model = nn.Conv2d(3, 4, 3, device=weights)
    ours = compiled(lambda x: torch.conv2d(x, model.weight.to("meta")).tanh() + torch.ones(()))
    y = ours(torch.empty(2, 3, 8, 8, device="meta"))
    assert (y.shape, y.is_meta) == ((2, 4, 6, 6), True)


def test_a_graph_break():
    def branch(x):
        y = x.tanh()
        return y * 2 if y.sum() > 0 else y[y < 0].exp()

    for sign in (1, -1):
        x = (torch.rand(6) * sign).requires_grad_()
        assert_same(both_passes(torch.compile(branch, backend="vkconv"), x), both_passes(branch, x))


def test_an_index_out_of_range():
    ours = compiled(table := nn.Embedding(4, 3))
    with pytest.raises(IndexError, match="from 0 to 3, got 4"):
        ours(torch.tensor([1, 4]))
    assert_same(ours(torch.tensor([1, 3])), table.weight[[1, 3]])


def test_an_empty_batch():
    assert_as_eager(small_net().eval(), torch.randn(0, 3, 8, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stirct": True}, "the options are device, precision, memory, strict; got 'stirct'"),
        ({"precision": "low"}, "precision"),
        ({"memory": -1}, "memory"),
        ({"strict": "no"}, "strict"),
        ({"device": 99}, "99"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        compiled(nn.ReLU(), **options)(torch.ones(2))


def test_what_is_meant_for_inductor_is_accepted():
    def backend(graph, inputs, **given):
        """Only newer releases of PyTorch pass the name on."""
        return vkconv.torch.backend(graph, inputs, name="n", **given)

    for given in ({"mode": "max-autotune"}, {"options": {"triton.cudagraphs": True}}):
        assert torch.compile(lambda x: x + 1, backend=backend, **given)(torch.ones(1)) == 2


def test_the_device_is_chosen_by_an_option(open_device):
    chosen, default = open_device(), open_device()
    compiled(nn.Tanh(), device=chosen)(torch.ones(2))
    assert (chosen.stats().dispatches, default.stats().dispatches) == (1, 0)
    assert vkconv.device() is default


def test_threads_share_a_model():
    model, inputs, found = small_net().eval(), torch.randn(4, 2, 3, 8, 8), {}
    both_passes(ours := compiled(model), inputs[0])

    def work(at):
        found[at] = [both_passes(ours, inputs[at]) for _ in range(5)]

    threads = [threading.Thread(target=work, args=[at]) for at in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for at, x in enumerate(inputs):
        assert_same(found[at], [both_passes(model, x)] * 5)
