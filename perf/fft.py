"""Long filters and the Fourier transform, beside SciPy (`make perf NAME=fft`)."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias

import numpy as np
import scipy.fft
import scipy.signal
import typer

import vkconv
from perf import models, processor, ratios, table
from vkconv import reference
from vkconv.functional.spectra import dft
from vkconv.measure import timing

_SOUND = (441_000,)
_PICTURE = (1024, 1024)
_TENFOLD = ((3, 33), (33, 329), (409, 4097), (3277, 32_769))
_TAPS = sorted({9, 17, 65, 129, 1025}.union(*_TENFOLD))
_SIDES = (3, 5, 7, 11, 15, 21, 31)
_TRANSFORMS = ((1000, 400), (512, 1024), (128, 4096), (1, 441_000), (4, 100_003))
_WAYS: dict[str, dict[str, Any]] = {
    "direct": {},
    "fft": {"algorithm": "fft"},
    "auto": {"precision": "fast"},
}

_Race: TypeAlias = Callable[[Mapping[str, Mapping[str, timing.Timer]]], Mapping[str, ratios.Times]]


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _filtered(x: Any, w: Any, **options: Any) -> Any:
    op = vkconv.conv1d if x.ndim == 3 else vkconv.conv2d
    return op(x, w, padding="same", **options)


def _name(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def _beside_scipy(size: tuple[int, ...], taps: tuple[int, ...], race: _Race) -> list[str]:
    """Both sides start and end with NumPy's arrays, and transform the filter in each call."""
    x, w = _normal(*size), _normal(*taps)
    calls = {
        "vkconv": lambda: _filtered(x[None, None], w[None, None], precision="fast").numpy()[0, 0],
        "scipy": lambda: scipy.signal.oaconvolve(x, np.flip(w), "same"),
    }
    exact = scipy.signal.oaconvolve(x.astype(float), np.flip(w).astype(float), "same")
    times = race({"": {side: timing.on_host(call) for side, call in calls.items()}})[""]
    return _row(f"{_name(taps)} on {_name(size)}", times, reference.error(calls["vkconv"](), exact))


def _transform(rows: int, length: int, race: _Race) -> list[str]:
    z = _normal(rows, length, 2)
    x, numbers = vkconv.asarray(z), z.view(np.complex64)[..., 0]
    timers = {
        "vkconv": timing.on_device(vkconv.device(), lambda: dft(x, 1)),
        "scipy": timing.on_host(lambda: scipy.fft.fft(numbers)),
    }
    exact = scipy.fft.fft(numbers.astype(complex))
    error = reference.error(dft(x, 1), np.stack([exact.real, exact.imag], -1))
    return _row(_name((rows, length)), race({"": timers})[""], error)


def _row(name: str, times: ratios.Times, error: float) -> list[str]:
    return [
        name,
        ratios.milliseconds(times["vkconv"]),
        *ratios.cells(times, [*times]),
        f"{error:.1e}",
    ]


def _timers(size: tuple[int, ...], taps: tuple[int, ...], *ways: str) -> dict[str, timing.Timer]:
    x, w = vkconv.asarray(_normal(1, 1, *size)), vkconv.pack(_normal(1, 1, *taps))
    call = functools.partial(_filtered, x, w, out=vkconv.zeros(x.shape))
    calls = {way: functools.partial(call, **_WAYS[way]) for way in ways}
    return {way: timing.on_device(vkconv.device(), each) for way, each in calls.items()}


def _algorithms(race: _Race) -> str:
    cases = [*((_SOUND, (n,)) for n in _TAPS), *((_PICTURE, (n, n)) for n in _SIDES)]
    rows = []
    for name, times in race(
        {_name(taps): _timers(size, taps, *_WAYS) for size, taps in cases}
    ).items():
        better = np.minimum(times["direct"], times["fft"])
        over = ratios.spread([*(times["auto"] / better)])
        rows.append([name, *map(ratios.milliseconds, times.values()), over])
    return table.markdown(["taps", *(f"{way}, ms" for way in _WAYS), "auto over the better"], rows)


def _tenfold(few: int, many: int, race: _Race) -> list[str]:
    cases = {
        way: {str(taps): _timers(_SOUND, (taps,), way)[way] for taps in (few, many)}
        for way in ("fft", "auto")
    }
    over = [ratios.cells(times, [*times])[0] for times in race(cases).values()]
    return [f"{many} over {few}", *over]


def main(
    runs: Annotated[int, typer.Option(min=1, help="Passes over the rows.")] = ratios.RUNS,
    seconds: Annotated[float, typer.Option(help="For timing a row in each run.")] = 0.3,
) -> None:
    """Time long filters by each algorithm, and transforms."""
    race = functools.partial(models.race, runs=runs, seconds=seconds)
    filters = _beside_scipy(_SOUND, (4097,), race), _beside_scipy(_PICTURE, (101, 101), race)
    transforms = [_transform(*shape, race) for shape in _TRANSFORMS]
    print(
        f"{processor.heading(vkconv.device().info)}. Medians and ranges of {runs} runs.",
        table.markdown(["filter", '"fast", ms', "over oaconvolve", "error"], filters),
        _algorithms(race),
        table.markdown(["time", "fft", "auto"], [_tenfold(*pair, race) for pair in _TENFOLD]),
        table.markdown(["transforms", "ms", "over scipy.fft", "error"], transforms),
        sep="\n\n",
    )


if __name__ == "__main__":
    typer.run(main)
