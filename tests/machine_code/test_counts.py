"""What the convolutions execute on navi31, held to their goals. A count is not a speed."""

import itertools

import numpy as np
import pytest

import vkconv
from tools import rdna3
from vkconv.measure.suites import SUITES, Case

pytestmark = pytest.mark.one_mode

CASES = {case.name: case for case in SUITES["nets"]} | {
    "3x3": Case("", (1, 128, 56, 56), (128, 128, 3, 3), 1, 1),
    "1x1": Case("", (1, 128, 56, 56), (128, 128, 1, 1)),
    "1x1, batch 32": Case("", (32, 128, 56, 56), (128, 128, 1, 1)),
    "depthwise": Case("", (1, 128, 56, 56), (128, 1, 3, 3), 1, 1, 128),
}
FORMS = list(itertools.product(("float32", "float16"), ("NHWC", "NCHW")))


def operand(shape, dtype, layout):
    n, c, h, w = shape
    return vkconv.asarray(np.zeros((n, h, w, c) if layout == "NHWC" else shape, dtype))


def forward(name, dtype, layout, algorithm="auto"):
    """The counts of each dispatch, once the weights are packed."""
    case = CASES[name]
    x, w = operand(case.x, dtype, layout), vkconv.pack(np.zeros(case.w, dtype))
    options = case.options | {"channels_last": layout == "NHWC", "algorithm": algorithm}
    with rdna3.counting(sample=1):
        vkconv.conv2d(x, w, **options)
    with rdna3.counting(sample=6) as found:
        vkconv.conv2d(x, w, **options)
    return found


def assert_lean(found):
    assert found
    for counts in found:
        assert max(counts.shared_reads.ratio, counts.shared_writes.ratio) <= 1.25, counts.shader
        assert max(counts.load_lines.ratio, counts.store_lines.ratio) <= 2, counts.shader


@pytest.mark.parametrize(("dtype", "layout"), FORMS)
@pytest.mark.parametrize("name", ["3x3", "1x1", "1x1, batch 32", "depthwise"])
def test_banks_and_lines_of_a_convolution(name, dtype, layout):
    assert_lean(forward(name, dtype, layout))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_banks_and_lines_of_winograd(layout):
    assert_lean(forward("3x3", "float32", layout, "winograd"))


@pytest.mark.parametrize(("dtype", "layout"), FORMS)
def test_banks_and_lines_of_a_weight_gradient(dtype, layout):
    case = CASES["3x3"]
    x, dy = operand(case.x, dtype, layout), operand(case.y, dtype, layout)
    with rdna3.counting(sample=6) as found:
        vkconv.grad.conv2d_weight(x, case.w, dy, padding=1, channels_last=layout == "NHWC")
    assert_lean([counts for counts in found if counts.shader.startswith("gradient")])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_banks_and_lines_of_a_transpose(dtype):
    x = operand(CASES["3x3"].x, dtype, "NCHW")
    with rdna3.counting(sample=6) as found:
        vkconv.transpose(x, (0, 2, 3, 1)).copy()
    assert [counts.shader.split("-")[0] for counts in found] == ["transpose"]
    assert_lean(found)


@pytest.mark.parametrize(
    ("name", "layout"), [("1x1", "NHWC"), ("1x1", "NCHW"), ("1x1, batch 32", "NHWC")]
)
def test_a_pointwise_layer_is_mostly_its_main_loop(name, layout):
    (counts,) = forward(name, "float16", layout)
    assert counts.shader == "coopmat"
    assert counts.outside_loop <= 0.45


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("replknet 128>128 31x31dw @56", "NHWC"),
        ("replknet 128>128 31x31dw @56", "NCHW"),
        ("blur 1>1 101x101 @256", "NCHW"),
        ("sound 4097 taps", "NCHW"),
    ],
)
def test_a_large_filter_mostly_multiplies(name, layout):
    (counts,) = forward(name, "float32", layout)
    assert counts.fma_share >= 0.6


@pytest.mark.parametrize(("dtype", "layout"), FORMS)
def test_a_last_layer_makes_few_loads(dtype, layout):
    (counts,) = forward("upscaler 64>3 3x3 @256", dtype, layout)
    assert counts.loads_per_lane <= 150


@pytest.mark.parametrize(("dtype", "layout"), FORMS)
@pytest.mark.parametrize(
    ("shape", "groups"), [((1, 320, 32, 32), 32), ((1, 128, 128, 128), 32), ((1, 64, 96, 96), 64)]
)
def test_a_group_norm_reads_whole_lines(shape, groups, dtype, layout):
    there, back = ((0, 3, 1, 2), (0, 2, 3, 1)) if layout == "NHWC" else [(0, 1, 2, 3)] * 2
    weight = vkconv.pack(np.ones(shape[1], dtype))

    @vkconv.compile
    def block(x):
        y = vkconv.group_norm(x.transpose(there), groups, weight, weight)
        return vkconv.silu(y).transpose(back)

    with rdna3.counting(sample=4) as found:
        block(operand(shape, dtype, layout))
    assert 1 <= len(found) <= 3
    assert max(found[0].load_lines.ratio, found[-1].store_lines.ratio) <= 1.1
    # The later passes also read each group's partials, which start within a line.
    assert max(counts.load_lines.ratio for counts in found) <= 1.5
