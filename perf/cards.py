"""Real GPUs as data: what Mesa's drivers report for each card, kept in cards.json.

python -m perf.cards            fails if the drivers now report something else
python -m perf.cards --write    rewrites cards.json
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import vkconv
from perf import shim
from vkconv import DeviceInfo

SNAPSHOT = Path(__file__).with_suffix(".json")

# Where a shim gives no core count, or an unreal one: the name, its shim, and a real card's count.
_CORES = {
    "pascal": ("pascal", 20),  # GTX 1080
    "turing": ("turing", 34),  # RTX 2060 Super
    "ampere": ("ampere", 28),  # RTX 3060
    "ampere-82": ("ampere", 82),  # RTX 3090
    "adreno750": ("adreno750", 6),
    "m1": ("m1", 8),
    "m1-64": ("m1", 64),  # M1 Ultra
}
# These drivers work out their heap from the host's memory, so the snapshot has a fixed one.
_MEMORY = {"adreno750": 4 << 30, "m1": 8 << 30}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _load() -> dict[str, DeviceInfo]:
    reported = {
        card: DeviceInfo(**{name: _frozen(value) for name, value in fields.items()})
        for card, fields in json.loads(SNAPSHOT.read_text("utf-8")).items()
    }
    # NVK's shim gives every card the same PCI id.
    reported["turing"] = replace(reported["turing"], generation="turing")
    return reported | {
        name: replace(reported[card], cores=cores) for name, (card, cores) in _CORES.items()
    }


def live(card: str) -> dict[str, Any]:
    (info,) = shim.call(card, vkconv.devices)
    fields: dict[str, Any] = json.loads(json.dumps(vars(info)))  # Tuples become lists.
    return fields | {"memory": _MEMORY.get(card, fields["memory"])}


def differences(stored: dict[str, Any], found: dict[str, Any]) -> Iterator[str]:
    """A new release of the driver is no difference, as long as it reports the same."""
    for name in sorted((stored.keys() | found.keys()) - {"driver"}):
        if (was := stored.get(name, "nothing")) != (now := found.get(name, "nothing")):
            yield f"{name} is {now}, but {SNAPSHOT.name} has {was}"


def _as_text(cards: dict[str, dict[str, Any]]) -> str:
    """JSON with a line for each field."""
    blocks = []
    for card, fields in cards.items():
        lines = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
        blocks.append(f' "{card}": {{\n{lines}\n }}')
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare cards.json with the drivers.")
    parser.add_argument("--write", action="store_true", help="rewrite it instead")
    write = parser.parse_args().write
    found = {card: live(card) for card in shim.NAMES}
    if write:
        SNAPSHOT.write_text(_as_text(found), "utf-8")
        return
    stored = json.loads(SNAPSHOT.read_text("utf-8"))
    faults = [f"{c}: {d}" for c in found for d in differences(stored.get(c, {}), found[c])]
    if faults:
        sys.exit("\n".join([*faults, "`make cards` rewrites the file."]))
    print(f"{SNAPSHOT.name} has what the drivers report for {len(found)} cards.")


if __name__ == "__main__":
    main()
else:  # A stale snapshot may not load, and must not stand in the way of its own rewriting.
    CARDS: dict[str, DeviceInfo] = _load()
