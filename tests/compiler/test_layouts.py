"""A new plan reads the packed weights of an earlier one, unless that would be much slower."""

import vkconv
from tests.support.values import assert_close, normal


def test_a_similar_size_adds_no_copy_of_the_weights(device):
    w, used = normal(96, 96, 3, 3), []
    packed = vkconv.pack(w)
    layer = vkconv.compile(lambda x: vkconv.conv2d(x, packed, padding=1))
    for width in (10, 7, 14, 8):
        x = normal(1, 96, 2, width)
        assert_close(layer(x).numpy(), vkconv.conv2d(x, w, padding=1).numpy())
        used.append(device.stats().bytes_in_use)
    assert max(used) - used[0] < w.nbytes / 2
