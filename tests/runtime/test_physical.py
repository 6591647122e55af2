"""What is read from a device's properties. The test's driver poses as others."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vkconv
from tests.support.dispatches import to_float16
from vkconv.core import context
from vkrt import Instance, binding
from vkrt.binding import ffi, lib
from vkrt.families import compute_family, transfer_queues
from vkrt.physical import PhysicalDevice


@pytest.fixture
def read():
    """Reads the default device's properties afresh."""
    instance = context._context.instance()
    handle = instance.physical[vkconv.device().info.index].handle
    return lambda: PhysicalDevice(instance.handle, handle)


@pytest.fixture
def pose(faults):
    def report(struct, **fields):
        faults.report("vkGetPhysicalDeviceProperties2", f"VkPhysicalDevice{struct}", **fields)

    return report


def test_a_struct_that_the_headers_lack_has_vulkans_layout():
    newer = binding.struct(
        "VkPhysicalDeviceShaderMixedFloatDotProductFeaturesVALVE",
        shaderMixedFloatDotProductFloat16AccFloat32=True,
    )
    assert ffi.cast("VkBaseInStructure *", newer).sType == 1000673000
    flags = ffi.buffer(newer)[ffi.sizeof("VkBaseInStructure") :]
    assert memoryview(flags).cast("I").tolist() == [1, 0, 0, 0]


def test_another_instance_can_come_and_go(read):
    before = read().describe(0)
    Instance().close()
    assert read().describe(0) == before


def test_packed_dot_products_need_float16(read):
    physical = read()
    physical.features |= {"shaderMixedFloatDotProductFloat16AccFloat32"}
    physical.features |= {"shaderFloat16", "storageBuffer16BitAccess"}
    assert physical.describe(0).packed_dot
    physical.features.remove("shaderFloat16")
    assert not physical.describe(0).packed_dot


def test_a_buffer_can_be_smaller_than_an_allocation(read, pose, open_device):
    pose("Vulkan11Properties", maxMemoryAllocationSize=4 << 30)
    pose("Maintenance4Properties", maxBufferSize=(1 << 30) - 4)
    limit = read().describe(0).max_allocation
    assert limit == (1 << 30) - 4
    with pytest.raises(vkconv.OutOfMemoryError, match="in one piece"):
        open_device(max_allocation=limit).runtime.allocate(limit)  # Padding takes it past.


@pytest.mark.parametrize("version", ["1.3.0", "1.10.2", "2.0.0"])
def test_a_recent_moltenvk_is_used(read, pose, version):
    pose("Vulkan12Properties", driverID=lib.VK_DRIVER_ID_MOLTENVK, driverInfo=version.encode())
    assert read().lacks() is None


def test_an_old_moltenvk_is_refused(pose):
    pose("Vulkan12Properties", driverID=lib.VK_DRIVER_ID_MOLTENVK, driverInfo=b"1.2.11")
    with pytest.raises(vkconv.NoDeviceError, match=r"MoltenVK 1\.3\.0 or later \(it has 1\.2\.11"):
        Instance()


@pytest.mark.parametrize("moltenvk", [False, True])
def test_only_moltenvk_builds_one_pipeline_at_a_time(open_device, faults, pose, moltenvk):
    driver = lib.VK_DRIVER_ID_MOLTENVK if moltenvk else lib.VK_DRIVER_ID_MESA_RADV
    pose("Vulkan12Properties", driverID=driver)
    runtime, both = open_device().runtime, threading.Barrier(2, timeout=0.2 if moltenvk else 60)

    def meet(*arguments):
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait()

    faults.after["vkCreateComputePipelines"] = meet
    two = [to_float16(2)._replace(invocations=count) for count in (64, 128)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(runtime.prepare, two))
    assert both.broken == moltenvk


def test_the_timestamp_period_is_read_for_each_timing(device, faults):
    def ticks(*arguments):
        arguments[5][0:2] = [1000, 3000]

    def period(_, properties):
        properties.limits.timestampPeriod = 12.5

    faults.after |= {"vkGetQueryPoolResults": ticks, "vkGetPhysicalDeviceProperties": period}
    assert device.runtime.time(lambda: None) == pytest.approx(25e-6)


@pytest.mark.parametrize(
    ("driver", "rdna3", "kept"),
    [
        (lib.VK_DRIVER_ID_AMD_PROPRIETARY, False, False),
        (lib.VK_DRIVER_ID_AMD_OPEN_SOURCE, False, False),
        (lib.VK_DRIVER_ID_AMD_PROPRIETARY, True, True),
        (lib.VK_DRIVER_ID_NVIDIA_PROPRIETARY, False, True),
    ],
)
def test_matrix_shapes_count_only_with_hardware(read, pose, driver, rdna3, kept):
    if not (shapes := read().describe(0).matrix_shapes):
        pytest.skip("the driver lists no matrix shape")
    pose("Vulkan12Properties", driverID=driver)
    pose(
        "ShaderIntegerDotProductProperties",
        integerDotProduct4x8BitPackedMixedSignednessAccelerated=rdna3,
    )
    assert read().describe(0).matrix_shapes == (shapes if kept else ())


GRAPHICS, COMPUTE, COPIES = 7, 6, 4  # Queue flags.


@pytest.mark.parametrize(
    ("families", "best"),
    [
        ([(GRAPHICS, 64), (COPIES, 64), (COMPUTE, 64)], 2),
        ([(GRAPHICS, 64), (COMPUTE, 0)], 0),
        ([(COPIES, 64), (GRAPHICS, 0)], 1),
        ([(COPIES, 64)], None),
    ],
)
def test_a_family_without_graphics_is_taken_if_it_has_timestamps(families, best):
    listed = ffi.new("VkQueueFamilyProperties[]", [(flags, 1, bits) for flags, bits in families])
    assert compute_family(listed) == best


@pytest.mark.parametrize(
    ("families", "places"),
    [
        pytest.param([(0x1F, 1)], [], id="one queue"),
        pytest.param([(0xF, 1), (0xE, 4), (0x8, 1)], [(1, 1), (1, 2)], id="RADV"),
        pytest.param(
            [(0xF, 16), (0xC, 2), (0xE, 8), (0x2C, 1)], [(1, 0), (1, 1)], id="two engines"
        ),
        pytest.param([(0xF, 16), (0x2C, 1), (0xC, 1), (0xE, 8)], [(2, 0), (3, 1)], id="one engine"),
        pytest.param([(0xF, 1), (0xE, 1), (0x10C, 1)], [(0, 0)], id="only graphics is left"),
    ],
)
def test_the_queues_for_transfers(families, places):
    listed = ffi.new("VkQueueFamilyProperties[]", [(*family, 64) for family in families])
    assert transfer_queues(listed, compute_family(listed)) == places
