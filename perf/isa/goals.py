"""The goals that a layer's instruction counts are held to."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from perf.isa.layers import LAYOUTS, ONE_IMAGE, AttentionCall, ConvCall, Layer
from perf.isa.listing import MULTIPLIES


class Goal(NamedTuple):
    multiply: str
    """The kind of instruction that the main loop has to multiply with."""
    most: Mapping[str, float] = {}
    least: Mapping[str, float] = {}


def _goals() -> Iterator[tuple[tuple[str, Layer], Goal]]:
    navi31 = {
        "NHWC": {"other per 16": 72, "shared reads per 16": 48, "loads per 16": 4},
        "NCHW": {"other per 16": 150, "shared reads per 16": 48},
    }
    ampere = {"movm": 0, "strong loads": 0, "shared reads per 16": 6}
    cases, algorithms = ("3x3", "1x1", "3x3/2"), ("coopmat", "auto")
    for case, layout, algorithm in itertools.product(cases, LAYOUTS, algorithms):
        layer = ConvCall(case, "float16", layout, algorithm)
        yield ("navi31", layer), Goal("matrix", navi31[layout])
        yield ("ampere", layer), Goal("matrix", ampere)

    gradient = ConvCall("3x3", "float16", "NHWC", gradient=True)
    yield ("navi31", gradient), Goal("matrix", {"other per 16": 150, "shared reads per 16": 48})
    yield ("ampere", gradient), Goal("matrix", ampere)

    attention = AttentionCall(64, "float16")
    yield ("navi31", attention), Goal("matrix", {"other per 16": 150})
    yield ("ampere", attention), Goal("matrix", {"movm": 0, "strong loads": 0})

    dots = Goal("dot", least={"share": 0.8})
    yield ("navi21", ConvCall("3x3", "float16", "NHWC", "gemm")), dots
    yield ("navi21", ConvCall("1x1", "float16", "NHWC", "auto")), dots

    for case in cases:
        in_bytes = ConvCall(case, "int8", "NHWC")
        yield ("navi31", in_bytes), Goal("matrix", {"other per 16": 40})
        yield ("navi21", in_bytes), Goal("dot", least={"share": 0.9})
        yield ("ampere", in_bytes), Goal("matrix", {"movm": 0, "strong loads": 0})
        yield ("bmg", in_bytes), Goal("matrix")
    one_image = ConvCall(ONE_IMAGE, "int8", "NHWC")
    yield ("navi31", one_image), Goal("matrix", {"other per 16": 40})
    yield ("navi21", one_image), Goal("dot", least={"share": 0.9})

    fmas = Goal("fma", {"registers": 128}, {"share": 0.88})
    yield ("navi21", ConvCall("3x3", "float32", "NHWC", "gemm")), fmas
    planar = ConvCall("3x3", "float32", "NCHW", "gemm")
    for card in ("polaris10", "vega20", "navi21"):
        yield (card, planar), fmas
    # 128 registers leave room for 8 subgroups on a SIMD of navi21. navi31 has half as many
    # registers again, and its compiler rounds the kernel's 110 up to 144, which leaves room for 10.
    yield ("navi31", planar), fmas._replace(most={"registers": 144})

    # Intel has no scalar unit, so the work that all lanes share counts as vector instructions too.
    shares = {"skl": 0.73, "tgl": 0.73, "dg2": 0.73, "mtl": 0.73, "bmg": 0.8}
    for (card, share), layout in itertools.product(shares.items(), LAYOUTS):
        yield (
            (card, ConvCall("3x3", "float32", layout, "gemm")),
            Goal("fma", least={"share": share}),
        )
    bmg = {"NHWC": 240, "NCHW": 640}
    for case, layout in itertools.product(cases, LAYOUTS):
        most = {"other per 16": bmg[layout], "shared reads per 16": 96}
        yield ("bmg", ConvCall(case, "float16", layout)), Goal("matrix", most)
    yield ("bmg", gradient), Goal("matrix")


GOALS = dict(_goals())


def multiply_of(figures: Counter[str]) -> str | None:
    return next((kind for kind in MULTIPLIES if figures[kind]), None)


def ratios(figures: Counter[str]) -> dict[str, float]:
    """What a main loop spends beside its products.

    A dual-issued pair counts twice in a share, which compares operations. It counts once in the
    figures for each 16 matrix instructions, which compare instructions.
    """
    if (multiply := multiply_of(figures)) is None:
        return {}
    vector = sum(figures[kind] for kind in (*MULTIPLIES, "other"))
    if multiply != "matrix":
        return {"share": figures[multiply] / vector}
    spent = {
        "other": vector - figures["matrix"] - figures["pairs"],
        "shared reads": figures["shared reads"],
        "loads": figures["loads"],
    }
    return {f"{kind} per 16": 16 * count / figures["matrix"] for kind, count in spent.items()}


def misses(goal: Goal, figures: Counter[str]) -> Iterator[str]:
    # A listing that was not understood counts 0 everywhere, which would meet every limit.
    needed = (goal.multiply, "other", "shared reads", "loads")
    if absent := [kind for kind in needed if not figures[kind]]:
        yield f"no main loop was found with instructions of the kind {absent[0]!r}"
        return
    of_loop = ratios(figures)
    if figures["inner loops"] and of_loop.keys() & {*goal.most, *goal.least}:
        yield "the main loop holds another loop, so its counts are not those that execute"
    found = {**figures, **of_loop}
    for name, most in goal.most.items():
        if (value := found.get(name, 0)) > most:
            yield f"{name} is {value:.4g}, and the goal is at most {most}"
    for name, least in goal.least.items():
        if (value := found.get(name, 0)) < least:
            yield f"{name} is {value:.4g}, and the goal is at least {least}"
