"""onnxruntime's WebGPU provider. This imports nothing else, so that its start can be timed."""

import functools
import os
from typing import Any


@functools.cache
def _options() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime
    import onnxruntime_ep_webgpu as webgpu

    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == webgpu.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    return options


def session(path_or_bytes: str | bytes) -> Any:
    options = _options()
    import onnxruntime

    opened = onnxruntime.InferenceSession(path_or_bytes, options)
    if "webgpu" not in opened.get_providers()[0].lower():
        raise RuntimeError("onnxruntime fell back to its CPU provider")
    return opened
