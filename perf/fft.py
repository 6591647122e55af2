"""Long filters and the Fourier transform, beside SciPy (`make perf NAME=fft`)."""

import functools
from typing import Annotated, Any

import numpy as np
import scipy.fft
import scipy.signal
import typer

import vkconv
from perf import processor, table
from vkconv import reference
from vkconv.functional.spectra import dft
from vkconv.measure import timing

_SOUND = (441_000,)
_PICTURE = (1024, 1024)
_TAPS = (3, 9, 17, 33, 65, 129, 257, 409, 1025, 3277, 4097, 32_769)
_TIMED_ONCE = 10_000  # Taps. A CPU takes seconds for these by a direct kernel.
_SIDES = (3, 5, 7, 11, 15, 21, 31)
_TRANSFORMS = ((1000, 400), (512, 1024), (128, 4096), (1, 441_000), (4, 100_003))
_WAYS: dict[str, dict[str, Any]] = {
    "direct": {},
    "fft": {"algorithm": "fft"},
    "auto": {"precision": "fast"},
}


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _filtered(x: Any, w: Any, **options: Any) -> Any:
    op = vkconv.conv1d if x.ndim == 3 else vkconv.conv2d
    return op(x, w, padding="same", **options)


def _beside_scipy(size: tuple[int, ...], taps: tuple[int, ...], seconds: float) -> list[str]:
    """Both sides start and end with NumPy's arrays, and transform the filter in each call."""
    x, w = _normal(*size), _normal(*taps)
    calls = {
        "vkconv": lambda: _filtered(x[None, None], w[None, None], precision="fast").numpy()[0, 0],
        "scipy": lambda: scipy.signal.oaconvolve(x, np.flip(w), "same"),
    }
    exact = scipy.signal.oaconvolve(x.astype(float), np.flip(w).astype(float), "same")
    times = timing.interleave({side: timing.on_host(call) for side, call in calls.items()}, seconds)
    return [
        f"{'×'.join(map(str, taps))} on {'×'.join(map(str, size))}",
        *(f"{1e3 * each:.1f}" for each in times.values()),
        f"{times['scipy'] / times['vkconv']:.2f}",
        f"{reference.error(calls['vkconv'](), exact):.1e}",
    ]


def _algorithms(size: tuple[int, ...], taps: tuple[int, ...], seconds: float) -> dict[str, float]:
    x, w = vkconv.asarray(_normal(1, 1, *size)), vkconv.pack(_normal(1, 1, *taps))
    calls = {
        way: functools.partial(_filtered, x, w, out=vkconv.zeros(x.shape), **options)
        for way, options in _WAYS.items()
    }
    device = vkconv.device()
    slow = {"direct": device.runtime.time(calls.pop("direct"))} if w.size >= _TIMED_ONCE else {}
    timers = {way: timing.on_device(device, call) for way, call in calls.items()}
    return slow | timing.interleave(timers, seconds)


def _transform(rows: int, length: int, seconds: float) -> list[str]:
    z = _normal(rows, length, 2)
    x, numbers = vkconv.asarray(z), z.view(np.complex64)[..., 0]
    timers = {
        "vkconv": timing.on_device(vkconv.device(), lambda: dft(x, 1)),
        "scipy": timing.on_host(lambda: scipy.fft.fft(numbers)),
    }
    times, exact = timing.interleave(timers, seconds), scipy.fft.fft(numbers.astype(complex))
    error = reference.error(dft(x, 1), np.stack([exact.real, exact.imag], -1))
    return [f"{rows} × {length}", *(f"{1e3 * each:.2f}" for each in times.values()), f"{error:.1e}"]


def main(seconds: Annotated[float, typer.Option(help="For timing each row.")] = 1.0) -> None:
    """Time long filters by each algorithm, and transforms. Times are in milliseconds."""
    print(processor.heading(vkconv.device().info))
    rows = [_beside_scipy(_SOUND, (4097,), seconds), _beside_scipy(_PICTURE, (101, 101), seconds)]
    print(table.markdown(["filter", '"fast"', "oaconvolve", "share of its speed", "error"], rows))

    cases = [*((_SOUND, (n,)) for n in _TAPS), *((_PICTURE, (n, n)) for n in _SIDES)]
    times = {taps: _algorithms(size, taps, seconds) for size, taps in cases}
    rows = [
        [
            "×".join(map(str, taps)),
            *(f"{1e3 * each:.2f}" for each in own.values()),
            f"{own['auto'] / min(own['direct'], own['fft']):.2f}",
        ]
        for taps, own in times.items()
    ]
    print("\n" + table.markdown(["taps", *_WAYS, "auto over the better"], rows) + "\n")
    for few, many in ((409, 4097), (3277, 32_769)):
        print(f"{many} taps take {times[many,]['auto'] / times[few,]['auto']:.2f} times {few}.")

    rows = [_transform(*shape, seconds) for shape in _TRANSFORMS]
    print("\n" + table.markdown(["transforms", "vkconv", "scipy.fft", "error"], rows))


if __name__ == "__main__":
    typer.run(main)
