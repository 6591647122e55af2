"""Real GPUs as data, from their public specifications."""

from vkconv import DeviceInfo


def _gpu(architecture, subgroups, shared_kib, cores, *, pins=True, kind="discrete", **more):
    return DeviceInfo(
        name=architecture,
        kind=kind,
        architecture=architecture,
        cores=cores,
        memory=8 << 30,
        max_allocation=4 << 30,
        max_shared_memory=shared_kib << 10,
        max_invocations=1024,
        subgroup_size=subgroups[-1],
        subgroup_range=(subgroups[0], subgroups[-1]),
        max_subgroups=32 * pins,
        float16=True,
        shuffle=True,
        **more,
    )


GPUS = {
    info.name: info
    for info in (
        _gpu("pre-turing", [32], 48, 20),
        _gpu("turing+", [32], 48, 82, matrix_shapes=((16, 16, 16), (16, 8, 16), (16, 8, 8))),
        _gpu("gcn", [64], 64, 60),
        _gpu("rdna", [32, 64], 64, 96, matrix_shapes=((16, 16, 16),)),
        _gpu("xe", [8, 32], 64, None, matrix_shapes=((8, 8, 16),)),
        _gpu("mali", [16], 32, 10, kind="integrated"),
        _gpu("adreno", [64, 128], 32, None, kind="integrated", matrix_shapes=((64, 64, 16),)),
        _gpu("apple", [32], 32, None, kind="integrated", pins=False),
        DeviceInfo(name="minimal"),
    )
}
