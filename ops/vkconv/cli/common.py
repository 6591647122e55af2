"""Options and output that the commands share."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from fractions import Fraction
from typing import Annotated, Literal, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TimeRemainingColumn,
    track,
)
from rich.table import Table

import vkconv
from vkconv.compiler.explain import printable
from vkconv.compiler.tiling import tiled
from vkconv.core.precision import Precision
from vkconv.measure import suites

_Item = TypeVar("_Item")
_under_bars: ContextVar[Console | None] = ContextVar("under_bars", default=None)

DeviceOption = Annotated[str | None, typer.Option(help="An index, or a part of the device's name.")]
XOption = Annotated[
    str | None, typer.Option("--x", help="N,C,H,W of one input, in place of a suite.")
]
WOption = Annotated[str | None, typer.Option("--w", help="K,C,R,S of its weight.")]
FastOption = Annotated[
    bool, typer.Option("--fast", help="Allow Winograd and the FFT, which mix a tile's values.")
]
HalfOption = Annotated[bool, typer.Option("--half", help="As --fast, and use float16.")]
Int8Option = Annotated[bool, typer.Option("--int8", help="Use bytes, with int32 sums.")]
FeedOption = Annotated[
    list[str] | None, typer.Option(help="NAME=FILE.npy, for each further input of a model.")
]
SizeOption = Annotated[
    str | None, typer.Option(help="N, or HEIGHT,WIDTH, for the axes that a model leaves open.")
]
GradientOption = Annotated[
    Literal["input", "weight"] | None, typer.Option(help="Take this gradient of the convolution.")
]
LastOption = Annotated[bool, typer.Option("--channels-last", help="Use NHWC.")]


def precision(fast: bool, half: bool) -> Precision:
    if fast and half:
        raise ValueError("give --fast or --half, and not both: --half allows all that --fast does")
    return "half" if half else "fast" if fast else "full"


def console(stderr: bool = False) -> Console:
    """Names are printed as they are, and a table that goes to a file is not folded."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 200
    elif made.file.isatty() and (drawing := _under_bars.get()) and drawing.is_terminal:
        return drawing  # Only this one can print above its bars.
    return made


def say(message: str) -> None:
    console().print(printable(message), soft_wrap=True)


def complain(message: str) -> None:
    one_line = " ".join(map(str.strip, message.splitlines()))
    console(stderr=True).print(f"vkconv: {printable(one_line)}", soft_wrap=True)


def say_lines(text: str) -> None:
    for line in text.split("\n"):
        console().print(printable(line), soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(printable(column), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


def progress(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    """The bar redraws only between items, to keep its thread out of timings."""
    where = console(stderr=True)
    return track(
        items,
        description,
        console=where,
        transient=True,
        auto_refresh=False,
        disable=not where.is_terminal,
    )


class Bars:
    """Bars for the files, for the present file's frames and for the present frame's tiles."""

    def __init__(self, shown: Progress, files: int) -> None:
        self._shown = shown
        self._files = shown.add_task("Files", total=files, visible=files > 1)
        self._frames = shown.add_task("Frames", visible=False)
        self._tiles = shown.add_task("Tiles", visible=False)

    def start_file(self, frames: int) -> None:
        self._shown.reset(self._frames, total=frames, visible=frames > 1)

    def end_frame(self) -> None:
        self._shown.advance(self._frames)

    def end_file(self) -> None:
        self._shown.advance(self._files)

    def end_tile(self, done: int, count: int) -> None:
        if done == 1:
            self._shown.reset(self._tiles, visible=True)
        self._shown.update(self._tiles, completed=done, total=count)


@contextlib.contextmanager
def bars(files: int) -> Iterator[Bars]:
    where = console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), MofNCompleteColumn()
    shown = Progress(
        *columns,
        TimeRemainingColumn(),
        "left",
        console=where,
        speed_estimate_period=3600,  # A frame may take minutes.
        transient=True,
        redirect_stdout=False,
        disable=not where.is_terminal,
    )
    made, token = Bars(shown, files), _under_bars.set(where)
    try:
        with shown, tiled.reporting(made.end_tile):
            yield made
    finally:
        _under_bars.reset(token)


def announce(which: str | None) -> vkconv.Device:
    device = vkconv.device(which)
    note = ". This is a CPU driver, not a GPU" if device.info.kind == "cpu" else ""
    say(f"{device.info.name}, {device.info.driver}{note}")
    return device


def integers(option: str, text: str, *counts: int) -> tuple[int, ...]:
    """Numbers as people type shapes: 1,3,8,8 or 1x3x8x8 or (1, 3, 8, 8)."""
    words = re.split(r"\s*[,xX×\s]\s*", text.strip(" ()[],"))
    if len(words) not in counts or not all(word.isdecimal() for word in words):
        expected = " or ".join(map(str, sorted(set(counts))))
        raise ValueError(
            f"{option} takes {expected} whole numbers with commas between, got {text!r}"
        )
    return tuple(map(int, words))


def size_in_bytes(option: str, text: str) -> int:
    """Parse a size such as 2G, 1.5 GiB or 512mb. K is 1024."""
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([KMGT])I?)?B?", text.strip().upper())):
        raise ValueError(
            f"{option} takes a number of bytes, or one such as 512M or 1.5G; got {text!r}"
        )
    return int(Fraction(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def cases(
    suite: str | None,
    x: str | None,
    w: str | None,
    stride: int,
    padding: int,
    groups: int,
    on_cpu: bool,
) -> list[suites.Case]:
    if x and w and suite is None:
        shapes = integers("--x", x, 4), integers("--w", w, 4)
        if 0 in shapes[0] + shapes[1]:
            raise ValueError("--x and --w cannot have a size of 0: there would be nothing to time")
        return [
            suites.Case(
                " * ".join("x".join(map(str, s)) for s in shapes), *shapes, stride, padding, groups
            )
        ]
    if x or w or (stride, padding, groups) != (1, 0, 1):
        raise ValueError("give either a suite, or both --x and --w with their options")
    if (suite or "core") not in suites.SUITES:
        raise ValueError(f"the suites are {', '.join(suites.SUITES)}; got {suite!r}")
    return suites.cases(suite or "core", on_cpu)
