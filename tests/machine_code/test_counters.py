"""The counters, on shaders whose counts can be worked out by hand."""

import pytest

from tools import rdna3


def counted(run_glsl, body, sample=None, **options):
    with rdna3.counting(sample) as found:
        run_glsl(body, range(4096), **options)
    (counts,) = found
    return counts


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize(
    ("kind", "stride", "passes"),
    [
        *(("uint", stride, n) for stride, n in ((0, 1), (1, 1), (2, 2), (32, 32), (33, 1))),
        *(("uvec2", stride, n) for stride, n in ((1, 1), (2, 2), (10, 2), (16, 16), (17, 1))),
    ],
)
def test_passes_of_shared_memory(run_glsl, lanes, kind, stride, passes):
    body = f"""items[I] = {kind}(X[I]);
        barrier();
        const uvec2 item = uvec2(items[X[I] * {stride}]);
        Y[I] = item.x * item.y;"""
    counts = counted(run_glsl, body, lanes=lanes, before=f"shared {kind} items[2112];")
    assert (counts.shared_reads.ratio, counts.shared_writes.ratio) == (passes, 1)


@pytest.mark.parametrize(
    ("index", "ratio"), [("I", 1), ("I + 1", 2), ("I / 8", 1), ("4 * I", 4), ("32 * I", 32)]
)
def test_lines(run_glsl, index, ratio):
    counts = counted(run_glsl, f"Y[2 * I] = X[{index}];", outputs=128)
    assert (counts.load_lines.ratio, counts.store_lines.ratio) == (ratio, 2)


def test_the_main_loop_is_the_one_that_multiplies(run_glsl):
    body = """float sum = 0;
        uint mixed = I;
        [[dont_unroll]] for (uint i = 0; i < X[100]; i++) mixed = mixed << 1 ^ i;
        [[dont_unroll]] for (uint i = 0; i < X[10]; i++) sum = fma(F(X[I + 64 * i]), sum, 3.5);
        Y[I] = BITS(sum) ^ mixed;"""
    counts = counted(run_glsl, body, sample=2, workgroups=5)
    assert (counts.waves, counts.loop_fmas, counts.loads_per_lane) == (4, 40, 10)
    assert counts.fma_share == 40 / counts.loop_vector_operations < 1
    assert counts.outside_loop > 0.7
