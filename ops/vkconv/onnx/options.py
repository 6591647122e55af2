"""onnxruntime's session and run options. An option that means nothing here is accepted."""

import enum
import types
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vkconv.onnx.values import OrtValue

PROVIDER = "VulkanExecutionProvider"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def ignored(name: str) -> Callable[..., None]:
    """A function of onnxruntime's that has nothing to do here."""

    def accept(*args: object, **kwargs: object) -> None:
        """Accepted, and without effect."""

    accept.__name__ = accept.__qualname__ = name
    return accept


class SessionOptions(types.SimpleNamespace):
    """It has onnxruntime's defaults, and takes any attribute."""

    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    enable_profiling = use_deterministic_compute = False
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = intra_op_num_threads = log_verbosity_level = 0
    log_severity_level = -1
    logid = optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"

    def __init__(self, **attributes: object) -> None:
        self.config_entries: dict[str, str] = {}
        self.dimensions: dict[str, int] = {}
        self.initializers: dict[str, NDArray[np.generic]] = {}
        self.external_files: dict[str, bytes] = {}
        self.added_providers: dict[str, Mapping[str, str]] = {}
        super().__init__(**attributes)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry("SessionOptions", self.config_entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dimensions[name] = size

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        self.initializers[name] = ort_value.numpy()

    def add_external_initializers(
        self, names: Sequence[str], ort_values: Sequence[OrtValue]
    ) -> None:
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self.external_files[name] = bytes(buffer)[:length]

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self.added_providers[name] = options

    def has_providers(self) -> bool:
        return bool(self.added_providers)

    add_free_dimension_override_by_denotation = ignored("add_free_dimension_override_by_denotation")
    add_provider_for_devices = ignored("add_provider_for_devices")
    register_custom_ops_library = ignored("register_custom_ops_library")
    set_load_cancellation_flag = ignored("set_load_cancellation_flag")
    set_provider_selection_policy = ignored("set_provider_selection_policy")
    set_provider_selection_policy_delegate = ignored("set_provider_selection_policy_delegate")


class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that have these options."""

    terminate = only_execute_path_to_fetches = False
    log_severity_level, log_verbosity_level, logid = -1, 0, ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry("RunOptions", self._entries, key)


def own_options(providers: object, provider_options: object) -> dict[str, str]:
    """The options that a session's arguments give the Vulkan provider, and no other."""
    listed = providers if isinstance(providers, list | tuple) else ()
    beside = provider_options if isinstance(provider_options, list | tuple) else ()
    pairs = [
        *zip(listed, beside, strict=False),
        *(p for p in listed if isinstance(p, list | tuple)),
    ]
    return {k: v for name, given in pairs if name == PROVIDER for k, v in (given or {}).items()}


def get_available_providers() -> list[str]:
    """Programs ask for the CPU's by name, and check that it is listed. Both mean Vulkan."""
    return [PROVIDER, "CPUExecutionProvider"]


def _entry(owner: str, entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} does not have configuration with key: {key}")
    return entries[key]
