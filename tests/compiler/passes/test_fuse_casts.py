"""The casts around a product, as autocast makes them."""

import numpy as np
import pytest

import vkconv
from tests.support.graphs import compiled, steps
from tests.support.values import normal
from vkconv.functional.elementwise import function

X, W, B = (2, 8, 6, 6), (8, 8, 3, 3), (8,)

CASTS = {
    "float16": lambda x: x.astype("float16"),
    "bfloat16": lambda x: function("round_bfloat16", x),
}
LAYERS = {
    "conv": lambda x, w, b: vkconv.relu(vkconv.conv2d(x, w, b)),
    "winograd": lambda x, w, b: vkconv.conv2d(x, w, b, algorithm="winograd"),
    "phases": lambda x, w, b: vkconv.conv_transpose2d(x, w, b, stride=2),
    "linear": lambda x, w, b: vkconv.linear(x.reshape(8, 72), w.reshape(72, 8).T, b),
    "one pixel": lambda x, w, b: vkconv.conv2d(x.reshape(1, 576, 1, 1), w.reshape(1, 576, 1, 1)),
}


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("layer", "cast"), [*[(each, "float16") for each in LAYERS], ("conv", "bfloat16")]
)
def test_casts_of_parameters_take_no_step_and_still_round(guarded, layer, cast):
    def model(x, w, b):
        return LAYERS[layer](x, CASTS[cast](w), CASTS[cast](b))

    assert len(compiled(model, X, W, B).nodes()) == 1
    given = [vkconv.asarray(normal(*shape)) for shape in (X, W, B)]
    found, rounded = vkconv.compile(model)(*given).numpy(), model(*given).numpy()
    unrounded = LAYERS[layer](*given).numpy()
    assert abs(found - rounded).max() < abs(unrounded - rounded).max() / 20


def test_a_cast_that_others_read_stays():
    graph = compiled(lambda x, w: (h := w.astype("float16"), vkconv.conv2d(x, h)), X, W)
    assert steps(graph) == ["astype", "conv2d"]


@pytest.mark.kernels
@pytest.mark.parametrize("images", [0, 1, 40])
@pytest.mark.parametrize("algorithm", ["gemm", "register"])
def test_a_weight_gradient_is_rounded_and_widened_by_its_last_pass(open_device, algorithm, images):
    def gradient(x):
        dy = x[:, :3, 1:-1, 1:-1].copy()
        return vkconv.grad.conv2d_weight(x, (3, 5, 3, 3), dy, algorithm=algorithm).astype("float32")

    open_device(guarded=True, architecture="rdna")
    x = vkconv.asarray(normal(images, 5, 6, 6, dtype="float16"))
    graph = compiled(gradient, (40, 5, 6, 6), dtype="float16")
    assert steps(graph)[-1] == "conv2d_weight + astype"
    np.testing.assert_array_equal(vkconv.compile(gradient)(x).numpy(), gradient(x).numpy())
