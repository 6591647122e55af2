"""`make isa`. The exit code is 1 if a goal is missed."""

import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from perf import shim
from perf.cards import CARDS
from perf.isa import faults, layers, tables, waves
from perf.isa.survey import Survey, survey


def _survey(card: str, everything: bool) -> Survey:
    counted = layers.counted(CARDS[card])
    return shim.call(card, functools.partial(survey, card, counted, everything))


def main(
    cards: Annotated[list[str] | None, typer.Argument(help="The default is all.")] = None,
    quick: Annotated[bool, typer.Option(help="Only the main loops, waves and barriers.")] = False,
    out: Path = Path("out/isa.md"),
) -> None:
    """Compile vkconv's kernels with the real GPU drivers, and hold them to their goals."""
    cards = cards or list(shim.NAMES)
    if not set(cards) <= set(shim.NAMES):
        raise typer.BadParameter(f"choose from {', '.join(shim.NAMES)}", param_hint="CARDS")
    shim.install(cards, validation=not quick)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        surveying = pool.map(functools.partial(_survey, everything=not quick), cards)
        checking = [] if quick else [pool.submit(faults.of_check, cards[0])]
        checking += [pool.submit(faults.of_model, card) for card in cards if not quick]
        on_radv = [card for card in cards if CARDS[card].vendor == "amd"]
        checking += [pool.submit(faults.of_barriers, card) for card in on_radv]
        sizes = {name: info for name, info in CARDS.items() if name.split("-")[0] in cards}
        launches = {name: waves.resnet50(info) for name, info in sizes.items()}
        surveys = dict(zip(cards, surveying, strict=True))

    summary = [tables.main_loops(surveys), tables.totals(surveys), tables.waves(launches)]
    details = [tables.each_launch(launches), tables.pipelines(surveys)]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n\n".join(summary + details) + "\n", "utf-8")
    print(*summary, f"Every launch and pipeline is in {out}.", sep="\n\n", flush=True)

    found = [fault for pair in surveys.items() for fault in faults.of_survey(*pair)]
    found += [fault for pair in launches.items() for fault in faults.of_launches(*pair)]
    found += [fault for job in checking for fault in job.result()]
    sys.exit("\n".join(found) or None)


typer.run(main)
