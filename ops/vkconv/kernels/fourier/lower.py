"""A Fourier transform of any length."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vkconv.core import varying
from vkconv.core.view import View
from vkconv.ir.fourier import Fourier
from vkconv.ir.op import with_size
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.fourier import lengths
from vkconv.kernels.fourier.passes import Transform
from vkconv.kernels.schedule import SPAN_LIMIT
from vkrt import Span, UnsupportedError

_MOST_POINTS = SPAN_LIMIT // 8


def lower(builder: ScheduleBuilder, op: Fourier, views: Mapping[str, View]) -> str:
    x, y, n = views["x"], views["y"], varying.fixed(op.length)
    if not y.size:
        return "fft"
    x = x.along(op.axis, range(min(x.shape[op.axis], n // 2 + 1 if op.to_real else n)))
    x = builder.copied(x) if min(x.strides) < 0 else x
    ends = Transform(op.axis, n, op.inverse, op.scale, n, op.to_real, x.shape[-1] < y.shape[-1])
    length = n if lengths.is_smooth(n) else lengths.quick_lengths(2 * n - 1, 4 * n)[0]
    if length > _MOST_POINTS:
        raise UnsupportedError(f"it takes {length:,} points, and can take {_MOST_POINTS:,}")
    if length > n:
        _bluestein(builder, ends._replace(length=length), x, y)
        return f"fft {n} by Bluestein in {length}"
    _launch(builder, ends, x, y, _spares(builder, ends, y))
    return "fft " + "x".join(map(str, lengths.passes(n, builder.info)))


def _bluestein(builder: ScheduleBuilder, ends: Transform, x: View, y: View) -> None:
    """A length with a large prime factor, as a circular convolution of a smooth length.

    With c[m] = exp(∓πi·m²/n), bin k is c[k] · Σ x[m] c[m] / c[k − m].
    """
    n, length, places = ends.period, ends.length, np.arange(ends.period)
    chirp = np.exp((1j if ends.inverse else -1j) * np.pi / n * (places * places % (2 * n)))
    taps = np.zeros(length, complex)
    taps[places] = taps[-places] = chirp.conj()
    factors, spectrum = _table(builder, chirp), _table(builder, np.fft.fft(taps) / length)
    there = ends._replace(inverse=False, scale=1.0, y_symmetric=False)
    back = ends._replace(inverse=True, x_symmetric=False, after=factors)
    middle, spares = _workspace(builder, ends, y), _spares(builder, ends, y)
    _launch(builder, there._replace(before=factors, after=spectrum), x, middle, spares)
    _launch(builder, back, middle, y, spares)


def _launch(
    builder: ScheduleBuilder, transform: Transform, x: View, y: View, spares: list[View]
) -> None:
    builder.launch(transform.dispatches([x, *spares, y], builder.info))


def _spares(builder: ScheduleBuilder, transform: Transform, y: View) -> list[View]:
    """The results of all passes but the last. Two workspaces take turns."""
    count = len(lengths.passes(transform.length, builder.info)) - 1
    workspaces = [_workspace(builder, transform, y) for _ in range(min(count, 2))]
    return [workspaces[at % 2] for at in range(count)]


def _workspace(builder: ScheduleBuilder, transform: Transform, y: View) -> View:
    parts = len(y.shape) - 1
    shape = (*with_size(y.shape, transform.axis, transform.length)[:-1], 2)
    return builder.workspace(shape, order=(*(axis for axis in y.order if axis != parts), parts))


def _table(builder: ScheduleBuilder, values: NDArray[np.complex128]) -> Span:
    return builder.table(values.astype(np.complex64).view(np.uint8))
