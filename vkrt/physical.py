"""Reading a physical device's properties, and creating a logical device with what it offers."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from vkrt import binding as vk
from vkrt import chips, float_controls
from vkrt.binding import CData, ffi, lib
from vkrt.families import QueuePlace, compute_family, transfer_queues
from vkrt.info import DeviceInfo

VULKAN_1_2 = 1 << 22 | 2 << 12
VULKAN_1_3 = 1 << 22 | 3 << 12
_SIZE_CONTROL = "VK_EXT_subgroup_size_control"
_MATRICES = "VK_KHR_cooperative_matrix"
_MIXED_DOT = "VK_VALVE_shader_mixed_float_dot_product"
_MIXED_DOT_SINCE = 1 << 22 | 4 << 12 | 344
_PACKED_DOT = "shaderMixedFloatDotProductFloat16AccFloat32"
_FOR_HALF_TILES = {"shaderFloat16", "shaderInt64", "storageBuffer16BitAccess"}  # coopmat and dot.
_INTEGER_DOT = "VK_KHR_shader_integer_dot_product"
_FOR_BYTE_TILES = {
    "shaderInt64",
    "shaderIntegerDotProduct",
    "storageBuffer16BitAccess",
    "storageBuffer8BitAccess",
}
_KINDS = ("other", "integrated", "discrete", "virtual", "cpu")  # By VkPhysicalDeviceType.

# Extension, the struct that it adds to the properties, and that struct's core count.
_CORE_COUNTS = (
    ("VK_NV_shader_sm_builtins", "ShaderSMBuiltinsPropertiesNV", "shaderSMCount"),
    ("VK_AMD_shader_core_properties2", "ShaderCoreProperties2AMD", "activeComputeUnitCount"),
    ("VK_ARM_shader_core_builtins", "ShaderCoreBuiltinsPropertiesARM", "shaderCoreCount"),
)

# The features that are switched on wherever they exist.
# Vulkan 1.0's. Each of the others is a struct, its extension and its members.
_FIRST_FEATURES = ("shaderInt64",)
_FEATURES = (
    ("Vulkan11Features", None, ("storageBuffer16BitAccess",)),
    (
        "Vulkan12Features",
        None,
        (
            "bufferDeviceAddress",
            "timelineSemaphore",
            "shaderFloat16",
            "shaderInt8",
            "vulkanMemoryModel",
            "vulkanMemoryModelDeviceScope",
            "storageBuffer8BitAccess",
        ),
    ),
    ("SubgroupSizeControlFeatures", _SIZE_CONTROL, ("subgroupSizeControl", "computeFullSubgroups")),
    ("CooperativeMatrixFeaturesKHR", _MATRICES, ("cooperativeMatrix",)),
    ("ShaderIntegerDotProductFeatures", _INTEGER_DOT, ("shaderIntegerDotProduct",)),
    ("ShaderMixedFloatDotProductFeaturesVALVE", _MIXED_DOT, (_PACKED_DOT,)),
    (
        "PipelineExecutablePropertiesFeaturesKHR",
        "VK_KHR_pipeline_executable_properties",
        ("pipelineExecutableInfo",),
    ),
)


class PhysicalDevice:
    """`layer_version` is the Vulkan version that the validation layer knows, if it is loaded."""

    def __init__(self, instance: CData, handle: CData, layer_version: int | None = None) -> None:
        self._instance = instance
        self.handle = handle
        self.properties = vk.output(
            "VkPhysicalDeviceProperties", "vkGetPhysicalDeviceProperties", handle
        )
        self.name = vk.text(self.properties.deviceName)
        self.kind = _KINDS[self.properties.deviceType]
        extensions = vk.listing(
            "VkExtensionProperties", "vkEnumerateDeviceExtensionProperties", handle, ffi.NULL
        )
        self.extensions = {vk.text(extension.extensionName) for extension in extensions}
        if layer_version is not None and layer_version < _MIXED_DOT_SINCE:
            self.extensions.discard(_MIXED_DOT)  # The layer would report every use as an error.
        self.features = self._features() if self.properties.apiVersion >= VULKAN_1_2 else set()
        families = vk.listing(
            "VkQueueFamilyProperties", "vkGetPhysicalDeviceQueueFamilyProperties", handle
        )
        self.family = compute_family(families)
        self.transfer_queues = transfer_queues(families, self.family)
        self.timestamp_bits = 0
        if self.family is not None:
            self.timestamp_bits = int(families[self.family].timestampValidBits)

    @property
    def driver_id(self) -> int:
        return int(self._query("Vulkan12Properties").driverID)

    def identities(self) -> set[tuple[int, bytes]]:
        """Its UUID and, on Windows, its LUID, which is all that a driver on Direct3D shares."""
        # MoltenVK gives the two GPUs of one card the same UUID.
        if self.kind == "cpu" or self.driver_id == lib.VK_DRIVER_ID_MOLTENVK:
            return set()
        ids = self._query("Vulkan11Properties")
        known = [ids.deviceUUID, ids.deviceLUID] if ids.deviceLUIDValid else [ids.deviceUUID]
        return {(self.properties.deviceID, bytes(each)) for each in known if any(each)}

    def lacks(self) -> str | None:
        """What keeps this device from being used, if anything does."""
        if self.properties.apiVersion < VULKAN_1_2:
            return "Vulkan 1.2"
        if self.family is None:
            return "a compute queue"
        if self.driver_id == lib.VK_DRIVER_ID_MOLTENVK:
            # Before 1.3.0, an array whose size is a specialization constant keeps its default size.
            version = vk.text(self._query("Vulkan12Properties").driverInfo)
            if [int(part) for part in re.findall(r"\d+", version)] < [1, 3]:
                return f"MoltenVK 1.3.0 or later (it has {version}: brew upgrade molten-vk)"
        return (
            " and ".join(sorted({"bufferDeviceAddress", "timelineSemaphore"} - self.features))
            or None
        )

    def describe(self, index: int) -> DeviceInfo:
        limits = self.properties.limits
        v11, v12 = self._query("Vulkan11Properties"), self._query("Vulkan12Properties")
        kind = self.kind
        vendor = chips.vendor(self.properties.vendorID, v12.driverID, self.name)

        subgroup_range, max_subgroups = (v11.subgroupSize, v11.subgroupSize), 0
        if _SIZE_CONTROL in self.extensions:
            control = self._query("SubgroupSizeControlProperties")
            subgroup_range = (control.minSubgroupSize, control.maxSubgroupSize)
            controlled = {"subgroupSizeControl", "computeFullSubgroups"} <= self.features
            if controlled and subgroup_range[0] == subgroup_range[1]:
                max_subgroups = limits.maxComputeWorkGroupInvocations // subgroup_range[0]
            elif (
                controlled and control.requiredSubgroupSizeStages & lib.VK_SHADER_STAGE_COMPUTE_BIT
            ):
                max_subgroups = control.maxComputeWorkgroupSubgroups

        driver = f"{vk.text(v12.driverName)} {vk.text(v12.driverInfo)}".strip()
        mesa = re.search(r"Mesa (\d+)", driver)
        lavapipe = vendor == "mesa" and kind == "cpu"
        direct = v12.driverID == lib.VK_DRIVER_ID_MESA_LLVMPIPE  # Else the version is a layer's.
        capped = lavapipe and not (direct and mesa and int(mesa[1]) >= 26)
        chip, has_matrices = self.properties.deviceID, _MATRICES in self.extensions
        family = chips.architecture(vendor, kind, subgroup_range, has_matrices, chip)
        generation = chips.processor() if kind == "cpu" else chips.generation(vendor, family, chip)
        memory = self.memory()
        heaps = memory.memoryHeaps[0 : memory.memoryHeapCount]
        local = lib.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT
        sizes = [heap.size for heap in heaps if heap.flags & local or kind != "discrete"]
        in_compute = v11.subgroupSupportedStages & lib.VK_SHADER_STAGE_COMPUTE_BIT
        operations = v11.subgroupSupportedOperations if in_compute else 0
        # lavapipe lists them at subgroup size 16 too, but crashes as it compiles a product.
        shapes = {} if lavapipe and v11.subgroupSize > 8 else self._matrix_shapes()
        return DeviceInfo(
            index=index,
            name=self.name,
            kind=kind,
            vendor=vendor,
            architecture="lavapipe" if lavapipe and not capped else family,
            driver=driver,
            cores=os.cpu_count() if kind == "cpu" else self._cores(vendor),
            memory=max(sizes, default=v11.maxMemoryAllocationSize),
            max_allocation=min(v11.maxMemoryAllocationSize, self._max_buffer()),
            max_shared_memory=limits.maxComputeSharedMemorySize,
            max_invocations=min(
                limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]
            ),
            max_workgroups=tuple(limits.maxComputeWorkGroupCount),
            subgroup_size=v11.subgroupSize,
            subgroup_range=subgroup_range,
            float16="storageBuffer16BitAccess" in self.features,
            matrix_shapes=shapes.get("float16", ()),
            generation=generation,
            max_subgroups=max_subgroups,
            shuffle=bool(
                operations & lib.VK_SUBGROUP_FEATURE_SHUFFLE_BIT
                # MoltenVK's shuffles give wrong results on Macs with AMD GPUs.
                and (v12.driverID != lib.VK_DRIVER_ID_MOLTENVK or vendor == "apple")
            ),
            subgroup_arithmetic=bool(operations & lib.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT),
            packed_dot={_PACKED_DOT, *_FOR_HALF_TILES} <= self.features,
            byte_stores="storageBuffer8BitAccess" in self.features,
            byte_matrix_shapes=shapes.get("int8", ()),
            byte_dots=self._byte_dots(),
            loop_limit=65535 if capped else None,
        )

    def open(self, others: Sequence[QueuePlace] = ()) -> CData:
        """Create a logical device with one compute queue, and these others."""
        extensions = [*self.extensions & {"VK_KHR_portability_subset"}]
        features = []
        for name, extension, members in _FEATURES:
            if present := dict.fromkeys(self.features.intersection(members), True):
                features.append(vk.struct(f"VkPhysicalDevice{name}", **present))
                extensions += [extension] if extension else []
        queues = [
            vk.struct(
                "VkDeviceQueueCreateInfo",
                queueFamilyIndex=family,
                queueCount=count,
                pQueuePriorities=[1.0] * count,
            )
            for family, count in Counter([self.family, *(each.family for each in others)]).items()
        ]
        first = dict.fromkeys(self.features.intersection(_FIRST_FEATURES), True)
        info = vk.struct(
            "VkDeviceCreateInfo",
            pEnabledFeatures=vk.struct("VkPhysicalDeviceFeatures", **first),
            queueCreateInfoCount=len(queues),
            pQueueCreateInfos=queues,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=extensions,
        )
        return vk.create("VkDevice", self.handle, vk.chain(info, *features))

    def float_controls(self) -> tuple[float_controls.Control, ...]:
        return float_controls.listed(self._query("Vulkan12Properties"))

    def builds_in_parallel(self) -> bool:
        """MoltenVK keeps a shader's specialized variants in a table that has no lock."""
        return bool(self.driver_id != lib.VK_DRIVER_ID_MOLTENVK)

    def tick_seconds(self) -> float:
        """MoltenVK measures this anew on each query, on Macs whose GPU is not Apple's."""
        properties = vk.output(
            "VkPhysicalDeviceProperties", "vkGetPhysicalDeviceProperties", self.handle
        )
        return float(properties.limits.timestampPeriod * 1e-9)

    def memory(self) -> CData:
        return vk.output(
            "VkPhysicalDeviceMemoryProperties", "vkGetPhysicalDeviceMemoryProperties", self.handle
        )

    def heap_left(self, heap: int) -> int | None:
        """The bytes that this process can still expect of a heap, if the driver says."""
        if "VK_EXT_memory_budget" not in self.extensions:
            return None
        found = self._query("MemoryBudgetPropertiesEXT", "MemoryProperties")
        return max(0, int(found.heapBudget[heap] - found.heapUsage[heap]))

    def _query(self, name: str, kind: str = "Properties") -> CData:
        found = vk.struct(f"VkPhysicalDevice{name}")
        head = vk.struct(f"VkPhysicalDevice{kind}2", pNext=found)
        vk.call(f"vkGetPhysicalDevice{kind}2", self.handle, head)
        return found

    def _features(self) -> set[str]:
        first = vk.output("VkPhysicalDeviceFeatures", "vkGetPhysicalDeviceFeatures", self.handle)
        present = {member for member in _FIRST_FEATURES if getattr(first, member)}
        for name, extension, members in _FEATURES:
            if extension is None or extension in self.extensions:
                found = self._query(name, "Features")
                present |= {member for member in members if getattr(found, member)}
        if "vulkanMemoryModelDeviceScope" not in present:
            present.discard("vulkanMemoryModel")  # Alone, it would forbid the shaders' atomics.
        return present

    def _has_promoted(self, extension: str) -> bool:
        """Whether the device has an extension that became part of Vulkan 1.3."""
        return extension in self.extensions or self.properties.apiVersion >= VULKAN_1_3

    def _max_buffer(self) -> int:
        if self._has_promoted("VK_KHR_maintenance4"):
            return int(self._query("Maintenance4Properties").maxBufferSize)
        return 1 << 64

    def _cores(self, vendor: str) -> int | None:
        for extension, name, member in _CORE_COUNTS:
            if extension in self.extensions:
                return int(getattr(self._query(name), member)) or None
        return chips.cores(self.name, vendor, self.properties.deviceID)

    def _emulates_matrices(self) -> bool:
        """AMD's own drivers list shapes before RDNA3 too, which brought this dot product."""
        own = (lib.VK_DRIVER_ID_AMD_PROPRIETARY, lib.VK_DRIVER_ID_AMD_OPEN_SOURCE)
        if self.driver_id not in own:
            return False
        if not self._has_promoted(_INTEGER_DOT):
            return True
        products = self._query("ShaderIntegerDotProductProperties")
        return not products.integerDotProduct4x8BitPackedMixedSignednessAccelerated

    def _byte_dots(self) -> str | None:
        if not self.features >= _FOR_BYTE_TILES:
            return None
        products = self._query("ShaderIntegerDotProductProperties")
        if products.integerDotProduct4x8BitPackedSignedAccelerated:
            return "signed"
        return "mixed" if products.integerDotProduct4x8BitPackedMixedSignednessAccelerated else None

    def _matrix_shapes(self) -> dict[str, tuple[tuple[int, int, int], ...]]:
        """The shapes for each type of operand."""
        if not {"cooperativeMatrix", "vulkanMemoryModel", *_FOR_HALF_TILES} <= self.features:
            return {}
        if self._emulates_matrices():
            return {}
        query = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        vk.load_extension(self._instance, query)
        shapes = vk.listing("VkCooperativeMatrixPropertiesKHR", query, self.handle)
        types = {"float16": (lib.VK_COMPONENT_TYPE_FLOAT16_KHR, lib.VK_COMPONENT_TYPE_FLOAT32_KHR)}
        if {"shaderInt8", *_FOR_BYTE_TILES} <= self.features:
            types["int8"] = lib.VK_COMPONENT_TYPE_SINT8_KHR, lib.VK_COMPONENT_TYPE_SINT32_KHR
        return {
            name: tuple(
                (shape.MSize, shape.NSize, shape.KSize)
                for shape in shapes
                if (shape.AType, shape.BType) == (operand, operand)
                and (shape.CType, shape.ResultType) == (total, total)
                and shape.scope == lib.VK_SCOPE_SUBGROUP_KHR
                and not shape.saturatingAccumulation
            )
            for name, (operand, total) in types.items()
        }
