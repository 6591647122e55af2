"""The interpreter's opcodes, through what RADV makes of small shaders, beside NumPy."""

import numpy as np
import pytest

from tools import rdna3

N = 256
RANDOM = np.random.default_rng(0)
# Words of every length, and the edges.
A, B, C = RANDOM.integers(0, 2**32, (3, N), "u4") >> RANDOM.choice(
    np.uint32([0, 0, 9, 20, 28]), (3, N)
)
A[:4], B[:4] = (0, 1, 2**31, 2**32 - 1), (1, 2**32 - 1, 2**31, 2**32 - 1)
B[B == 0] = 3
SA, SB, SC = (each.view("i4") for each in (A, B, C))
U, V, W = (RANDOM.standard_normal((3, N)) * 10.0 ** RANDOM.integers(-2, 3, (3, N))).astype("f4")
G, H, K = RANDOM.standard_normal((3, N, 2)).astype("f2")


def ints(function, *arrays):
    return [function(*map(int, each)) % 2**32 for each in zip(*arrays, strict=True)]


def halves(words, dtype="u2"):
    return words.view(dtype).reshape(N, -1)


def joined(pairs):
    return np.ascontiguousarray(pairs).view("u4")[:, 0]


INTEGERS = {
    "a + b + c": A + B + C,
    "(a << 3) + b - c": (A << 3) + B - C,
    "a * b + c": A * B + C,
    "a / b": A // B,
    "a % b": A % B,
    "a / 61": A // 61,
    "(a & 0xFFFFFF) * (b >> 8) + c": (A & 0xFFFFFF) * (B >> 8) + C,
    "uint((int(a) >> 8) * (int(b) >> 12))": (SA >> 8) * (SB >> 12),
    "uint(int(a) / 7)": ints(lambda a: abs(a) // 7 * (1 if a > 0 else -1), SA),
    "a & b | ~a & c": A & B | ~A & C,
    "~(a ^ b) ^ c": ~(A ^ B) ^ C,
    "a >> (b & 31) | c << (a & 31)": A >> (B & 31) | C << (A & 31),
    "a >> 7 | a << 25": A >> 7 | A << 25,
    "uint(int(a) >> (b & 31))": SA >> (SB & 31),
    "bitfieldExtract(a, int(b & 15), int(c & 15))": A >> (B & 15) & (1 << (C & 15)) - 1,
    "uint(bitfieldExtract(int(a), 5, 9))": SA << 18 >> 23,
    "bitfieldInsert(a, b, int(c & 15), 9)": A & ~(511 << (C & 15)) | (B & 511) << (C & 15),
    "bitfieldReverse(a)": ints(lambda a: int(f"{a:032b}"[::-1], 2), A),
    "uint(bitCount(a))": ints(int.bit_count, A),
    "uint(findMSB(a))": ints(lambda a: a.bit_length() - 1, A),
    "uint(findMSB(int(a)))": ints(lambda a: max(a, ~a).bit_length() - 1, SA),
    "uint(findLSB(a))": ints(lambda a: (a & -a).bit_length() - 1, A),
    "uint(abs(int(a)))": abs(SA),
    "min(min(a, b), c)": np.min([A, B, C], 0),
    "uint(max(min(int(a), int(b)), int(c)))": np.maximum(np.minimum(SA, SB), SC),
    "uint(clamp(int(a), -9, 4000))": SA.clip(-9, 4000),
    "a - min(a, b)": A - np.minimum(A, B),
    "int(a) < int(b) && b != c ? a : c": np.where((SA < SB) & (B != C), A, C),
    "a & 0xFFFF | b << 16": A & 0xFFFF | B << 16,
    "a >> 24 | (b & 0xFF00) | (a & 255) << 24": A >> 24 | B & 0xFF00 | A << 24,
    "uint(int(int8_t(a)) + int(int16_t(b)))": A.astype("i1").astype("i4") + B.astype("i2"),
    "uint(uint64_t(a) * b + c >> 20)": ints(lambda a, b, c: a * b + c >> 20, A, B, C),
    "uint(int64_t(int(a)) * int(b) >> (c & 63))": ints(lambda a, b, c: a * b >> c % 64, SA, SB, C),
    "uint((uint64_t(a) << 17) - b >> 32)": ints(lambda a, b: (a << 17) - b >> 32, A, B),
    "pack32(unpack16(a) * unpack16(b) + unpack16(c))": joined(halves(A) * halves(B) + halves(C)),
    "uint(pack32(min(unpack16(int(a)), unpack16(int(b)).yx)))": joined(
        np.minimum(halves(A, "i2"), halves(B, "i2")[:, ::-1])
    ),
    "uint(unpack16(a).y - unpack16(b).x)": (halves(A)[:, 1] - halves(B)[:, 0]).astype("u4"),
    "uint(dotPacked4x8EXT(int(a), int(b)))": (halves(A, "i1").astype("i4") * halves(B, "i1")).sum(
        1
    ),
    "dotPacked4x8EXT(a, b) + c": (halves(A, "u1").astype("u4") * halves(B, "u1")).sum(1) + C,
}
FLOATS = {
    "fma(u, -v, abs(w))": U.astype("f8") * -V + abs(W),
    "fma(u, 3.25, v)": U.astype("f8") * 3.25 + V,
    "fma(u, v, 3.25)": U.astype("f8") * V + 3.25,
    "clamp(u - v, 0, 1)": (U - V).clip(0, 1),
    "clamp(u, -3, 6)": U.clip(-3, 6),
    "max(max(u, v), w)": np.max([U, V, W], 0),
    "floor(u) + ceil(v)": np.floor(U) + np.ceil(V),
    "trunc(u) + roundEven(v)": np.trunc(U) + np.rint(V),
    "fract(u)": U - np.floor(U),
    "sign(u)": np.sign(U),
    "ldexp(u, int(v) & 7)": np.ldexp(U, V.astype("i4") & 7),
    "float(int(u)) + float(uint(abs(v)))": np.trunc(U) + np.trunc(abs(V)),
    "float(BITS(u) >> 8 & 255)": U.view("u4") >> 8 & 255,
    "isinf(u * 1e37) ? v : -w": np.where(abs(U) > 34.028236, V, -W),
    "u >= v ? 1 : 2": np.where(U >= V, 1, 2),
}
HALVES = {
    "g + h.yx": G + H[:, ::-1],
    "fma(g, -h, k)": G.astype("f8") * -H + K,
    "max(g, h) * k.xx": np.maximum(G, H) * K[:, :1],
    "f16vec2(g.y * h.x, abs(k.y))": np.stack([G[:, 1] * H[:, 0], abs(K[:, 1])], 1),
    "f16vec2(g.x < h.y ? k.y : g.y, 2)": np.stack(
        [np.where(G[:, 0] < H[:, 1], K[:, 1], G[:, 1]), np.full(N, 2)], 1
    ),
    "floor(g)": np.floor(G),
}


def results(run_glsl, declarations, expressions, x, lanes, uniform):
    """With `uniform`, a wave has one case, and so the scalar unit computes what it can."""
    index = "gl_WorkGroupID.x" if uniform else "I"
    body = f"const uint i = {index}, a = X[i], b = X[{N} + i], c = X[{2 * N} + i]; {declarations}"
    body += "".join(f"Y[{n * N} + i] = {each};" for n, each in enumerate(expressions))
    workgroups = N if uniform else N // 64
    outputs = N * len(expressions)
    return run_glsl(body, np.stack(x), outputs=outputs, workgroups=workgroups, lanes=lanes).reshape(
        -1, N
    )


def assert_rows(found, table, dtype):
    for row, (text, expected) in zip(found, table.items(), strict=True):
        assert np.array_equal(row.view(dtype), np.array(expected).astype(dtype).ravel()), text


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("uniform", [False, True], ids=["vector", "scalar"])
def test_arithmetic(run_glsl, lanes, uniform):
    assert_rows(results(run_glsl, "", INTEGERS, (A, B, C), lanes, uniform), INTEGERS, "u4")
    floats = "const float u = F(a), v = F(b), w = F(c);"
    texts = [f"BITS({text})" for text in FLOATS]
    assert_rows(results(run_glsl, floats, texts, (U, V, W), lanes, uniform), FLOATS, "f4")
    pairs = "const f16vec2 g = unpackFloat2x16(a), h = unpackFloat2x16(b), k = unpackFloat2x16(c);"
    texts, x = [f"packFloat2x16({text})" for text in HALVES], [joined(each) for each in (G, H, K)]
    assert_rows(results(run_glsl, pairs, texts, x, lanes, uniform), HALVES, "f2")


@pytest.mark.parametrize("lanes", [32, 64])
def test_values_between_lanes(run_glsl, lanes):
    a, b, lane = A.reshape(-1, lanes), B.reshape(-1, lanes), np.arange(lanes)
    odd = a * (b & 1)
    table = {
        "subgroupAdd(a)": a.sum(1).repeat(lanes),
        "subgroupMax(a)": a.max(1).repeat(lanes),
        "subgroupInclusiveAdd(a)": a.cumsum(1),
        "subgroupExclusiveAdd(a)": a.cumsum(1) - a,
        "subgroupClusteredAdd(a, 8)": a.reshape(-1, 8).sum(1).repeat(8),
        "(b & 1) == 1 ? subgroupAdd(a) : 0": odd.sum(1, keepdims=True) * (b & 1),
        "subgroupShuffle(a, b % gl_SubgroupSize)": np.take_along_axis(a, b % lanes, 1),
        **{f"subgroupShuffleXor(a, {n})": a[:, lane ^ n] for n in (1, 4, 7, 16, 21, lanes // 2)},
        "subgroupQuadBroadcast(a, 2)": a[:, lane & ~3 | 2],
        "subgroupBroadcast(a, 19)": a[:, 19].repeat(lanes),
        "subgroupBroadcastFirst(a)": a[:, 0].repeat(lanes),
        "subgroupBallotExclusiveBitCount(subgroupBallot(a < b))": (a < b).cumsum(1) - (a < b),
        "uint(subgroupAny(a == 0))": (a == 0).any(1).repeat(lanes),
        "gl_SubgroupID * 100 + gl_SubgroupInvocationID": np.divmod(np.arange(N) % 64, lanes)[0]
        * 100
        + np.arange(N) % lanes,
        "gl_NumWorkGroups.x": np.full(N, N // 64),
    }
    assert_rows(results(run_glsl, "", table, (A, B, C), lanes, False), table, "u4")


@pytest.mark.parametrize("lanes", [32, 64])
def test_lanes_and_waves_that_part(run_glsl, lanes):
    body = """uint n = X[I], steps = 0;
        while (n != 1) { if (n % 2 == 0) n /= 2; else n = 3 * n + 1; if (++steps == 50) break; }
        Y[I] = steps;"""

    def steps(n, done=0):
        return done if n == 1 or done == 50 else steps(3 * n + 1 if n % 2 else n // 2, done + 1)

    x = range(1, 257)
    assert list(run_glsl(body, x, invocations=128, workgroups=2, lanes=lanes)) == [*map(steps, x)]


def test_atomics(run_glsl):
    body = """if (LOCAL < 4) sums[LOCAL] = 0;
        barrier();
        atomicAdd(sums[X[I] & 3], X[I]);
        barrier();
        if (LOCAL < 4) atomicAdd(Y[LOCAL], sums[LOCAL]);
        atomicMax(Y[4], X[I] >> 1 & 0xFFFFF);
        Y[7 + atomicAdd(Y[5], 1) ] = 1;
        if (atomicCompSwap(Y[6], 0, I + 1) == 0) Y[263] = I + 1;"""
    y = run_glsl(body, A, outputs=264, invocations=128, workgroups=2, before="shared uint sums[4];")
    assert list(y[:4]) == [A[n == A & 3].sum(dtype="u4") for n in range(4)]
    assert list(y[4:6]) == [(A >> 1 & 0xFFFFF).max(), N]
    assert y[7:263].all()
    assert y[6] == y[263] != 0


def test_arrays_with_a_variable_index(run_glsl):
    """A large private array lies in scratch memory, and a constant one behind the code."""
    table = A[:100].tolist()
    before = f"const uint TABLE[100] = {{{', '.join(f'{each}u' for each in table)}}};"
    body = """uint own[300];
        [[dont_unroll]] for (uint i = 0; i < 300; i++) own[i] = i * X[I];
        Y[I] = own[X[I] % 300] + TABLE[X[I] % 100] + TABLE[X[5] % 100];"""
    with rdna3.counting() as found:
        y = run_glsl(body, B[:64], before=before)
    assert np.array_equal(y, (B % 300 * B + A[B % 100] + A[B[5] % 100])[:64])
    assert any(name.startswith("scratch_") for name in found[0].opcodes)


def test_the_pipelines_modes_flush_float32_and_keep_float16(run_glsl):
    x = np.float32([1e-40, 2e-38, 3e-6, 1 + 3 * 2**-11])
    body = "Y[I] = I < 2 ? BITS(F(X[I]) * 0.25) : packFloat2x16(f16vec2(F(X[I]), 0));"
    assert list(run_glsl(body, x, invocations=4)) == [0, 0, *x[2:].astype("f2").view("u2")]
    assert np.float32(2e-38) * np.float32(0.25) > 0, "the host's own mode was not restored"


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("1 / ", np.reciprocal),
        ("inversesqrt", lambda x: x**-0.5),
        ("sqrt", np.sqrt),
        ("exp2", np.exp2),
        ("log2", np.log2),
    ],
)
def test_the_inexact_mode_errs_by_up_to_a_unit(run_glsl, name, exact):
    x = np.tile(RANDOM.uniform(0.1, 9, 512).astype("f4"), 2)
    expected = exact(x.astype("f8"))

    def run(seed):
        with rdna3.inexact(seed):
            return run_glsl(f"Y[I] = BITS({name}(F(X[I])));", x, workgroups=16).view("f4")

    assert np.array_equal(run(None), expected.astype("f4"))
    y = run(0)
    assert 0.95 < (abs(y - expected) / abs(np.spacing(y))).max() <= 1
    assert np.array_equal(y[:512], y[512:])
    assert not np.array_equal(y, run(1))
