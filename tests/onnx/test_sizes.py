"""A model at new sizes: no pass runs again, and the results stay onnxruntime's."""

import numpy as np
import pytest

import vkconv.onnx as ort
from tests.support.onnx_models import assert_agrees, assert_same, parsed, theirs
from tests.support.values import normal

INTS = """int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64[1] v0 = {0}, int64[1] v1 = {1},
int64[1] v2 = {2}, int64[1] v4 = {4}, int64[1] rest = {-1}, int64 i50 = {50}"""

# Each has an input of (1, 4, L), and the number of its classes of sizes from 40 to 47.
MODELS = {
    "heads, as TorchScript writes them": (1, """
        s = Shape(x) n = Gather(s, i2) length = Unsqueeze(n, v0) c = Slice(s, v1, v2) d = Div(c, v2)
        to = Concat<axis = 0>(length, v2, d) t = Transpose<perm = [0, 2, 1]>(x) h = Reshape(t, to)
        y = Softmax(h)"""),
    "the second half": (1, """
        n = Shape<start = 2>(x) half = Div(n, v2) part = Slice(x, half, n, v2) y = Relu(part)"""),
    "a half, counted in floats": (1, """
        n = Shape<start = 2>(x) f = Cast<to = 1>(n) two = Cast<to = 1>(v2) q = Div(f, two)
        up = Ceil(q) end = Cast<to = 7>(up) part = Slice(x, v0, end, v2) y = Neg(part)"""),
    "positions and a mask": (1, """
        s = Shape(x) n = Gather(s, i2) places = Range(i0, n, i1) f = Cast<to = 1>(places)
        ones = ConstantOfShape<value = float[1] {1}>(s)
        shifted = Add(x, f) y = Sub(shifted, ones)"""),
    "an expansion with a size left open": (1, """
        n = Shape<start = 2>(x) to = Concat<axis = 0>(v2, rest, n) open = Equal(to, rest)
        full = Where(open, v1, to) wide = Expand(x, full) y = Abs(wide)"""),
    "a size as a factor": (1, """
        n = Shape<start = 2>(x) f = Cast<to = 1>(n) k = Constant<value = float {0.3}>()
        g = Mul(f, k) root = Sqrt(g) y = Div(x, root)"""),
    "places that follow from the size": (1, """
        s = Shape(x) n = Gather(s, i2) back = Sub(n, i1) places = Range(i0, back, i1)
        some = Gather<axis = 2>(x, places) t = Transpose(some) zeros = Mul(places, i0)
        a = Unsqueeze(places, v1) b = Unsqueeze(zeros, v1) pairs = Concat<axis = 1>(a, b)
        y = GatherND(t, pairs)"""),
    "a part of a short constant": (1, """
        short = Range(i0, i50, i1) n = Shape<start = 2>(x) part = Slice(short, v0, n)
        f = Cast<to = 1>(part) y = Add(x, f)"""),
    "a mirror": (1, """
        pads = Constant<value = int64[6] {0, 0, 2, 0, 0, -1}>()
        y = Pad<mode = "reflect">(x, pads)"""),
    "a branch on the size": (2, """
        n = Shape<start = 2>(x) odd = Mod(n, v2) is_odd = Equal(odd, v1)
        y = If(is_odd) <then_branch = a() => (p) {p = Neg(x)},
            else_branch = b() => (q) {q = Abs(x)}>"""),
    "padding that follows from the size": (2, """
        w = Constant<value = float[1, 4, 2] {1, 2, 3, 4, 5, 6, 7, 8}>()
        y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)"""),
    "a pool and a resize": (1, """
        p = MaxPool<kernel_shape = [3], strides = [2]>(x) s = Shape(x)
        r = Resize<mode = "linear">(p, "", "", s) scales = Constant<value = float[3] {1, 1, 1.5}>()
        y = Resize(r, "", scales)"""),
}  # fmt: skip


def model_of(nodes):
    return parsed(f"g(float[1, 4, L] x) => (y) <{INTS}> {{{nodes}}}")


def feeds(lengths):
    return [{"x": normal(1, 4, length)} for length in lengths]


@pytest.mark.parametrize("name", MODELS)
def test_arithmetic_on_shapes(device, passes_run, name):
    classes, nodes = MODELS[name]
    assert_agrees(model_of(nodes), *feeds([48, 41, 42, 43, 44, 47]))
    assert len(passes_run) == 1 + classes


def test_an_axis_of_one_is_another_class(device):
    model = model_of("y = Squeeze(x)")
    assert_agrees(model, *feeds([5, 6, 7, 1, 8, 0, 2]))


def test_the_bounds_of_an_index_follow_the_size(device, passes_run):
    model = parsed("g(float[L] x, int64[1] i) => (y) {j = Neg(i) y = Gather(x, j)}")
    given = [{"x": normal(n), "i": np.array([n])} for n in (40, 47, 43, 49)]
    session = assert_agrees(model, *given)
    with pytest.raises(ort.InvalidArgument, match="'y': an index must be from -42 to 41, got -43"):
        session.run(None, {"x": normal(42), "i": np.array([43])})
    assert len(passes_run) == 2


def with_positions(nodes):
    """The nodes get `f`, which counts from 1. The stage reads x too, so that its size varies."""
    return parsed(f"""g(float[1, 4, L] x) => (y, other) <{INTS}> {{
        other = Neg(x) s = Shape(x) n = Gather(s, i2) places = Range(i1, n, i1)
        f = Cast<to = 1>(places) {nodes}}}""")


def test_the_host_works_out_buckets_of_positions_at_each_size(device):
    """As in T5. The device's logarithm need not be the host's, where a bucket begins."""
    model = with_positions("""
        two = Cast<to = 1>(i2) base = Log(two) own = Log(f) bits = Div(own, base)
        y = Cast<to = 7>(bits)""")
    session = ort.InferenceSession(model)
    for feed in feeds([600, 601, 602]):
        before = device.stats().dispatches
        assert_same(session.run(None, feed), ort.InferenceSession(model).run(None, feed))
        assert device.stats().dispatches == before + 2


def test_the_angles_of_positions_stay_exact_at_half(device, passes_run):
    """For one size they are folded in float32. Rounded, they would be off by up to a radian."""
    model = with_positions("""
        column = Unsqueeze(f, v1) two = Constant<value = float[2] {1, 0.5}>()
        points = Mul(column, two) rates = Constant<value = float[2, 2] {1, 0.7, 0.1, 0.3}>()
        angles = MatMul(points, rates) y = Cos(angles)""")
    assert_agrees(model, *feeds([3000, 3001, 3002]), precision="half", tolerance=1e-3)
    assert len(passes_run) == 2


def test_a_size_that_does_not_fit_gets_its_own_error(device):
    model = model_of("to = Concat<axis = 0>(rest, v4, v2) y = Reshape(x, to)")
    session = assert_agrees(model, *feeds([40, 42, 44]))
    with pytest.raises(ort.Fail, match="cannot reshape array of size 180"):
        session.run(None, *feeds([45]))
    (feed,) = feeds([46])
    assert_same(session.run(None, feed), theirs(model).run(None, feed))


def test_inputs_whose_sizes_vary_apart(device):
    model = parsed("g(float[A, B] a, float[C, D] b) => (y) {y = Add(a, b)}")
    shapes = [(n, m, n, m) for n, m in ((40, 8), (41, 8), (42, 9), (43, 10))]
    shapes += [(44, 11, 1, 11), (45, 1, 45, 12), (46, 13, 46, 13)]
    session = assert_agrees(model, *[{"a": normal(*s[:2]), "b": normal(*s[2:])} for s in shapes])
    with pytest.raises(ort.Fail, match="cannot be broadcast"):
        session.run(None, {"a": normal(47, 5), "b": normal(48, 5)})


def test_a_budget_holds_for_a_size_in_a_known_class(device):
    model = model_of("a = Relu(x) y = Softmax<axis = 1>(a)")
    session = assert_agrees(model, *feeds([40, 41]), memory=1 << 16)
    device.reset_peak()
    (feed,) = feeds([9000])
    assert_same(session.run(None, feed), theirs(model).run(None, feed))
    assert device.stats().peak_bytes <= 1 << 16


def test_a_resized_plan_can_be_explained(device):
    session = assert_agrees(model_of("y = Relu(x)"), *feeds([40, 41, 42]))
    assert "(1, 4, 42) float32" in session.explain({"x": np.zeros((1, 4, 42), "f4")})
