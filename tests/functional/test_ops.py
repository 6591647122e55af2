"""The ops around a convolution against float64, with each dispatch held to its spans."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import vkconv
from tests.support.values import assert_close, normal, seeded
from vkconv.kernels import split
from vkconv.kernels.reduce import rows
from vkconv.measure import op_checks
from vkconv.reference import ops as reference_ops

EXAMPLES = [e for name, group in op_checks.GROUPS.items() if name != "fusion" for e in group]
EVERY_OTHER = {"float32": EXAMPLES, "float16": EXAMPLES[::2]}


def assert_op(definition, *operands):
    """`definition` takes a module of ops, as the examples do."""
    found = definition(vkconv, *map(vkconv.asarray, operands))
    exact = definition(reference_ops, *(a.astype(float) for a in operands))
    pairs = zip(found, exact, strict=True) if isinstance(exact, tuple) else [(found, exact)]
    for result, expected in pairs:
        assert result.dtype == operands[0].dtype
        assert_close(result, expected)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("example", "dtype"),
    [pytest.param(e, t, id=f"{e.name}, {t}") for t, group in EVERY_OTHER.items() for e in group],
)
def test_examples(guarded, example, dtype):
    assert_op(example.definition, *example.arrays(dtype))


@pytest.mark.subgroups
@pytest.mark.parametrize("channels", [3, 20, 48])
def test_chains_and_windows_across_the_lanes(guarded, channels):
    def definition(ops, x, scale):
        image = ops.max_pool2d(ops.transpose(ops.tanh(x * scale), (0, 3, 1, 2)), 5, 2, 2)
        padded = ops.pad(ops.interpolate(image, scale_factor=2), ((0, 0), (0, 0), (2, 0), (0, 1)))
        return ops.transpose(padded, (0, 2, 3, 1)) + scale

    x, scale = normal(2, 7, 6, channels), normal(channels)
    y = vkconv.compile(definition)(vkconv, x, scale)
    assert_close(y, definition(reference_ops, x.astype(float), scale))


@pytest.mark.subgroups
@pytest.mark.parametrize("group", ["reduce", "norm", "linear"])
def test_the_gpu_forms(open_device, group):
    open_device(guarded=True, architecture="unknown", kind="discrete", max_invocations=128)
    for example in op_checks.GROUPS[group][:5]:
        assert_op(example.definition, *example.arrays("float32"))


@pytest.mark.slow
@pytest.mark.parametrize("group", ["reduce", "norm"])
def test_the_short_batches_of_nvk_before_turing(open_device, debug_log, group):
    open_device(guarded=True, architecture="pre-turing", kind="discrete", driver="NVK")
    for example in op_checks.GROUPS[group]:
        assert_op(example.definition, *example.arrays("float32"))
    assert set(re.findall(r"'BATCH': (\d+)", debug_log.text)) - {"1"} == {"2"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    [e for e in EXAMPLES[:4] + EXAMPLES[13:] if e not in op_checks.GROUPS["attention"]],
    ids=lambda e: e.name,
)
def test_a_tiny_budget_gives_the_same_bits(open_device, monkeypatch, example):
    """Attention would split its keys under such a budget, so it has a test of its own."""

    def run():
        found = example.definition(vkconv, *map(vkconv.asarray, example.arrays("float32")))
        return [y.numpy().tobytes() for y in (found if isinstance(found, tuple) else [found])]

    before = open_device()
    whole, dispatches = run(), before.stats().dispatches
    monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 4 * example.arrays("f2")[0].size)
    after = open_device(guarded=True)
    assert run() == whole
    assert after.stats().dispatches > dispatches


@seeded(15)
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=6, min_side=0, max_side=4))
def test_broadcasting(guarded, shapes):
    a, b = (normal(*shape, seed=i) for i, shape in enumerate(shapes.input_shapes))
    assert np.array_equal(vkconv.asarray(a) - b, a - b)


@seeded(40)
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=4, max_side=8))
def test_slices(guarded, data, shape):
    x, index = normal(*shape), data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert np.array_equal(vkconv.asarray(x)[index], x[index])


@seeded(20)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=5, max_side=5))
def test_transposes_pads_and_reductions(guarded, data, shape):
    x, rank = normal(*shape, seed=0), len(shape)
    order = data.draw(st.permutations(range(rank)))
    assert np.array_equal(vkconv.transpose(x, order), x.transpose(order))
    axes = tuple(order[: data.draw(st.integers(0, rank))])
    assert np.array_equal(vkconv.max(x, axes), x.max(axes))
    assert_close(vkconv.mean(x + 1, axes, keepdims=True), np.mean(x + 1.0, axes, keepdims=True))
    if rank:
        pairs = data.draw(arrays.arrays(int, (rank, 2), elements=st.integers(0, 6)))
        mode = data.draw(st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]))
        assert np.array_equal(vkconv.pad(x, pairs, mode), np.pad(x, pairs, mode))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "order", "dtype", "workgroups"),
    [
        ((2, 40, 7, 5), (0, 2, 3, 1), "float16", 65535),
        ((17, 3, 70), (2, 1, 0), "float32", 65535),
        ((3, 65, 33), (0, 2, 1), "float32", 2),
    ],
)
def test_a_gpu_transposes_in_tiles(open_device, debug_log, shape, order, dtype, workgroups):
    device = open_device(guarded=True, architecture="unknown", max_workgroups=(workgroups, 1, 1))
    x = normal(*shape, dtype=dtype)
    assert np.array_equal(vkconv.transpose(x, order), x.transpose(order))
    can_store = dtype == "float32" or device.info.float16
    assert ("building transpose" in debug_log.text) == can_store


@pytest.mark.kernels
@pytest.mark.parametrize("channels", [1, 3, 5, 8])
def test_a_window_cut_short_by_an_edge_keeps_an_infinity(guarded, channels):
    x = normal(1, channels, 4, 5)
    x[0, :, -1, -1] = np.inf
    y, exact = (ops.avg_pool2d(x, 3, 1, 1) for ops in (vkconv, reference_ops))
    assert np.allclose(y, exact, atol=1e-6)


@seeded(20)
@given(st.data(), st.integers(1, 3), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_pools(guarded, data, rank, taps, stride, ceil_mode):
    x = normal(2, 3, *data.draw(st.tuples(*[st.integers(taps, 9)] * rank)))
    window = taps, stride, data.draw(st.integers(0, taps // 2))
    for kind, more in (("max", {}), ("avg", {"count_include_pad": data.draw(st.booleans())})):
        pools = [getattr(module, f"{kind}_pool{rank}d") for module in (vkconv, reference_ops)]
        assert_close(*(pool(x, *window, ceil_mode=ceil_mode, **more) for pool in pools))


@pytest.mark.parametrize(
    ("a", "b"),
    [((5,), (5,)), ((2, 3, 5), (5,)), ((5,), (2, 5, 4)), ((3, 5), (2, 2, 5, 4)), ((2, 0), (0, 3))],
)
def test_matmul_follows_numpy(guarded, a, b):
    assert_op(lambda ops, a, b: ops.matmul(a, b), normal(*a, seed=0), normal(*b, seed=1))


def test_operators_and_types():
    x, half = vkconv.asarray([1, 2]), vkconv.asarray([1, 2], np.float16)
    assert (1 - -x / 2).numpy().tolist() == [1.5, 2]
    assert (np.array([4, 4]) / vkconv.pack([1, 2])).numpy().tolist() == [4, 2]
    assert (half * 1e-3).dtype == (np.float64(2) * half).dtype == np.float16
    assert (half + x).dtype == vkconv.concat([half, x]).dtype == np.float32
    assert (half * x[0]).dtype == (half[0] * 2).dtype == np.float16
    assert float(vkconv.sum(x)) == 3
    assert float(vkconv.asarray(np.arange(300))[np.uint8(255)]) == 255


def test_ceil_mode_keeps_a_negative_maximum():
    y = vkconv.max_pool2d(-1 - np.arange(25).reshape(1, 1, 5, 5), 2, 2, ceil_mode=True).numpy()
    assert y.tolist() == [[[[-1, -3, -5], [-11, -13, -15], [-21, -23, -25]]]]


def test_the_float16_mean_of_65536_twos():
    twos = np.full((1, 1, 256, 256), 2, np.float16)
    pooled = vkconv.avg_pool2d(twos, 256), vkconv.avg_pool2d(twos, 255, 1)
    for y in (vkconv.mean(twos), vkconv.adaptive_avg_pool2d(twos, 1), *pooled):
        assert (y.numpy() == 2).all()


@pytest.mark.kernels
def test_a_nan_is_never_dropped_and_nothing_overflows(guarded):
    x = np.array([[1, np.nan, -2, 0]], np.float32)
    for y in (vkconv.max(x), vkconv.max_pool1d(x, 3, 1), vkconv.softmax(x), vkconv.rms_norm(x)):
        assert np.isnan(y).all()
    for y in (
        vkconv.clip(x, 0, 1),
        vkconv.clip(np.ones(4), x),
        vkconv.hardsigmoid(x),
        vkconv.prelu(x, [0.1]),
    ):
        assert np.isnan(y).tolist() == np.isnan(x).tolist()
    assert vkconv.softmax([1e4, 1e4, -np.inf]).numpy().tolist() == [0.5, 0.5, 0]
    edges = np.array([-13.24, -89, 89, -1e4, 1e4])
    assert_close(vkconv.gelu(edges, "tanh"), np.maximum(edges, 0))


@pytest.mark.parametrize("longest", [rows.MOST_STEPS, 10])
def test_flat_rows_with_a_large_mean(guarded, monkeypatch, longest):
    monkeypatch.setattr(rows, "MOST_STEPS", longest)
    flat = np.full((32, 8192), 100.1, np.float32)
    assert np.abs(vkconv.layer_norm(flat, 8192)).max() < 1e-5
    assert_op(lambda ops, x: ops.layer_norm(x, 8192), flat + normal(32, 8192) / 100)
    assert_op(lambda ops, x: ops.mean(x, 1), flat)
    assert_op(lambda ops, x: ops.rms_norm(x), flat)


def test_resizing_picks_what_pytorch_does():
    ramp = np.arange(224).reshape(1, 1, 224)
    assert np.array_equal(vkconv.interpolate(ramp, 16, mode="nearest-exact"), ramp[..., 7::14])
    assert np.array_equal(vkconv.interpolate(ramp, scale_factor=1.001, mode="linear"), ramp)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rows_too_long_for_one_team(guarded, monkeypatch, dtype):
    monkeypatch.setattr(rows, "MOST_STEPS", 4)
    x, w = normal(2, 4, 300, dtype=dtype), normal(4, dtype=dtype)
    assert_op(lambda ops, x, w: ops.group_norm(x, 2, w), x, w)
    assert_op(lambda ops, x: ops.softmax(ops.rms_norm(x)), x)


@pytest.mark.loop_cap
def test_the_longest_rows_and_windows_are_whole(device):
    x = normal(2, (1 << 20) - 1) + 1
    assert_op(lambda ops, x: ops.layer_norm(x, x.shape[1]), x)
    assert_op(lambda ops, x: ops.softmax(x), x)
    assert_op(lambda ops, x: ops.sum(x, 1), x)
    assert_op(lambda ops, x: ops.avg_pool1d(x, 16384), x)
    assert_op(lambda ops, x: ops.linear(x[:1], x), x[:, : 1 << 18])


@pytest.mark.slow
def test_more_workgroups_than_an_axis_has(device):
    x = normal(1, 1, 4097, 4097)
    tensor = vkconv.asarray(x)
    for name in ("relu", "relu6", "leaky_relu", "sigmoid", "tanh", "hardswish", "hardsigmoid"):
        assert_close(getattr(vkconv, name)(tensor), getattr(reference_ops, name)(x))
    assert_close(vkconv.silu(tensor), reference_ops.silu(x))
    assert_close(vkconv.gelu(tensor)[..., -9:], reference_ops.gelu(x[..., -9:]))
    assert np.array_equal((tensor + tensor[..., :1]) * 2 - 1, (x + x[..., :1]) * 2 - 1)
    assert np.array_equal(vkconv.pad(vkconv.transpose(tensor), 0), x.T)
    assert np.array_equal(vkconv.max_pool2d(tensor, 1), x)
    assert_op(lambda ops, x: ops.softmax(ops.rms_norm(x)), normal(65537, 4))
    assert_op(lambda ops, x: ops.softmax(ops.rms_norm(x)), normal(16 * 65537, 4))


def test_boxes_of_a_huge_tensor_cover_it_once():
    cut = list(split.boxes([4096, 4097, 256], 1 << 24, 4))
    assert sum(map(split.count, cut)) == 4096 * 4097 * 256
    assert max(map(split.count, cut)) <= 1 << 24
    assert len(set(cut)) == len(cut)


def test_50_sizes_need_few_pipelines(device):
    for size in range(40, 90):
        x = vkconv.asarray(normal(1, 4, size, size))
        y = vkconv.interpolate(vkconv.max_pool2d(x * 2, 2), scale_factor=2)
        vkconv.softmax(vkconv.group_norm(y, 2))
    assert device.stats().pipelines <= 12


X = normal(2, 4, 6, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vkconv.asarray(X) + X[0, 0, 0, :5], r"add: the shapes \(2, 4, 6, 6\) and \(5,\)"),
        (lambda: vkconv.max_pool2d(X, 7), "window is larger than x"),
        (lambda: vkconv.max_pool2d(X, 2, padding=2), "at most half the window"),
        (lambda: vkconv.avg_pool1d(X, 2), r"x must be \(N, C, W\)"),
        (lambda: vkconv.interpolate(X), "either size or scale_factor"),
        (lambda: vkconv.interpolate(X, 3, mode="cubic"), "one of nearest, nearest-exact, area"),
        (lambda: vkconv.pad(X, (1, 1, 2, 2)), "a pair for each axis"),
        (lambda: vkconv.transpose(X, (0, 1)), "must name all 4 axes"),
        (lambda: vkconv.concat([X, X[:, :, 1:]], 1), "differ only on axis 1"),
        (lambda: vkconv.pixel_shuffle(X, 3), "C·9"),
        (lambda: vkconv.sum(X, 4), "axis must be from -4 to 3"),
        (lambda: vkconv.max(X[:0]), "empty axis"),
        (lambda: vkconv.linear(X, X[0, 0, :, :5]), r"weight \(K, C\)"),
        (lambda: vkconv.matmul(X, X[:, :3]), "batches"),
        (lambda: vkconv.prelu(X, [1, 2]), "one for each channel"),
        (lambda: vkconv.group_norm(X, 3), "must divide the channels"),
        (lambda: vkconv.layer_norm(X, 4), r"must end in \(4,\)"),
        (lambda: vkconv.rms_norm(X, eps=-1), "eps must be at least 0"),
        (lambda: vkconv.rms_norm(X, eps=np.nan), "eps must be at least 0"),
        (lambda: vkconv.softmax(1), "has no axes"),
        (lambda: vkconv.batch_norm(X, [0] * 4, [1] * 4, training=True), "training=False"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
