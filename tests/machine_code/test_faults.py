"""What the interpreter refuses, and that it catches bugs which are put into the real shaders."""

import numpy as np
import pytest
from tinygrad.runtime.autogen.amd.rdna3 import ins

import vkconv
import vkrt
from tests.support import emulation
from tests.support.values import normal
from tools import rdna3
from tools.rdna3 import program

SHARED = "shared uint words[128];"


def test_registers_and_shared_memory_start_as_nan(run_glsl):
    y = run_glsl("if (X[0] == 1) words[I] = 0; barrier(); Y[I] = words[I];", before=SHARED)
    assert np.isnan(y.view("f4")).all()
    assert np.isnan(y.view("f2")).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Y[I] = X[I + 1];", "load of 4 bytes .* at byte 240 "),
        ("Y[I] = In(uvec2(x.x - 4, x.y)).v[I];", "load of 4 bytes .* at byte -4 "),
        ("Y[I] = X[60];", r"(?s)at byte 240 .*s_load_b32"),
        ("Y[I + 1] = 1;", "store of 4 bytes .* at byte 240 "),
        ("Out(x).v[I] = 1;", "store of 4 bytes .* to read"),
        ("words[X[I] + 197] = 1; barrier(); Y[I] = words[I];", "at 1024 .* of shared memory"),
    ],
    ids=["after", "before", "scalar", "store", "store to an input", "shared"],
)
def test_an_access_out_of_range(run_glsl, body, message):
    with pytest.raises(rdna3.StrayAccessError, match=message):
        run_glsl(body, range(60), invocations=60, lanes=0, before=SHARED)


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("words[I] = I;", "Y[I] = words[127 - I];"),
        ("words[I] = I; barrier(); Y[I] = words[127 - I];", "words[I] = X[I];"),
        ("if (I == 0) words[X[0]] = 1;", "if (I == 127) words[X[1] - 1] = 2;"),
        ("words[I] = 0; barrier(); atomicAdd(words[X[0]], 1);", "Y[I] = words[X[1] - 1];"),
    ],
    ids=["read after write", "write after read", "write after write", "read after atomic"],
)
def test_a_race_and_the_barrier_that_mends_it(run_glsl, lanes, first, second):
    def run(between):
        body = f"{first} {between} {second} barrier(); Y[I] += words[I];"
        run_glsl(body, range(128), invocations=128, lanes=lanes, before=SHARED)

    run("barrier();")
    with pytest.raises(rdna3.RaceError, match="no barrier parts"):
        run("")


def test_two_waves_may_write_the_halves_of_a_word(run_glsl):
    body = "halves[I % 32 * 2 + I / 32] = uint16_t(I); barrier(); Y[I] = halves[I];"
    y = run_glsl(body, before="shared uint16_t halves[64];")
    assert np.array_equal(y, np.arange(64).reshape(2, 32).T.ravel())


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (ins.v_cubeid_f32(ins.v[0], ins.v[1], ins.v[2], ins.v[3]), "v_cubeid_f32 is not"),
        (ins.v_add_f64(ins.v[0:1], ins.v[2:3], ins.v[4:5]), "F64 is not"),
        (ins.v_add3_u32(ins.v[0], ins.v[1], ins.v[2], ins.v[3], clmp=1), "with clmp"),
        (ins.v_add3_u32(ins.v[0], -ins.v[1], ins.v[2], ins.v[3]), "with neg"),
        (ins.v_fma_f32(ins.v[0], ins.v[1], ins.v[2], ins.v[3], opsel=1), "with opsel"),
        (ins.s_trap(), "s_trap is not"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unknown_opcode_or_modifier_even_where_it_never_runs(instruction, message):
    with pytest.raises(rdna3.UnknownInstructionError, match=message):
        program.blocks(ins.s_endpgm().to_bytes() + instruction.to_bytes())


@pytest.fixture
def with_bug(open_device, tmp_path):
    def open_one(*edit):
        root = emulation.edited(tmp_path, edit)

        class EditedRuntime(vkrt.Runtime):
            def prepare(self, dispatch):
                return super().prepare(
                    dispatch._replace(shader=root / "spv" / dispatch.shader.name)
                )

        open_device(runtime=EditedRuntime)

    return open_one


def assert_transposes():
    x = normal(70, 45)
    assert np.array_equal(vkconv.transpose(vkconv.asarray(x), (1, 0)).numpy(), x.T)


def assert_divides():
    x = np.arange(1, 1001, dtype="f4")
    assert np.array_equal((vkconv.asarray(x * x[::-1]) / x).numpy(), x[::-1])


def test_the_shaders_are_right_without_the_bugs(device):
    assert_transposes()
    assert_divides()


def test_a_removed_barrier(with_bug):
    with_bug("copy/transpose.comp", "barrier();", "")
    with pytest.raises(rdna3.RaceError):
        assert_transposes()


def test_a_wrong_index_whose_value_is_never_used(with_bug):
    with_bug("copy/transpose.comp", "word(A_AXIS)) - 1)", "word(A_AXIS)))")
    with pytest.raises(rdna3.StrayAccessError):
        assert_transposes()


def test_a_wrong_index_within_range(with_bug):
    with_bug("copy/transpose.comp", "tile[along * PITCH", "tile[along * TILE")
    with pytest.raises(AssertionError):
        assert_transposes()


def test_the_drivers_own_division(with_bug):
    with_bug("lib/chain.glsl", "DIV, divide(u, v)", "DIV, u / v")
    with pytest.raises(AssertionError):
        assert_divides()
