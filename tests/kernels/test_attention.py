"""Attention and its gradients beside float64, on each kernel."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_close, normal, seeded
from tests.support.vendors import GPUS
from vkconv.core.dtypes import Type
from vkconv.core.view import View
from vkconv.functional.attention import Scoring, attended, gradients
from vkconv.ir.attention import Attention, AttentionGradient
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT
from vkconv.reference import ops as reference

pytestmark = pytest.mark.kernels

POSES = {"own": {}, "gpu": {"architecture": "rdna", "cores": 2}, "cpu": {"architecture": "cpu"}}
slow = pytest.mark.slow


@pytest.fixture(params=["own", pytest.param("gpu", marks=slow), pytest.param("cpu", marks=slow)])
def posing(request, open_device):
    """Opens a guarded device that takes its own kernel, or that of another kind of device."""
    return lambda **more: open_device(guarded=True, **POSES[request.param] | more)


@dataclass(frozen=True)
class Heads:
    """Queries and keys, their width and the values', then heads and their groups."""

    queries: int
    keys: int
    width: int = 8
    columns: int = 8
    heads: int = 2
    groups: int = 2
    masks: str = ""
    """A letter for each: Bools for each score, a Float for each head's, or Padding for each key."""
    lead: int | None = None
    order: str = "heads"
    """The outermost axis in memory: heads, tokens or width."""
    dtype: str = "float32"

    def arrays(self):
        sizes = (self.heads, self.queries), (self.groups, self.keys), (self.groups, self.keys)
        widths = self.width, self.width, self.columns
        pairs = enumerate(zip(sizes, widths, strict=True))
        return [normal(*size, width, seed=at, dtype=self.dtype) for at, (size, width) in pairs]

    def mask(self, kind):
        if kind == "F":
            return normal(self.heads, self.queries, self.keys, dtype=self.dtype)
        if kind == "P":
            return np.where(np.arange(self.keys) % 5 == 1, np.finfo("f4").min, np.float32(0))
        seen = normal(self.queries, self.keys) > -0.5
        seen[self.queries // 2, :] = self.queries == 1
        return seen

    def scoring(self):
        return Scoring(0.3, [vkconv.asarray(self.mask(kind)) for kind in self.masks], self.lead)

    def term(self):
        """All masks as one float64 term."""
        terms = [
            np.where(m, 0, -np.inf) if m.dtype == bool else m for m in map(self.mask, self.masks)
        ]
        seen = np.tri(self.queries, self.keys, self.keys if self.lead is None else self.lead)
        return sum(terms, np.where(seen, 0, -np.inf))

    def on_device(self, array):
        axes = {"heads": (0, 1, 2), "tokens": (1, 0, 2), "width": (2, 0, 1)}[self.order]
        return vkconv.asarray(array.transpose(axes).copy()).transpose(*map(int, np.argsort(axes)))

    def assert_right(self, with_gradients=False):
        arrays, scoring = self.arrays(), self.scoring()
        q, k, v = (array.astype(float) for array in arrays)
        given = [*map(self.on_device, arrays)]
        y, totals = attended(*given, scoring, zeros_if_masked=True, keeps_totals=True)
        assert_close(y, reference.attention(q, k, v, self.term(), scale=0.3))
        if not with_gradients:
            return
        dy = normal(*y.shape, seed=3, dtype=self.dtype)
        shares = reference.attention(q, k, np.eye(self.keys), self.term(), scale=0.3)
        keys, values = (x.repeat(self.heads // self.groups, 0) for x in (k, v))
        slopes = dy @ values.mT
        d_scores = 0.3 * shares * (slopes - (shares * slopes).sum(-1, keepdims=True))
        dk, dv = (
            x.reshape(self.groups, -1, *x.shape[1:]).sum(1)
            for x in (d_scores.mT @ q, shares.mT @ dy)
        )
        found = gradients(self.on_device(dy), *given, y, totals, scoring)
        for result, expected in zip(found, (d_scores @ keys, dk, dv), strict=True):
            bound = 2e-5 if self.dtype == "float32" else 5e-3
            assert abs(result.numpy() - expected).max() <= bound * max(abs(expected).max(), 1)


CASES = {
    "windows": Heads(49, 49, 30, 30, 3, 3, "FB", order="tokens", dtype="float16"),
    "causal": Heads(70, 100, 40, 24, 4, 2, "P", lead=30),
    "one query": Heads(1, 1100, 16, 16, 4, 1, "B", lead=1099),
    "turned": Heads(36, 132, 12, 20, order="width", lead=-3, dtype="float16"),
    "wide": Heads(40, 5, 150, 520, 1, 1, dtype="float16"),
    "odd": Heads(3, 3, 1, 3, masks="F"),
}


@pytest.mark.subgroups
@pytest.mark.parametrize(
    "name", [*[*CASES][:3], *(pytest.param(name, marks=slow) for name in [*CASES][3:])]
)
def test_attention(posing, name):
    posing()
    CASES[name].assert_right()


def test_the_kernel_of_gpus(open_device):
    open_device(guarded=True, **POSES["gpu"])
    CASES["causal"].assert_right()


@pytest.mark.emulated
@pytest.mark.parametrize("card", ["ampere", "navi21", "vega20"])
@pytest.mark.parametrize("name", ["windows", "turned"])
def test_the_units_for_float16(emulate, debug_log, card, name):
    emulate(GPUS[card], cores=1)
    CASES[name].assert_right()
    assert ("attend-matrices" if card == "ampere" else "attend-dots") in debug_log.text


def test_gradients(posing):
    posing()
    Heads(37, 45, 6, 8, 4, 2, "B", lead=2).assert_right(with_gradients=True)


@st.composite
def problems(draw):
    tokens, widths = st.integers(1, 140), st.sampled_from([1, 5, 8, 30, 40, 64, 80, 136])
    groups = draw(st.integers(1, 2))
    return Heads(
        *map(draw, (tokens, tokens, widths, widths)),
        heads=groups * draw(st.integers(1, 3)),
        groups=groups,
        masks=draw(st.text("BF", max_size=3)),
        lead=draw(st.none() | st.integers(-40, 140)),
        order=draw(st.sampled_from(["heads", "tokens", "width"])),
        dtype=draw(st.sampled_from(["float16", "float32"])),
    )


@pytest.mark.slow
def test_random_problems(posing):
    posing()

    @seeded(6)
    @given(problems())
    def right(problem):
        problem.assert_right(with_gradients=True)

    right()


@slow
def test_work_is_cut_to_the_grid_and_the_loop_limit(posing):
    posing(max_workgroups=(2, 2, 2), loop_limit=60)
    q, k, v = Heads(150, 200, heads=3, groups=3).arrays()
    expected = reference.attention(*map(np.float64, (q, k, v)), causal=True)
    assert_close(vkconv.attention(q, k, v, causal=True), expected)


@slow
def test_a_budget_changes_no_bit_until_it_splits_the_keys(posing, monkeypatch):
    q, k, v = Heads(150, 128, heads=3, groups=3).arrays()

    def run(budget):
        monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", budget)
        device = posing(cores=1)
        return vkconv.attention(q, k, v).numpy(), device.stats().dispatches

    (whole, few), (cut, more), (split, most) = map(run, (1 << 30, 1 << 20, 1 << 16))
    assert few < more < most
    assert np.array_equal(cut, whole)
    assert_close(split, reference.attention(*map(np.float64, (q, k, v))))


@slow
def test_gradients_in_splits(posing):
    posing(loop_limit=40)
    Heads(90, 70, lead=-5, masks="F").assert_right(with_gradients=True)


def test_hidden_keys_and_values_that_are_not_finite(posing):
    posing()
    q, k, v = Heads(12, 40).arrays()
    seen = np.ones((12, 40), bool)
    seen[:6, 7] = seen[3] = False
    k[0, 7], q[1, 1] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = reference.attention(*map(np.float64, (q, k, v)), seen)
    assert np.isnan(expected).any(-1).sum() == 7
    np.testing.assert_allclose(vkconv.attention(q, k, v, seen).numpy(), expected, atol=1e-5)
    expected[:, 3] = np.nan
    (y,) = attended(*map(vkconv.asarray, (q, k, v)), Scoring(masks=[vkconv.asarray(seen)]))
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-5)


@slow
def test_a_row_of_the_lowest_floats_gives_the_mean_across_splits(posing):
    posing(cores=16)
    q, k, v = Heads(1, 1100).arrays()
    y = vkconv.attention(q, k, v, np.full(1100, np.finfo("f4").min))
    assert_close(y, v.astype(float).mean(1, keepdims=True))


@slow
def test_each_run_gives_the_same_bits(posing):
    posing(cores=16)
    q, k, v = map(vkconv.asarray, Heads(9, 1100, heads=4).arrays())

    def run():
        y, totals = attended(q, k, v, Scoring(), keeps_totals=True)
        return [x.numpy().tobytes() for x in (y, *gradients(y, q, k, v, y, totals, Scoring()))]

    assert run() == run()


def test_no_keys_and_no_width(device):
    q, k, v = Heads(3, 4).arrays()
    assert not vkconv.attention(q, k[:, :0], v[:, :0]).numpy().any()
    means = v.astype(float).mean(1, keepdims=True).repeat(3, 1)
    assert_close(vkconv.attention(q[..., :0], k[..., :0], v), means)


def dispatches(op, info, dtype="float16", **shapes):
    views = {role: View.dense(shape, np.dtype(dtype)) for role, shape in shapes.items()}
    results = op.infer({role: Type(own.shape, own.dtype) for role, own in views.items()})
    views |= {role: View.dense(each.shape, each.dtype) for role, each in results.items()}
    return lower(op, views, Target(info)).schedule.dispatches


@pytest.mark.parametrize("card", GPUS)
def test_a_growing_cache_needs_no_new_pipeline_but_for_its_splits(card):
    def pipelines(keys):
        cache = (8, 1, keys, 64)
        op, shapes = Attention(scale=1, lead=keys - 1), {"x": (8, 4, 1, 64), "mask0": (keys,)}
        found = dispatches(op, GPUS[card], "float32", k=cache, v=cache, **shapes)
        return tuple((each.shader, *each.constants.items()) for each in found)

    assert len({*map(pipelines, [*range(2, 70), 1023, 1024, 1025, 4000, 30001])}) <= 2


@pytest.mark.parametrize("card", GPUS)
def test_large_problems_keep_to_the_limits(card):
    info, tokens = replace(GPUS[card], max_workgroups=(65535,) * 3), 40000
    long, windows = (1, tokens, 16), (70000, 2, 4, 8)
    found = dispatches(Attention(scale=1), info, x=windows, k=windows, v=windows)
    operands = dict.fromkeys(("x", "k", "v", "dy"), long) | {"mask0": (tokens, tokens)}
    operands |= dict.fromkeys(("totals", "along"), (1, tokens, 1))
    found += dispatches(AttentionGradient(scale=1, of="k"), info, "float32", **operands)
    for each in found:
        assert max(each.grid) <= 65535
        assert each.work <= info.work_budget
        assert max(span.size for span in (each.reads | each.writes).values()) <= SPAN_LIMIT
