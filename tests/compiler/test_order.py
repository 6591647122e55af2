"""Arithmetic gives what float32 gives step by step, however it is fused."""

import numpy as np
import pytest

import vkconv
import vkconv.onnx
from perf.networks import Builder
from tests.support.values import normal
from vkconv.kernels.schedule import SPIRV

FORMULAS = {
    "small addend": (lambda x: (x - 1e4) + 0.0123, 1e4),
    "small addend, then a factor": (lambda x: ((x - 1e4) + 0.0123) * 2, 1e4),
    "addend near 1": (lambda x: (x - 1e4) + 1.0123, 1e4),
    "epsilon": (lambda x: (x * -1 + 1) + 1e-8, 1),
    "large factors": (lambda x: x * 1e20 * 1e20, 0),
    "small factors": (lambda x: x * 1e-30 * 1e-30, 1e30),
    "small divisors": (lambda x: x / 2.0**-70 / 2.0**-70, 0),
    "factor of a difference": (lambda x: (x - 2.0**64) * 2.0**63, 2.0**65),
}


@pytest.mark.kernels
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_eager_compiled_and_after_a_layer(name):
    formula, at = FORMULAS[name]
    x, one = np.full((1, 1, 2, 2), at, np.float32), np.ones((1, 1, 1, 1))
    results = {
        "eager": formula(vkconv.asarray(x)),
        "chain": vkconv.compile(formula)(x),
        "conv": vkconv.compile(lambda x: formula(vkconv.conv2d(x, one)))(x),
        "linear": vkconv.compile(lambda x: formula(vkconv.linear(x, np.eye(2))))(x),
    }
    for way, y in results.items():
        assert np.array_equal(y, formula(x)), way


@pytest.mark.kernels
def test_a_chain_has_the_bits_of_its_steps():
    def formula(a, b, c):
        return (a * b + a * c) * 0.3 * 0.7 - a + 0.1 + a

    arrays = [normal(1000, seed=seed) for seed in range(3)]
    assert np.array_equal(vkconv.compile(formula)(*arrays), formula(*arrays))


@pytest.mark.kernels
def test_an_epsilon_under_a_logarithm_survives_in_a_model():
    b = Builder()
    model = b.model({"p": [4]}, b.Log(b.Add(b.Sub(1.0, "p"), 1e-8)))
    (y,) = vkconv.onnx.InferenceSession(model).run(None, {"p": np.ones(4, np.float32)})
    assert y == pytest.approx([-18.42068] * 4)


def test_one_channels_small_shift_survives_a_bias():
    shifts, x = np.array([1, 1e-8], np.float32), np.ones((1, 2), np.float32)
    y = vkconv.compile(lambda x: vkconv.linear(x, np.eye(2), [-1, -1]) + shifts)(x)
    assert np.array_equal(y, [shifts])


def test_a_shift_does_not_pass_a_residual():
    shifts, x = np.full(2, 1e-8, np.float32), np.ones((3, 2), np.float32)
    y = vkconv.compile(lambda x, r: vkconv.linear(x, np.eye(2)) + r + shifts)(x, -x)
    assert np.array_equal(y, x * shifts)


def test_a_batch_norm_with_dead_channels_still_folds():
    gamma, beta = np.array([1, 1e-40, 0, 1e-9]), np.array([2, 1e-40, 0, 1e-9])
    w, bias = normal(4, 4, 1, 1), normal(4)

    @vkconv.compile
    def layer(x):
        return vkconv.batch_norm(vkconv.conv2d(x, w, bias), bias / 2, np.ones(4), gamma, beta)

    assert "chain" not in layer.explain(normal(1, 4, 3, 3))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "total",
    [
        lambda a, b, c, d: (a + b) + (c + d),
        lambda a, b, c, d: d + (c + (a + b)),
        lambda a, b, c, d: a + b + c + d,
    ],
)
def test_the_adds_before_a_norm_keep_their_order(total):
    def formula(*parts):
        return vkconv.rms_norm(total(*parts), eps=0)

    parts = [np.full((1, 8), value, np.float32) for value in (1e8, -1e8, 1, 2)]
    assert vkconv.compile(formula)(*parts).numpy() == pytest.approx(np.ones((1, 8)))


# These approximate a function to within its tolerance, in whichever order their terms are added.
APPROXIMATIONS = {"sigmoid", "stable_tanh", "normal_cdf", "erf", "expm1", "log1p"}
APPROXIMATIONS |= {"sine", "angle_of", "arctangent", "area_sine", "total_log1p"}
APPROXIMATIONS |= {"quotient"}  # It corrects its guess with integers.
SHADERS = [
    path
    for stem in ("chain", "norm", "softmax", "reduce")
    for path in sorted(SPIRV.glob(f"{stem}*.spv"))
]


def _arithmetic(path):
    """For each float operation in a shader: its function, and whether it has NoContraction."""
    name, function, decorate, no_contraction = 5, 54, 71, 42
    operations = (129, 131, 133, 136, 142)  # FAdd, FSub, FMul, FDiv and VectorTimesScalar.
    words, at, names, fixed = np.fromfile(path, np.uint32), 5, {}, set()
    while at < len(words):
        length, opcode = divmod(int(words[at]), 1 << 16)
        operands, at = words[at + 1 : at + length], at + length
        if opcode == name:
            names[operands[0]] = operands[1:].tobytes().decode().split("(")[0].rstrip("\0")
        elif opcode == decorate and operands[1] == no_contraction:
            fixed.add(operands[0])
        elif opcode == function:
            current = names[operands[1]]
        elif opcode in operations:
            yield current, operands[1] in fixed


@pytest.mark.parametrize("path", SHADERS, ids=lambda path: path.stem)
def test_no_driver_may_reorder_the_arithmetic(path):
    """One driver's results can't show what another's compiler is allowed to do."""
    steps = list(_arithmetic(path))
    assert ("add", True) in steps or ("apply", True) in steps
    assert {function for function, fixed in steps if not fixed} <= APPROXIMATIONS
