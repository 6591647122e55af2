"""The work of a dispatch whose invocations are few and long."""

from vkrt import DeviceInfo

_GPU_LANES = 128  # The most lanes that any GPU has in one core.
_USUAL_CORES = 12


def lanes(info: DeviceInfo) -> int:
    """The number of invocations that the device runs at the same time."""
    return (info.cores or _USUAL_CORES) * (info.subgroup_size if info.kind == "cpu" else _GPU_LANES)


def work(info: DeviceInfo, total: float, longest: float) -> float:
    """A dispatch lasts as long as its longest invocation, so the lanes that idle count too."""
    return max(total, longest * lanes(info))
