"""The layers that are kernels of their own on the device, in both passes."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.torch.device.support import assert_as_on_the_cpu, moved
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
