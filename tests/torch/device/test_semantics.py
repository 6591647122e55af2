"""Autograd, layouts, subclasses, threads and the CPU's help work as they do with CUDA."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.torch.device.support import assert_as_on_the_cpu, long, moved
from tests.torch.support import assert_same


def assert_same_on_both(program, tolerance=1e-4):
    """It takes a way to make seeded tensors on its device."""

    def results(device):
        seeded = torch.Generator().manual_seed(0)

        def normal(*shape, trained=False):
            return torch.randn(shape, generator=seeded).to(device).requires_grad_(trained)

        return moved(program(normal), "cpu")

    assert_same(results("vk"), results("cpu"), tolerance)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, unused):
        context.save_for_backward(x)
        context.mark_dirty(x.mul_(2))
        return x

    @staticmethod
    def backward(context, dy):
        return -dy * context.saved_tensors[0], None


def hooks_and_a_custom_function(normal):
    x, unused, seen = normal(4, trained=True), normal(4, trained=True), []
    y = Reversed.apply(x + 1, unused)
    y.register_hook(lambda dy: seen.append(dy.tolist()) or dy * 3)
    x.register_post_accumulate_grad_hook(lambda own: seen.append(own.grad.clone()))
    y.retain_grad()
    for _ in range(2):
        y.sum().backward(retain_graph=True)
    return x.grad, y.grad, unused.grad, seen


def writes_to_views_under_autograd(normal):
    x = normal(3, 4, trained=True)
    y = x * 2
    y[1:, ::2].mul_(x[:2, 1::2])
    y.t()[0] = x[:, 3]
    return y, torch.autograd.grad(y.square().sum(), x)


def a_gradient_penalty(normal):
    x, w = normal(2, 2, 6, 6, trained=True), normal(3, 2, 3, 3, trained=True)
    y = functional.leaky_relu(functional.instance_norm(functional.conv2d(x, w, stride=2)))
    (dx,) = torch.autograd.grad((y * normal(2, 3, 2, 2)).sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), w)


def checkpoints_and_transforms(normal):
    x = normal(3, 3, trained=True)
    checkpoint(lambda x: x.sin() @ x, x, use_reentrant=False).sum().backward()
    each = torch.func.vmap(torch.func.grad(lambda row: row.tanh().prod()))(x.detach())
    return x.grad, each, torch.func.jvp(torch.exp, (x.detach(),), (x.grad,))


def numbers_of_every_kind(normal):
    x, half = normal(3), normal(3).half()
    whole = (x * 4).int()
    floats = [x * n for n in (2, 2.5, True, -0.0, torch.inf, torch.nan, 2**40)]
    floats += [3 - x, 2 / x, x.add(x, alpha=-2), torch.rsub(x, 2, alpha=3), x[0] * 0.5]
    small = torch.addcdiv(half * 0, half * 1e-4, half * 1e-4, value=1e-4)
    halves = [half * 1e-3 * 1e5, small * 1e4, half[0] + 1, half * torch.tensor(2.0).double()]
    return (
        floats,
        [each.float() for each in halves],
        whole * 2,
        whole * 2.0,
        whole / 2,
        whole + True,
    )


def fills_of_an_expanded_tensor(normal):
    warnings.filterwarnings("ignore", "vkconv lacks .* an expanded target")
    x = normal(2, 1)
    x[0].expand(3).fill_(2)
    return x


@pytest.mark.parametrize(
    "program",
    [
        hooks_and_a_custom_function,
        writes_to_views_under_autograd,
        fills_of_an_expanded_tensor,
        *long(a_gradient_penalty, checkpoints_and_transforms),
    ],
)
def test_a_program(program):
    assert_same_on_both(program)


def test_numbers_of_every_kind():
    assert_same_on_both(numbers_of_every_kind, 2e-3)


def test_a_saved_tensor_must_not_change():
    y = torch.ones(2, device="vk", requires_grad=True).exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_default_type_counts():
    whole = torch.ones(2, dtype=torch.int64, device="vk")
    assert (whole / 2).dtype == torch.float32
    torch.set_default_dtype(torch.float16)
    try:
        assert (whole / 2).dtype == torch.float16
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("trains", [False, True])
def test_results_have_the_cpus_strides(layout, trains):
    def strides(device):
        layers = [nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=2, mode="bilinear")]
        layers += [nn.ConvTranspose2d(4, 4, 2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)]
        layers += [nn.GroupNorm(2, 4), nn.ZeroPad2d(1), nn.PixelShuffle(2)]
        layers += [nn.Conv2d(4, 4, 1, groups=4), nn.LayerNorm(6), nn.Linear(6, 2), nn.Softmax(1)]
        x = torch.ones(2, 4, 6, 6).to(device, memory_format=layout).requires_grad_(trains)
        results = [each.to(device, memory_format=layout).train(trains)(x) for each in layers]
        results += [torch.cat([x, x], 1), x.clone(), x.half(), x.sum(0, True), x.flip(1), x[[0, 1]]]
        results += [nn.BatchNorm1d(6).to(device).train(trains)(x[0].mT)]
        return [y.stride() for y in results]

    assert strides("vk") == strides("cpu")


def test_channels_last_in_both_passes():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Flatten())
    x = torch.randn(2, 4, 5, 5).to(memory_format=torch.channels_last).requires_grad_()
    model[0].bias = None
    assert_as_on_the_cpu(model.to(memory_format=torch.channels_last), x)


def test_a_subclass_sees_only_the_programs_calls():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    x = torch.ones(2, 2).as_subclass(Logged).to("vk")
    y = (x @ x)[x > 0].cpu()
    assert calls == ["to", "matmul", "gt", "__getitem__", "cpu"]
    assert (type(y), y.tolist()) == (Logged, [2] * 4)


def test_inference_mode():
    outside = torch.ones(3, device="vk")
    with torch.inference_mode():
        inside = outside + 1
        inside[1:].mul_(2)
        outside.add_(inside)
    assert (inside.is_inference(), outside.is_inference()) == (True, False)
    assert outside.tolist() == [3, 5, 5]
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        inside.add_(1)


def test_threads():
    def train(start):
        w = torch.tensor([float(start)]).to("vk").requires_grad_()
        for _ in range(10):
            (gradient,) = torch.autograd.grad((w * w).sum(), w)
            w = (w - gradient / 4).detach().requires_grad_()
            w.item()
        return w.item()

    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(train, [1024, 2048, 4096])] == [1, 2, 4]


def test_the_cpu_runs_what_the_device_lacks_with_one_warning_for_each_op():
    def program(normal):
        x = normal(4, trained=True)
        results = [x.lgamma(), x.double().cumsum(0), x.double().cumsum(0)]
        return results, torch.autograd.grad(sum(y.float().sum() for y in results), x)

    with pytest.warns(RuntimeWarning) as caught:
        assert_same_on_both(program)
    messages = [str(each.message) for each in caught]
    assert len(set(messages)) == len(messages)
    for name in ("aten.lgamma", "aten.cumsum.default with torch.float64"):
        assert sum(name in each for each in messages) == 1


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_a_step_count_needs_no_new_plan(passes_run, dtype):
    def program(x, step):
        made = torch.full([2], step, device=x.device), x.new_full([2], step), x.clone().fill_(-step)
        blend = x.float().lerp(x.float() * 3, 1 / (step + 1))
        return *made, blend, x + step, (x - 2) * step, x > step, x == step

    x = torch.tensor([3, 2**40 + 1]).to(dtype)
    for step in range(2, 7):
        assert_same(moved(program(x.to("vk"), step), "cpu"), program(x, step))
    assert len(passes_run) <= 2


@pytest.mark.parametrize("numbers", [(5,), (2, 6), (1, 2, 0.25)])
def test_a_range_is_written_to_out(numbers):
    out = torch.empty(0, device="vk")
    assert torch.arange(*numbers, out=out) is out
    assert out.tolist() == torch.arange(*numbers).tolist()
