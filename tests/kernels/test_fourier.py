"""The Fourier transform, against NumPy's in float64."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_close, normal, seeded
from vkconv.compiler import host
from vkconv.core.tensor import Tensor
from vkconv.functional.spectra import dft
from vkconv.kernels.fourier import lengths
from vkrt import DeviceInfo

pytestmark = pytest.mark.kernels
LONG = (pytest.mark.thorough, pytest.mark.slow)


def by_numpy(x, axis, length=None, inverse=False, onesided=False):
    z = x.astype(float) @ [1, 1j][: x.shape[-1]]
    if inverse and onesided:
        return np.fft.irfft(z, length, axis)[..., None]
    z = (np.fft.ifft if inverse else np.fft.fft)(z, length, axis)
    z = z.take(range(z.shape[axis] // 2 + 1), axis) if onesided else z
    return np.stack([z.real, z.imag], -1)


def assert_dft(x, *arguments, **options):
    y = dft(x := vkconv.asarray(x), *arguments, **options)
    tolerance = 5e-7 if x.dtype == np.float32 else 5e-4
    assert_close(y, by_numpy(x.numpy(), *arguments, **options), tolerance)
    return y.numpy()


@pytest.mark.parametrize(
    "n",
    [
        *(1, 7, 96, 17),
        *(pytest.param(n, marks=LONG) for n in (*range(8, 17), 143, 400, 1250, 2048, 3125, 4096)),
        *(pytest.param(n, marks=LONG) for n in (2053, 44100, 100_003, 1 << 21)),
    ],
)
def test_there_and_back(guarded, n):
    x = normal(3 if n < 5000 else 1, n, 2)
    assert_dft(assert_dft(x, 1), 1, inverse=True)


def test_a_long_row_takes_several_passes(guarded):
    assert len(lengths.passes(4608, guarded.info)) == 2
    assert_dft(normal(4500, 1), 0, 4608, onesided=True)


def test_a_real_signal_along_an_outer_axis(guarded):
    bins = assert_dft(normal(2, 19, 3, 1), 1, 18, onesided=True)
    assert not bins[:, [0, 9], :, 1].view(np.uint32).any()
    assert_dft(normal(2, 7, 3, 2, dtype=np.float16), 1, 18, True, True)


def test_the_middle_bin_of_real_points_is_real(guarded):
    x = normal(4, 10, 2) * np.float32([1, 0])
    assert not assert_dft(x, 1)[:, 5, 1].any()


def test_a_real_signal_of_a_prime_length(guarded):
    assert_dft(normal(2, 9, 2), 1, 17, True, True)


def test_a_nan_stays_in_its_row(guarded):
    x = normal(3, 96, 2)
    x[1, 5, 0] = np.nan
    spoiled = np.isnan(dft(vkconv.asarray(x), 1).numpy()).any((1, 2))
    assert spoiled.tolist() == [False, True, False]


@pytest.mark.thorough
@pytest.mark.slow
@seeded(25)
@given(data=st.data())
def test_random_forms(guarded, data):
    draw, flag = data.draw, st.booleans()
    shape = [*draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)), draw(st.integers(1, 2))]
    axis, n = (
        draw(st.integers(0, len(shape) - 2)),
        draw(st.sampled_from([2, 5, 34, 60, 2309, 5000])),
    )
    shape[axis] = draw(st.sampled_from([1, n // 2 + 1, n, n + 3]))
    order = draw(st.permutations(range(len(shape))))
    x = vkconv.asarray(normal(*np.take(shape, order))).transpose(*np.argsort(order).tolist())
    assert_dft(x[::-1] if draw(flag) else x, axis, n, draw(flag), draw(flag))


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("onesided", [False, True])
def test_the_host_takes_float64(inverse, onesided):
    x = normal(3, 9, 2).astype(float)
    with host.evaluating():
        y = dft(Tensor.on_host(x), 1, 12, inverse, onesided, scale=2.0)
    expected = by_numpy(x, 1, 12, inverse, onesided) * (24 if inverse else 2)
    assert_close(y.numpy(), expected, 1e-14)


def test_no_rows_and_no_samples(device):
    assert dft(vkconv.zeros((0, 8, 2)), 1).shape == (0, 8, 2)
    assert dft(vkconv.zeros((3, 0, 2)), 1, 7).tolist() == np.zeros((3, 7, 2)).tolist()


def test_bad_arguments(device):
    with pytest.raises(ValueError, match="1 or 2 parts"):
        dft(vkconv.zeros((8, 3)), 0)
    with pytest.raises(ValueError, match="dft_length"):
        dft(vkconv.zeros((8, 2)), 0, 0)


def test_every_smooth_length_fits_the_least_device():
    info = DeviceInfo()
    for n in filter(lengths.is_smooth, [*range(1, 4200), 13**7, 5**12, 1 << 28]):
        passes = lengths.passes(n, info)
        assert math.prod(passes) == n
        assert all(lengths.most_lines(each, info) for each in passes)
