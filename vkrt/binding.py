"""The one door to Vulkan: a struct builder and a checked call.

Only the `vulkan` package's C declarations are used. Its wrappers are some 50 times slower,
let nested pointers dangle, and have hundreds of constants that are missing or wrong.
"""

import functools
import itertools
import re
import weakref
from typing import Any, TypeAlias

import _cffi_backend

from vkrt import loader
from vkrt.errors import DeviceLostError, Error, NoDeviceError, OutOfMemoryError

CData: TypeAlias = Any

ffi = loader.declarations()
# None if there is no loader. Importing must still work; `require_loader` tells the user.
lib = loader.first_that_opens(ffi, loader.candidates())

_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z])")
# Not a WeakKeyDictionary, whose finalizer is Python code and so can swallow an interrupt.
_children: dict[weakref.ref[CData], list[Any]] = {}
_extensions: dict[str, CData] = {}

# Structs that are newer than the package's headers: their `sType`, and the flags after `pNext`.
_NEWER = {
    "VkPhysicalDeviceShaderMixedFloatDotProductFeaturesVALVE": (
        1000673000,
        """shaderMixedFloatDotProductFloat16AccFloat32 shaderMixedFloatDotProductFloat16AccFloat16
        shaderMixedFloatDotProductBFloat16Acc shaderMixedFloatDotProductFloat8AccFloat32""",
    )
}


def require_loader() -> None:
    if lib is None:
        raise NoDeviceError(
            "the Vulkan loader is not installed. Install libvulkan1 (Debian, Ubuntu), "
            "vulkan-loader (Fedora), vulkan-loader and molten-vk (Homebrew), "
            "or your GPU's driver (Windows)"
        )


def call(name: str, *args: Any) -> Any:
    """Call a Vulkan function, and turn a failure into an exception."""
    result = (_extensions.get(name) or getattr(lib, name))(*args)
    if result and result < 0:
        raise failure(name, result)
    return result


def failure(name: str, result: int) -> Error:
    code = ffi.string(ffi.cast("VkResult", result))
    if result == lib.VK_ERROR_DEVICE_LOST:
        return loss(f"{name} returned {code}")
    if "MEMORY" in code or result == lib.VK_ERROR_TOO_MANY_OBJECTS:
        return OutOfMemoryError(f"the driver is out of memory ({name} returned {code})")
    return Error(f"{name} failed with {code}")


def loss(sign: str) -> DeviceLostError:
    return DeviceLostError(
        f"the device was lost ({sign}), and its tensors with it. The driver crashed or its "
        "watchdog fired; restart the program"
    )


def load_extension(instance: CData, name: str) -> None:
    """Make a function that the loader does not export known to `call`.

    Its address belongs to this instance, so load it just before it is used.
    """
    _extensions[name] = ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(instance, name.encode()))


def struct(name: str, /, **fields: Any) -> CData:
    """A pointer to a new struct, with its `sType` set. It keeps alive all that it points to.

    A string becomes a C string and a list becomes an array.
    """
    pointer = ffi.new(_pointer_type(name))
    members = _members(name)
    if "sType" in members:
        pointer.sType = _structure_type(name)
    held = _children[weakref.ref(pointer, _children.pop)] = []
    for field, value in fields.items():
        setattr(pointer, field, _convert(members[field], value, held))
    return pointer


def chain(*structs: CData) -> CData:
    """Link structs through `pNext`, and return the first."""
    for head, tail in itertools.pairwise(structs):
        head.pNext = tail
        _children[weakref.ref(head)].append(tail)
    return structs[0]


def output(ctype: str, name: str, *args: Any) -> Any:
    """Call a function whose last argument receives one value, and return that value."""
    pointer = ffi.new(f"{ctype} *")
    call(name, *args, pointer)
    return pointer[0]


def create(ctype: str, parent: CData, info: CData) -> CData:
    """`vkCreateX(parent, info, NULL, &x)` for the handle type `VkX`."""
    return output(ctype, f"vkCreate{ctype[2:]}", parent, info, ffi.NULL)


class Owned:
    """A place for one object of a device.

    The driver writes the handle straight into it. So an interrupt that arrives during a long
    call, and is raised as that call returns, does not lose the object.
    """

    def __init__(self, ctype: str, device: CData, destroyer: str | None = None) -> None:
        self._device = device
        self._creator, self._destroyer = (
            f"vkCreate{ctype[2:]}",
            destroyer or f"vkDestroy{ctype[2:]}",
        )
        self._place = ffi.new(f"{ctype} *")

    def __bool__(self) -> bool:
        return bool(self._place[0])

    @property
    def handle(self) -> CData:
        return self._place[0]

    def create(self, *args: Any, creator: str | None = None) -> CData:
        """`creator(device, *args, NULL, &handle)`, which by default is `vkCreateX`."""
        try:
            call(creator or self._creator, self._device, *args, ffi.NULL, self._place)
        except Error:
            self._place[0] = ffi.NULL  # A failure leaves it undefined.
            raise
        return self._place[0]

    def destroy(self) -> None:
        handle, self._place[0] = self._place[0], ffi.NULL
        if handle:
            call(self._destroyer, self._device, handle, ffi.NULL)


def listing(ctype: str, name: str, *args: Any) -> CData:
    """Vulkan's two-call enumeration. The items live as long as the returned array."""
    count = ffi.new("uint32_t *")
    call(name, *args, count, ffi.NULL)
    items = ffi.new(f"{ctype}[]", count[0])
    if ffi.typeof(ctype).kind == "struct" and "sType" in _members(ctype):
        for item in items:
            item.sType = _structure_type(ctype)
    call(name, *args, count, items)
    return items


def text(chars: CData) -> str:
    return str(ffi.string(chars).decode(errors="replace"))


def _convert(ctype: CData, value: Any, held: list[Any]) -> Any:
    if isinstance(value, str):
        value = ffi.new("char[]", value.encode())
    elif isinstance(value, list):
        items = [_convert(ctype.item, item, held) for item in value]
        value = ffi.new(ffi.getctype(ctype.item, "[]"), items)
    held.append(value)
    return value[0] if ctype.kind == "struct" else value


@functools.cache
def _pointer_type(name: str) -> CData:
    if name not in _NEWER:
        return ffi.typeof(f"{name} *")
    # `cdef` would import a C parser, which takes longer than opening a device.
    word, own = ffi.typeof("uint32_t"), _cffi_backend.new_struct_type(name)
    flags = [(flag, word) for flag in _NEWER[name][1].split()]
    members = [("sType", word), ("pNext", ffi.typeof("void *")), *flags]
    _cffi_backend.complete_struct_or_union(own, members)
    return _cffi_backend.new_pointer_type(own)


@functools.cache
def _members(name: str) -> dict[str, CData]:
    return {field: member.type for field, member in _pointer_type(name).item.fields}


@functools.cache
def _structure_type(name: str) -> int:
    if name in _NEWER:
        return _NEWER[name][0]
    return int(getattr(lib, "VK_STRUCTURE_TYPE_" + _WORD_BREAK.sub("_", name[2:]).upper()))
