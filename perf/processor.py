"""The host's processor. Ratios on a CPU driver differ between its generations."""

import re

from archspec import cpu  # type: ignore[import-untyped, unused-ignore]

from vkconv import DeviceInfo


def name() -> str:
    """Such as "AMD EPYC, Zen 3". A virtual machine's brand alone does not tell the generation."""
    generation = re.sub(r"^Zen(?=\d)", "Zen ", cpu.host().name.capitalize())
    return ", ".join(filter(None, [cpu.brand_string(), generation]))


def heading(info: DeviceInfo) -> str:
    """What a printed figure was measured on."""
    return f"{info.name}, {info.driver}, on {name()}"
