"""The work of a dispatch whose invocations are few and long."""

from vkrt import DeviceInfo

_GPU_LANES = 128  # Of a core: the most that any has.
_USUAL_CORES = 12


def lanes(info: DeviceInfo) -> int:
    """The invocations that share the device's speed."""
    return (info.cores or _USUAL_CORES) * (info.subgroup_size if info.kind == "cpu" else _GPU_LANES)


def work(info: DeviceInfo, total: float, longest: float) -> float:
    """A dispatch lasts as long as its longest invocation, so the lanes that idle count too."""
    return max(total, longest * lanes(info))
