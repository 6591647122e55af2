"""A tiled plan as text."""

from collections import Counter

from vkconv.compiler.explain import Explanation, ceilings_of, explain, summary
from vkconv.compiler.roofline import Totals
from vkconv.compiler.tiling.tiled import Tiled
from vkconv.core.context import Device


def explain_tiles(tiled: Tiled, device: Device, room: int | None, timed: bool) -> Explanation:
    """Each stage with the plan of its most common tile, which `timed` runs on zeros."""
    limits, stages = ceilings_of(device, timed, room), tiled.itinerary.stages
    of_kinds = [*map(limits.totals, tiled.replays)]
    parts, lines, of_tiles = [], [], list[Totals]()
    for number, stage in enumerate(stages, 1):
        ((commonest, _),) = Counter(tile.description for tile in stage.tiles).most_common(1)
        replay, own = tiled.replays[commonest], [of_kinds[t.description] for t in stage.tiles]
        if timed:
            tiled.reserve(stage, room)
        parts.append(explain(replay, limits, replay.time(replay.zeros()) if timed else None))
        of_tiles += own
        nbytes = stage.arena_bytes + stage.port_bytes
        lines += [
            f"Tiled stage {number}, {stage.title}, {nbytes / 2**20:.2f} MiB, "
            f"{_extra(stage.flops, stage.untiled_flops)}.",
            parts[-1],
        ]
    totals = Totals.of(of_tiles)
    extra = _extra(sum([own.flops for own in stages]), sum([own.untiled_flops for own in stages]))
    lines += [
        f"All tiles: {summary(totals)}, without the copies to and from the host.",
        f"Tiled: {len(stages)} stages, {len(of_tiles)} tiles, {extra}. "
        f"At most {tiled.nbytes / 2**20:.2f} MiB beside the weights.",
    ]
    return Explanation.joined(lines, parts, totals)


def _extra(flops: int, untiled: int) -> str:
    return f"{flops / untiled - 1 if untiled else 0:.1%} more arithmetic"
