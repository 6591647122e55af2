"""Each family of handlers beside eager PyTorch, forward and backward, in a few graphs."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch.nn.utils.parametrizations import weight_norm

from tests.support.budgets import PlanningRuntime, with_peak
from tests.torch.support import assert_as_eager, compiled


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


class Branches(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(*inputs) for layer in self]


def test_convolutions():
    plain = [nn.Conv2d(4, 6, 3, 2, 1, 2, 2), nn.Conv2d(4, 4, 3, padding=1, groups=4)]
    padded = [nn.Conv2d(4, 2, (2, 3), padding="same", padding_mode="reflect")]
    transposed = [nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2)]
    assert_as_eager(Branches(plain + padded + transposed), normal(2, 4, 7, 8))


def test_convolutions_that_differ_only_in_their_form():
    def alike(x, w):
        lines, filters = x[..., 0], w[..., 0]
        return f.conv2d(x, w), f.conv_transpose2d(x, w), f.conv_transpose1d(lines, filters)

    assert_as_eager(alike, normal(2, 3, 4, 4), normal(3, 3, 1, 1))


def test_volumes():
    layers = [nn.Conv3d(2, 3, 2), nn.MaxPool3d(2), nn.AvgPool3d(2), nn.BatchNorm3d(2)]
    assert_as_eager(Branches(layers), normal(2, 2, 3, 4, 5))


@pytest.mark.parametrize("training", [False, True])
def test_norms(training):
    instance = nn.InstanceNorm2d(4, affine=True, track_running_stats=True)
    layers = Branches([nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm([3, 5]), nn.RMSNorm(5)])
    layers += [instance, nn.BatchNorm2d(4, affine=False, track_running_stats=False)]
    for each in layers.state_dict().values():
        each += torch.rand(each.shape).to(each.dtype)
    assert_as_eager(layers.train(training), normal(2, 4, 3, 5) + 3)


def test_weight_norm():
    layers = [weight_norm(nn.Conv1d(3, 4, 3), dim=axis) for axis in (0, 1, 2, None)]
    assert_as_eager(Branches([*layers, weight_norm(nn.Conv1d(3, 4, 3), "bias")]), normal(2, 3, 5))


def test_pools():
    layers = [nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AdaptiveMaxPool2d(3, return_indices=True)]
    layers += [nn.AvgPool2d(3, 2, 1, True, False), nn.AdaptiveAvgPool2d((3, 4))]
    assert_as_eager(Branches(layers), normal(2, 3, 8, 7))


def test_a_tie_sends_its_gradient_to_the_first_peak():
    assert_as_eager(nn.MaxPool2d(3, 1, 1), torch.zeros(1, 1, 4, 4, requires_grad=True))


def test_resizes_and_pads():
    def resized(x):
        return [
            *(f.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("nearest", "bicubic")),
            f.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
            f.interpolate(x, (3, 4), mode="bilinear", antialias=True),
            *(f.pad(x, (2, -1, 1, 3), mode) for mode in ("constant", "reflect", "replicate")),
            f.pixel_shuffle(x, 2),
            f.fold(f.unfold(x, 2), x.shape[2:], 2),
        ]

    assert_as_eager(resized, normal(2, 4, 6, 7))


def test_sampling():
    def warped(x, theta):
        return f.grid_sample(x, f.affine_grid(theta, [2, 3, 5, 4], False), align_corners=False)

    assert_as_eager(warped, torch.randn(2, 3, 6, 7), torch.randn(2, 2, 3))


def test_activations():
    names = "ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Hardswish Hardsigmoid Softplus GLU"
    layers = [getattr(nn, name)() for name in names.split()] + [nn.GELU("tanh"), nn.Softmax(0)]
    assert_as_eager(Branches(layers), normal(4, 10) * 3)


def test_attention():
    def attended(q, k, mask):
        attend = f.scaled_dot_product_attention
        return attend(q, k, k, mask, enable_gqa=True), attend(q, q, q, is_causal=True, scale=0.3)

    mask = torch.rand(5, 6) > 0.3
    mask[2] = False
    assert_as_eager(attended, normal(2, 4, 5, 8), normal(2, 2, 6, 8), mask)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 4), (6, 4), (6, 8), (6,)],
        [(2, 3, 2, 5, 8), (3, 1, 6, 8), (3, 2, 6, 4), (2, 5, 6)],
    ],
    ids=["no batch", "five axes"],
)
def test_attention_that_pytorch_would_write_out(device, debug_log, shapes):
    q, k, v, mask = (normal(*shape) for shape in shapes)
    assert_as_eager(f.scaled_dot_product_attention, q, k, v, mask > -1)
    assert "AttentionGradient(" in debug_log.text


def test_the_gradients_of_a_query_whose_keys_are_all_far_down():
    mask = torch.zeros(5, 6).index_fill(0, torch.tensor(2), -1e9)

    def attended(q, k, v):
        return f.scaled_dot_product_attention(q, k, v, mask)

    assert_as_eager(attended, normal(2, 5, 4), normal(2, 6, 4), normal(2, 6, 4))


@pytest.mark.parametrize("shape", [(1, 1, 16384, 16), (16384, 16)], ids=["4 axes", "2 axes"])
def test_attention_takes_linear_memory_in_both_passes(open_device, shape):
    open_device(runtime=PlanningRuntime)
    q, k, v = (torch.zeros(shape, requires_grad=True) for _ in range(3))
    attend = compiled(f.scaled_dot_product_attention)
    _, peak = with_peak(lambda: attend(q, k, v, is_causal=True).sum().backward())
    assert 7 << 20 <= peak <= 64 << 20


def test_a_transformer_layer_in_training():
    assert_as_eager(nn.TransformerEncoderLayer(8, 2, 16, dropout=0), normal(2, 5, 8))


@torch.no_grad()
def test_the_fused_ops_of_transformers_in_inference():
    layer, options = nn.TransformerEncoderLayer, {"batch_first": True}
    usual = layer(8, 2, 16, **options).eval()
    other = layer(8, 4, 16, activation="gelu", norm_first=True, **options).eval()

    def layers(x, causal, padding):
        attended = usual.self_attn(x, x, x, padding), usual.self_attn(x, x, x, need_weights=False)
        return usual(x), usual(x, causal), other(x, None, padding), attended

    causal, padding = torch.ones(5, 5).triu(1).bool(), torch.arange(5) > torch.tensor([[2], [4]])
    assert_as_eager(layers, torch.randn(2, 5, 8), causal, padding)


def test_losses():
    def losses(x, target, labels, weights):
        return [
            f.cross_entropy(x, labels, weights, ignore_index=1, label_smoothing=0.1),
            f.cross_entropy(x, target.softmax(1), reduction="none"),
            f.binary_cross_entropy(x.sigmoid(), target),
            f.binary_cross_entropy_with_logits(x, target),
            f.kl_div(x.log_softmax(1), target, reduction="batchmean"),
            f.cosine_similarity(x, target),
            *(loss(x, target) for loss in (f.mse_loss, f.l1_loss, f.smooth_l1_loss, f.huber_loss)),
        ]

    target, labels = torch.rand(2, 4, 3, 5), torch.randint(4, (2, 3, 5))
    assert_as_eager(losses, normal(2, 4, 3, 5), target, labels, torch.rand(4))


def test_reductions():
    def reduced(x):
        extremes = *x.max(1), x.argmin(), x.amin((0, 2)), *x.topk(2), *x.sort(1, descending=True)
        return *extremes, x.std(1), x.logsumexp(0), x.cumsum(2), x.norm(dim=1), (x > 2).any(0)

    assert_as_eager(reduced, normal(3, 4, 5))


def test_movement():
    def moved(x):
        joined = torch.stack(x.chunk(2, 1)).flip(0, 2).roll(1, -1).repeat(1, 2, 1, 1)
        patched = x.clone()
        patched[1, ::2] = x[0, 1::2]
        strided = x.exp().as_strided((2, 3), (7, 2), 1)
        return joined, patched, strided, x.diagonal(1, 2, 0).sin(), x.unfold(2, 2, 3).cos()

    assert_as_eager(moved, normal(3, 4, 5))


def test_indexing():
    def indexed(x, i):
        places = i[:, None].expand(-1, 5)
        read = x[i, :, -i], f.embedding(i, x[0]), x[1].gather(0, places), f.one_hot(i, 4)
        reductions = (
            x[0].scatter_reduce(0, places, x[1], kind, include_self=False)
            for kind in ("mean", "amax")
        )
        return *read, *reductions, x.index_add(1, i, x), x.masked_fill(x > 0, 2)

    assert_as_eager(indexed, normal(3, 4, 5), torch.tensor([2, 0, 2, 1]))


def test_integers():
    def computed(a, b):
        return a // b, a % b, a.div(b, rounding_mode="trunc"), a / b, ~a & b, (a * 2**40).sum()

    assert_as_eager(computed, torch.tensor([7, -7, 0, 2**20]), torch.tensor([[2], [-3]]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_to_the_type_that_it_is_compared_with(dtype):
    x = torch.tensor([0.1, 0.3, 2049, math.inf], dtype=dtype)
    assert_as_eager(lambda x: (x == 0.1, x > 0.1, x < 0.3, x != 2049, x >= 1e5), x)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_an_integer_wraps_to_the_type_of_the_other_operand(dtype):
    wide = 44 + 2 ** (8 * dtype.itemsize)

    def computed(x, single):
        compared = x == wide, x > -1, single < x, x != single
        return *compared, x // wide, x % wide, x.maximum(single), x.fmin(single)

    assert_as_eager(computed, torch.tensor([0, 44, 100, -1]).to(dtype), torch.tensor(wide))


def test_a_tensor_without_axes_is_rounded_to_the_type_that_it_is_compared_with():
    x = torch.tensor([0.1, 0.3], dtype=torch.float16)
    assert_as_eager(lambda x, single: (x == single, single > x), x, torch.tensor(0.1))


def test_a_range_of_integers_cuts_its_start_and_its_step():
    assert_as_eager(lambda x: x + torch.arange(-0.9, 3, 2.0, dtype=torch.int64), torch.ones(2))


def test_special_values():
    def computed(a, b):
        return a.atan2(b), a.fmax(b), a.maximum(b), a.isinf(), a.isnan(), a.nan_to_num(1, 2, 3)

    values = torch.tensor([0.0, -0.0, 1, -2, math.inf, -math.inf, math.nan])
    assert_as_eager(computed, values, values[:, None])


def test_the_logarithm_of_a_power_is_whole():
    twos, tens = (
        2.0 ** torch.arange(-100, 100),
        torch.tensor([float(f"1e{n}") for n in range(-9, 11)]),
    )
    assert torch.equal(compiled(lambda x: x.log2())(twos), torch.arange(-100.0, 100))
    assert torch.equal(compiled(lambda x: x.log10())(tens), torch.arange(-9.0, 11))
