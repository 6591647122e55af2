"""GPUs as data, for testing kernel choice without them."""

from dataclasses import replace

from perf.cards import CARDS
from vkconv import DeviceInfo


def _gpu(name, architecture, subgroups, shared_kib, cores, **more):
    info = DeviceInfo(
        name=name,
        kind="integrated",
        architecture=architecture,
        cores=cores,
        memory=8 << 30,
        max_allocation=4 << 30,
        max_shared_memory=shared_kib << 10,
        max_invocations=1024,
        subgroup_size=subgroups[-1],
        subgroup_range=(subgroups[0], subgroups[-1]),
        max_subgroups=32,
        float16=True,
        byte_stores=True,
        shuffle=True,
    )
    return replace(info, **more)


# No shim exists for these, so they are written from public specifications, not read from a driver.
_FROM_SPECIFICATIONS = (
    _gpu("mali", "mali", [16], 32, 10),
    _gpu("moltenvk", "apple", [32], 32, None, generation="apple", max_subgroups=0),
    _gpu("videocore", "videocore", [16], 16, None, max_invocations=256, max_allocation=1 << 30),
    replace(CARDS["navi31"], name="navi31-amd", driver="AMD proprietary driver 25.10.2 (LLPC)"),
    DeviceInfo(name="minimal"),
)

GPUS = CARDS | {info.name: info for info in _FROM_SPECIFICATIONS}
