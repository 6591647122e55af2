"""The Vulkan instance: device discovery and the validation layer."""

import logging
import os
import sys
from collections.abc import Sequence

from vkrt import binding as vk
from vkrt import hardware
from vkrt.binding import CData, ffi, lib
from vkrt.errors import Error, NoDeviceError, UnsupportedError
from vkrt.physical import VULKAN_1_3, PhysicalDevice

log = logging.getLogger("vkconv.validation")

_VALIDATION = "VK_LAYER_KHRONOS_validation"
_ON_DEMAND = "2"
_PORTABILITY = "VK_KHR_portability_enumeration"
_REMEDY = (
    "Install your GPU's Vulkan driver, or a CPU driver: mesa-vulkan-drivers on Debian, Ubuntu "
    "and Fedora. If VK_ICD_FILENAMES or VK_DRIVER_FILES is set, check that it names a driver"
)
_DRIVER_FILTERS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT")


class Instance:
    """Finds the usable devices. With `validate`, the validation layer's findings are logged."""

    def __init__(self, validate: bool = False) -> None:
        vk.require_loader()
        if sys.platform == "darwin":
            # MoltenVK 1.3 keeps fast math even for a shader that asks for NaNs, unless told not to.
            os.environ.setdefault("MVK_CONFIG_FAST_MATH_ENABLED", _ON_DEMAND)
        self._layer_version = _layer_version() if validate else None
        info = _create_info(validate)
        try:
            self.handle = vk.output("VkInstance", "vkCreateInstance", info, ffi.NULL)
        except Error as error:
            if "LAYER_NOT_PRESENT" in str(error):
                raise UnsupportedError(
                    "the validation layer cannot be loaded. VK_LOADER_DEBUG=error shows why"
                ) from None
            raise _no_device(f"no Vulkan driver could be loaded ({error})") from None
        self._messenger = self._listen() if validate else None
        try:
            self._listed = self._list()
            self.physical = self._usable()
        except NoDeviceError:
            self.close()
            raise
        self.devices = [device.describe(index) for index, device in enumerate(self.physical)]

    def close(self) -> None:
        if self._messenger is not None:
            vk.load_extension(self.handle, "vkDestroyDebugUtilsMessengerEXT")
            vk.call("vkDestroyDebugUtilsMessengerEXT", self.handle, self._messenger, ffi.NULL)
        vk.call("vkDestroyInstance", self.handle, ffi.NULL)

    def missed_gpu(self) -> str | None:
        """If the machine has a GPU that is not among the devices: why not, and the remedy."""
        for device in self._listed:
            if device.kind != "cpu" and device.lacks():
                return f"{device.name} lacks {device.lacks()}. A newer driver may bring that"
        if gpu := hardware.gpu_with_remedy():
            filters = [name for name in _DRIVER_FILTERS if os.environ.get(name)]
            advice = [f"Unset {name}, which hides all drivers but its own" for name in filters]
            return ". ".join([f"this machine has {gpu}", *advice])
        return None

    def _list(self) -> list[PhysicalDevice]:
        try:
            handles = vk.listing("VkPhysicalDevice", "vkEnumeratePhysicalDevices", self.handle)
        except Error:  # How the loader says that none of its drivers found hardware.
            handles = []
        return [PhysicalDevice(self.handle, handle, self._layer_version) for handle in handles]

    def _usable(self) -> list[PhysicalDevice]:
        if usable := [device for device in self._listed if not device.lacks()]:
            return _merged(usable)
        reasons = "".join(f"; {device.name} lacks {device.lacks()}" for device in self._listed)
        raise _no_device(f"no usable Vulkan device was found{reasons}")

    def _listen(self) -> CData:
        def report(severity: int, kind: int, data: CData, user: CData) -> int:
            log.error("%s", vk.text(data.pMessage))
            return 0

        self._callback = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", report)
        vk.load_extension(self.handle, "vkCreateDebugUtilsMessengerEXT")
        info = vk.struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=lib.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | lib.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=lib.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        return vk.create("VkDebugUtilsMessengerEXT", self.handle, info)


def _no_device(reason: str) -> NoDeviceError:
    gpu = hardware.gpu_with_remedy()
    return NoDeviceError(f"{reason}. {_REMEDY}" + (f". This machine has {gpu}" if gpu else ""))


def _merged(devices: Sequence[PhysicalDevice]) -> list[PhysicalDevice]:
    """Each GPU once, with its best driver. Vulkan lists it for each driver that can run it."""
    lesser = (  # From the least bad to the worst.
        lib.VK_DRIVER_ID_AMD_OPEN_SOURCE,
        lib.VK_DRIVER_ID_AMD_PROPRIETARY,
        lib.VK_DRIVER_ID_MESA_DOZEN,
    )

    def rank(device: PhysicalDevice) -> int:
        return lesser.index(device.driver_id) if device.driver_id in lesser else -1

    gpus: list[list[PhysicalDevice]] = []
    for device in devices:
        own = device.identities()
        same = next((gpu for gpu in gpus if any(own & each.identities() for each in gpu)), None)
        if same is None:
            gpus.append([device])
        else:
            same.append(device)
    return [min(gpu, key=rank) for gpu in gpus]


def _layer_version() -> int:
    for layer in vk.listing("VkLayerProperties", "vkEnumerateInstanceLayerProperties"):
        if vk.text(layer.layerName) == _VALIDATION:
            return int(layer.specVersion)
    raise UnsupportedError(
        "validation was asked for, but the Khronos validation layer is not installed. "
        "Install vulkan-validationlayers, or unset VKCONV_VALIDATE"
    )


def _create_info(validate: bool) -> CData:
    offered = vk.listing(
        "VkExtensionProperties", "vkEnumerateInstanceExtensionProperties", ffi.NULL
    )
    portable = any(vk.text(extension.extensionName) == _PORTABILITY for extension in offered)
    extensions = [_PORTABILITY] if portable else []
    if validate:
        extensions.append("VK_EXT_debug_utils")
    return vk.struct(
        "VkInstanceCreateInfo",
        flags=lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
        pApplicationInfo=vk.struct(
            "VkApplicationInfo", pEngineName="vkconv", apiVersion=VULKAN_1_3
        ),
        enabledLayerCount=int(validate),
        ppEnabledLayerNames=[_VALIDATION],
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=extensions,
    )
