"""What a driver tells of a compiled pipeline, through VK_KHR_pipeline_executable_properties."""

from collections import Counter
from typing import NamedTuple

from vkrt import binding as vk
from vkrt.binding import CData, ffi

_STATISTICS = "vkGetPipelineExecutableStatisticsKHR"
_LISTINGS = "vkGetPipelineExecutableInternalRepresentationsKHR"


class Names(NamedTuple):
    """One driver's names for its statistics."""

    registers: str
    spills: tuple[str, ...]
    instructions: str
    no_ops: str = ""


# NAK also counts "Spills to reg": predicates that wait in ordinary registers, and touch no memory.
_NAMES = {
    "radv": Names("VGPRs", ("Spilled VGPRs", "Spilled SGPRs", "Scratch size"), "Instructions"),
    "NVK": Names("Number of GPRs", ("Spills to memory", "SLM size"), "Instruction count"),
    "Intel": Names(
        "Max live registers", ("Spills", "Fills", "Scratch Memory Size"), "Instructions"
    ),
    "turnip": Names(
        "Registers used", ("STP Count", "LDP Count"), "Instruction Count", "NOPs Count"
    ),
    "Honeykrisp": Names("GPRs", ("Spills", "Scratch"), "Instructions"),
}


def load_functions(instance: CData) -> None:
    for name in (_STATISTICS, _LISTINGS):
        vk.load_extension(instance, name)


def statistics(device: CData, pipeline: CData) -> dict[str, int]:
    which = vk.struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    items = vk.listing("VkPipelineExecutableStatisticKHR", _STATISTICS, device, which)
    return {vk.text(item.name): item.value.u64 for item in items}


def assembly(device: CData, pipeline: CData) -> str:
    """The pipeline's assembly listing. Honeykrisp gives none."""
    which = vk.struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    items = vk.listing("VkPipelineExecutableInternalRepresentationKHR", _LISTINGS, device, which)
    texts = [ffi.new("char[]", item.dataSize + 1) for item in items]
    for item, text in zip(items, texts, strict=True):
        item.pData = text
    vk.call(_LISTINGS, device, which, ffi.new("uint32_t *", len(items)), items)
    named = zip(items, texts, strict=True)
    return "".join(
        vk.text(text) for item, text in named if "assembly" in vk.text(item.name).lower()
    )


def figures(driver: str, stats: dict[str, int]) -> Counter[str]:
    """The same few statistics for every driver."""
    names = _NAMES[driver]
    return Counter(
        {
            "registers": stats[names.registers],
            "spills": sum(stats[name] for name in names.spills),
            "instructions": stats[names.instructions],
            "no-ops": stats[names.no_ops] if names.no_ops else 0,
        }
    )
