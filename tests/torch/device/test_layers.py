"""The layers that are kernels of their own on the device, in both passes."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import vkconv
from tests.torch.device.support import LONG, assert_as_on_the_cpu, long, moved
from tests.torch.support import assert_same


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("batch", "groups", "options"),
    [
        ((2, 4), (2, 4), {"is_causal": True}),
        ((2, 4), (2, 2), {"enable_gqa": True, "attn_mask": torch.ones(5, 7).tril(-1).bool()}),
        ((3,), (3,), {"scale": 0.5}),
    ],
    ids=["causal", "groups and a mask", "three axes"],
)
def test_attention_saves_no_scores(batch, groups, options):
    given, saved = (normal(*batch, 5, 8), normal(*groups, 7, 8), normal(*groups, 7, 8)), []
    assert_as_on_the_cpu(scaled_dot_product_attention, *given, **options)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        scaled_dot_product_attention(*moved(given, "vk"), **moved(options, "vk"))
    assert saved
    assert not [shape for shape in saved if len(shape) > 2 and shape[-2:] == (5, 7)]
    with torch.inference_mode():
        found = scaled_dot_product_attention(*moved(given, "vk"), **moved(options, "vk"))
        assert_same(found.cpu(), scaled_dot_product_attention(*given, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(3, 4),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False),
        pytest.param(lambda: nn.LSTM(3, 4, proj_size=2, bias=False), marks=LONG),
        pytest.param(lambda: nn.GRU(3, 4, 2, bidirectional=True, bias=False), marks=LONG),
        pytest.param(lambda: nn.RNN(3, 4, 2, bidirectional=True), marks=LONG),
    ],
)
@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=LONG)])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer(make, is_packed):
    class Reader(nn.Sequential):
        def forward(self, x):
            if not is_packed:
                return self[0](x)
            packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3, 1], enforce_sorted=False)
            y, state = self[0](packed)
            return nn.utils.rnn.pad_packed_sequence(y)[0], state

    model, x = Reader(make()), normal(3, 3, 3)
    assert_as_on_the_cpu(model, x)
    with torch.no_grad():
        assert_as_on_the_cpu(model, x)


def test_a_long_sequence_without_gradients_takes_a_dispatch_for_each_step():
    model, x = nn.LSTM(3, 4).to("vk"), torch.randn(200, 1, 3).to("vk")
    before = vkconv.device().stats().dispatches
    with torch.inference_mode():
        model(x)[0].cpu()
    assert vkconv.device().stats().dispatches - before < 200 + 30


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell])
def test_a_cell(cell):
    assert_as_on_the_cpu(cell(3, 4), normal(3, 3))


@pytest.mark.parametrize("aligned", [False, pytest.param(True, marks=LONG)])
@pytest.mark.parametrize("padding", [*long("zeros", "border"), "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", *long("nearest", "bicubic", "volume")])
def test_the_gradient_of_grid_sample(mode, padding, aligned):
    image = (3, 5, 4) if mode == "volume" else (5, 4)
    grid = torch.randn(2, *image, len(image)) * 1.5
    if mode != "nearest":
        grid[0, :2] = grid[0, :2].round()  # The slope at an edge is one-sided.
    given = normal(2, 3, *image), grid.requires_grad_()
    options = mode.replace("volume", "bilinear"), padding, aligned
    assert_as_on_the_cpu(nn.functional.grid_sample, *given, *options)


@pytest.mark.parametrize("padded", [[0, 0, 1], [1, 0, 0]], ids=["at the end", "at the start"])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_encoder_with_a_padding_mask_in_inference(padded):
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 4)
    mask = torch.tensor([padded, [0, 0, 0]]).bool()
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=mask)
        assert_same(model.to("vk")(x.to("vk"), src_key_padding_mask=mask.to("vk")).cpu(), expected)


def test_a_scatter_by_strides_counts_from_the_storage():
    def scattered(x):
        return torch.as_strided_scatter(x[2:], x[:2], (2,), (1,), 3).tolist()

    assert scattered(torch.arange(8.0).to("vk")) == scattered(torch.arange(8.0))
