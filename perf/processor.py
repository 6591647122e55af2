"""The host's processor. Ratios on a CPU driver differ between its generations."""

import re

from archspec import cpu  # type: ignore[import-untyped, unused-ignore]

from vkconv import DeviceInfo


def name() -> str:
    """The brand and the generation, as in "AMD EPYC, Zen 3". A VM's brand lacks the latter."""
    generation = re.sub(r"^Zen(?=\d)", "Zen ", cpu.host().name.capitalize())
    return ", ".join(filter(None, [cpu.brand_string(), generation]))


def heading(info: DeviceInfo) -> str:
    """What a printed figure was measured on."""
    return f"{info.name}, {info.driver}, on {name()}"
