"""Pipelines with constants bound by name, and their cache on disk."""

import contextlib
import hashlib
import logging
import struct
import threading
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from vkrt import binding as vk
from vkrt import float_controls, pruning, spirv
from vkrt.binding import CData, ffi, lib
from vkrt.dispatch import Binding, Dispatch, Places, Transfer, moved
from vkrt.errors import DeviceLostError, Error, PipelineError
from vkrt.files import replacing
from vkrt.info import DeviceInfo
from vkrt.memory import Buffer

log = logging.getLogger("vkconv.pipelines")

PUSH_BYTES = 128  # All that Vulkan guarantees.
_CACHE_MAGIC = b"vkconv pipeline cache 1\n"
_HAS_PARAMETERS = {"OPTIONAL_PARAMETER_BUFFER": True}
_write_address = struct.Struct("Q").pack_into


class PreparedDispatch(NamedTuple):
    """A dispatch made ready for one device. All that it still lacks is buffers."""

    dispatch: Dispatch
    pipeline: CData
    arguments: bytes
    """The push constants, and after them what the parameter buffer holds."""
    bindings: tuple[Binding, ...]
    work: float

    def moved(self, places: Places) -> "PreparedDispatch":
        """The same step, with each operand at an offset in another."""
        bindings = moved(self.bindings, places)
        return PreparedDispatch(self.dispatch, self.pipeline, self.arguments, bindings, self.work)

    def bound(self, buffers: Mapping[str, Buffer]) -> bytearray:
        """The arguments, with the addresses in these buffers."""
        arguments = bytearray(self.arguments)
        for operand, start, _, _, position in self.bindings:
            _write_address(arguments, position, buffers[operand].address + start)
        return arguments

    def with_parameters(self, operand: str) -> "PreparedDispatch":
        """The same step, with the arguments past the push constants read from this operand."""
        position, _ = spirv.load(self.dispatch.shader).arguments["words"]
        parameters = operand, 0, len(self.arguments) - PUSH_BYTES, False, position
        return self._replace(bindings=(*self.bindings, parameters))


Runnable: TypeAlias = PreparedDispatch | Transfer

Field: TypeAlias = tuple[str, int, Sequence[object]]
"""Some of a dispatch's arguments: their format for `struct`, their offset and their values."""


class Pipelines:
    def __init__(
        self,
        device: CData,
        info: DeviceInfo,
        cache_file: Path | None,
        controls: tuple[float_controls.Control, ...] = (),
        parallel: bool = True,
    ) -> None:
        self._device = device
        self._controls = controls
        self._turn = contextlib.nullcontext() if parallel else threading.Lock()
        self._one_subgroup_size = info.subgroup_range[0] == info.subgroup_range[1]
        self._facts = {"OPTIONAL_ON_CPU": info.kind == "cpu"}
        """Constants that any shader may have, and that no dispatch gives."""
        self._cache_file = cache_file
        self._built: dict[Hashable, vk.Owned] = {}
        self._ready: dict[Hashable, CData] = {}
        self._building: dict[Hashable, threading.Lock] = {}
        self._is_stopped = False
        push = vk.struct(
            "VkPushConstantRange", stageFlags=lib.VK_SHADER_STAGE_COMPUTE_BIT, size=PUSH_BYTES
        )
        layout = vk.struct(
            "VkPipelineLayoutCreateInfo", pushConstantRangeCount=1, pPushConstantRanges=push
        )
        self.layout = vk.create("VkPipelineLayout", device, layout)
        self._saved = _read_cache(cache_file) if cache_file else b""
        cache = vk.struct(
            "VkPipelineCacheCreateInfo",
            initialDataSize=len(self._saved),
            pInitialData=ffi.from_buffer(self._saved),
        )
        self._cache = vk.create("VkPipelineCache", device, cache)

    def __len__(self) -> int:
        return len(self._ready)

    def prepare(self, dispatch: Dispatch, flags: int = 0) -> PreparedDispatch:
        fields, positions = fields_of(dispatch)
        if len(arguments := packed(fields)) > PUSH_BYTES:
            dispatch = dispatch._replace(constants={**dispatch.constants, **_HAS_PARAMETERS})
        constants = frozenset(dispatch.constants.items())
        key = (dispatch.shader, constants, dispatch.invocations, dispatch.subgroup_size, flags)
        if (handle := self._ready.get(key)) is None:
            with self._building.setdefault(key, threading.Lock()):
                if self._is_stopped:
                    raise Error("the device builds no more pipelines")
                pipeline = self._built.setdefault(key, vk.Owned("VkPipeline", self._device))
                if not pipeline:
                    with self._turn:
                        self._build(pipeline, dispatch, flags)
                handle = self._ready[key] = pipeline.handle
        bindings = tuple(
            [
                (operand, start, start + size, written, positions[name])
                for spans, written in ((dispatch.reads, False), (dispatch.writes, True))
                for name, (operand, start, size, _) in spans.items()
            ]
        )
        return PreparedDispatch(dispatch, handle, arguments, bindings, dispatch.work)

    def stop(self) -> None:
        """Wait for the builds in other threads, allow no more, and save the cache."""
        if self._is_stopped:
            return
        self._is_stopped = True
        for building in [*self._building.values()]:
            with building:
                pass
        if self._cache_file and self._built:
            try:
                self._save(self._cache_file)
            except (OSError, Error) as error:
                log.debug("the pipeline cache was not saved: %s", error)

    def close(self) -> None:
        self.stop()
        for pipeline in self._built.values():
            pipeline.destroy()
        vk.call("vkDestroyPipelineCache", self._device, self._cache, ffi.NULL)
        vk.call("vkDestroyPipelineLayout", self._device, self.layout, ffi.NULL)

    def _build(self, pipeline: vk.Owned, dispatch: Dispatch, flags: int) -> None:
        module = spirv.load(dispatch.shader)
        facts = {name: value for name, value in self._facts.items() if name in module.constants}
        constants = {**facts, **dispatch.constants}
        words = _constant_words(module, constants, dispatch.invocations)
        specialization = _specialization(words)
        log.debug("building %s with %s", dispatch.shader.stem, dispatch.constants)
        code = float_controls.added(pruning.pruned(module.code, words), self._controls)
        source = vk.struct(
            "VkShaderModuleCreateInfo",
            codeSize=len(code),
            pCode=ffi.from_buffer("uint32_t[]", code),
        )
        stage = vk.struct(
            "VkPipelineShaderStageCreateInfo",
            stage=lib.VK_SHADER_STAGE_COMPUTE_BIT,
            pName="main",
            pSpecializationInfo=specialization,
        )
        if dispatch.subgroup_size:
            stage.flags = lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        if dispatch.subgroup_size and not self._one_subgroup_size:
            size = vk.struct(
                "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo",
                requiredSubgroupSize=dispatch.subgroup_size,
            )
            vk.chain(stage, size)
        shader = vk.Owned("VkShaderModule", self._device)
        try:
            stage.module = shader.create(source)
            info = vk.struct(
                "VkComputePipelineCreateInfo", flags=flags, stage=stage, layout=self.layout
            )
            pipeline.create(self._cache, 1, info, creator="vkCreateComputePipelines")
        except DeviceLostError:
            raise
        except Error as error:
            raise PipelineError(
                f"the driver cannot build {dispatch.shader.stem}: {error}"
            ) from None
        finally:
            shader.destroy()

    def _save(self, path: Path) -> None:
        size = ffi.new("size_t *")
        vk.call("vkGetPipelineCacheData", self._device, self._cache, size, ffi.NULL)
        memory = ffi.new("char[]", size[0])
        vk.call("vkGetPipelineCacheData", self._device, self._cache, size, memory)
        data = bytes(ffi.buffer(memory, size[0]))
        if data != self._saved:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(_header(data) + data)


def fields_of(dispatch: Dispatch) -> tuple[list[Field], dict[str, int]]:
    """The arguments with no addresses in them yet, and where each name's address goes."""
    layout = spirv.load(dispatch.shader).arguments
    fields: list[Field] = []
    positions = {name: at for name, (at, _) in layout.items()}
    for name, value in dispatch.arguments.items():
        offset, code = layout[name]
        if name != "words":
            fields.append((code, offset, value if isinstance(value, Sequence) else (value,)))
            continue
        assert isinstance(value, Sequence)
        assert offset + 4 * len(code) == PUSH_BYTES, "the words end the push constants"
        count = len(value) + sum([isinstance(word, str) for word in value])
        words = [0, 0] if count > len(code) else []  # For the parameter buffer's address.
        for word in value:
            if isinstance(word, str):
                positions[word] = offset + 4 * len(words)
                words += 0, 0
            else:
                words.append(word)
        fields.append((f"{len(words)}I", offset, words))
    return fields, positions


def packed(fields: Sequence[Field], others: bytes = bytes(PUSH_BYTES)) -> bytes:
    """These fields, written over the other arguments."""
    arguments = bytearray(others)
    for code, offset, values in fields:
        data = struct.pack(code, *values)
        arguments[offset : offset + len(data)] = data
    return bytes(arguments)


def _constant_words(
    module: spirv.Module, values: Mapping[str, float], invocations: int
) -> dict[int, int]:
    """The bits of each specialization constant that is given, by its number."""
    optional = {name for name in module.constants if name.startswith("OPTIONAL_")}
    if mismatch := (values.keys() ^ module.constants.keys()) - optional:
        raise KeyError(f"constants that only one of shader and host has: {sorted(mismatch)}")
    words = {
        number: int.from_bytes(struct.pack(code, values[name]), "little")
        for name, (number, code) in module.constants.items()
        if name in values
    }
    return words | {0: invocations}


def _specialization(words: Mapping[int, int]) -> CData:
    data = struct.pack(f"{len(words)}I", *words.values())
    entries = [
        vk.struct("VkSpecializationMapEntry", constantID=number, offset=4 * index, size=4)
        for index, number in enumerate(words)
    ]
    return vk.struct(
        "VkSpecializationInfo",
        mapEntryCount=len(entries),
        pMapEntries=entries,
        dataSize=len(data),
        pData=ffi.from_buffer(data),
    )


def _header(data: bytes) -> bytes:
    return _CACHE_MAGIC + hashlib.sha256(data).digest()


def _read_cache(path: Path) -> bytes:
    """The saved cache, or nothing if it is damaged: drivers trust this data, and crash on it."""
    try:
        stored = path.read_bytes()
    except OSError:
        return b""
    data = stored[len(_header(b"")) :]
    return data if stored.startswith(_header(data)) else b""
