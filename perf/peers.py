"""Other libraries, on a conv2d or on a whole model. Each is used only if it is installed."""

import functools
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from perf import ggml, ort, to_ncnn
from perf.networks import Builder
from vkconv import DeviceInfo
from vkconv.measure import timing
from vkconv.measure.suites import Case

Array: TypeAlias = NDArray[Any]


class Runner(NamedTuple):
    """All arrays are NCHW and KCRS."""

    host_to_host: Callable[[], Array]
    on_device: timing.Timer | None = None
    on_host: timing.Timer | None = None
    """For a peer in another process, which times `host_to_host` there."""


Peer: TypeAlias = Callable[[Case, Array, Array, DeviceInfo], Runner]


def ncnn(model: onnx.ModelProto, x: Array, info: DeviceInfo) -> Runner:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    half = x.dtype == np.float16
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    net.opt.use_bf16_storage = False
    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    net.set_vulkan_device(names.index(info.name))
    with tempfile.TemporaryDirectory() as folder:
        param, weights = Path(folder, "net.param"), Path(folder, "net.bin")
        text, data, output = to_ncnn.convert(model)
        param.write_text(text)
        weights.write_bytes(data)
        net.load_param(str(param))
        net.load_model(str(weights))
    images = x.astype(np.float32)

    def one(image: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(image).clone())  # The clone aligns each plane.
            return np.array(extractor.extract(output)[1])

    # ncnn has no batch axis. A single image is not copied a second time.
    return Runner(
        lambda: one(images[0])[None] if len(images) == 1 else np.stack([*map(one, images)])
    )


def ort_webgpu(model: onnx.ModelProto, x: Array, info: DeviceInfo) -> Runner:
    session = ort.webgpu_session(model.SerializeToString())
    return Runner(lambda: session.run(None, {"x": x})[0])


def ort_cpu(model: onnx.ModelProto, x: Array, info: DeviceInfo) -> Runner:
    session = ort.cpu_session(model.SerializeToString())
    return Runner(lambda: session.run(None, {"x": x})[0])


def _ggml(case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
    worker = ggml.process(info)
    worker.call("load", case, x, w)
    return Runner(lambda: worker.call("convolve"), on_host=lambda: worker.call("time"))


def _as_model(peer: Callable[[onnx.ModelProto, Array, DeviceInfo], Runner]) -> Peer:
    def convolve(case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
        b, window = Builder(), {"strides": [case.stride] * 2, "pads": [case.padding] * 4}
        model = b.model({"x": x.shape}, b.Conv("x", w, group=case.groups, **window))
        for end in (*model.graph.input, *model.graph.output):
            end.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        return peer(model, x, info)

    return convolve


def _pytorch(where: str, case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
    import torch

    return _on_pytorch(where, functools.partial(torch.nn.functional.conv2d, **case.options), x, w)


def gradient(peer: str, of: str, case: Case, other: Array, dy: Array) -> Runner:
    """The gradient of the "input" or the "weight", given the other of the two."""
    if peer not in _PYTORCH:
        raise ValueError("it has no gradients")
    import torch

    def differentiate(dy: Any, other: Any) -> Any:
        if of == "input":
            return torch.nn.grad.conv2d_input(case.x, other, dy, **case.options)
        return torch.nn.grad.conv2d_weight(other, case.w, dy, **case.options)

    return _on_pytorch(_PYTORCH[peer], differentiate, dy, other)


def _on_pytorch(where: str, function: Callable[[Any, Any], Any], x: Array, kept: Array) -> Runner:
    """PyTorch as suits cuDNN: with its own tuning, no TF32, and channels last in float16."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    layout = torch.channels_last if x.dtype == np.float16 else torch.contiguous_format

    def place(array: Array) -> Any:
        return torch.from_numpy(array).to(where, memory_format=layout)

    second = place(kept)
    resident = functools.partial(function, place(x), second)
    timer = _CudaGraph(resident) if where == "cuda" else timing.on_host(resident)
    return Runner(lambda: function(place(x), second).cpu().numpy(), timer)


class _CudaGraph:
    """A timer that replays a call's kernels, which keeps Python out of the time."""

    _REPEATS = 10

    def __init__(self, call: Callable[[], object]) -> None:
        import torch

        self._call = call  # It owns the tensors, of which a graph keeps only the addresses.
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._graph = torch.cuda.CUDAGraph()
        call()  # cuDNN cannot tune during a capture.
        with torch.cuda.graph(self._graph):
            for _ in range(self._REPEATS):
                call()

    def __call__(self) -> float:
        start, end = self._events
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / self._REPEATS


_PYTORCH = {"cudnn": "cuda", "torch-cpu": "cpu"}
PEERS: dict[str, Peer] = {
    "ggml": _ggml,
    "ncnn": _as_model(ncnn),
    "ort-webgpu": _as_model(ort_webgpu),
    "ort-cpu": _as_model(ort_cpu),
    **{name: functools.partial(_pytorch, where) for name, where in _PYTORCH.items()},
}


def installed(info: DeviceInfo, on_device: bool) -> list[str]:
    """The usual peers that can run here. Only cuDNN can be timed on the device."""
    modules = {"ncnn": "ncnn", "ort-webgpu": "onnxruntime_ep_webgpu", "ort-cpu": "onnxruntime"}
    found = [name for name, module in modules.items() if importlib.util.find_spec(module)]
    cudnn = ["cudnn"] if info.vendor == "nvidia" and _has_cuda() else []
    if on_device:
        return cudnn
    return cudnn + (["ggml"] if _has_ggml(info) else []) + found


def _has_ggml(info: DeviceInfo) -> bool:
    try:
        print(f"ggml {ggml.process(info).version} is among the peers.", file=sys.stderr)
    except ggml.UnavailableError as error:
        print(f"ggml is left out: {error}", file=sys.stderr)
        return False
    return True


def _has_cuda() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return bool(torch.cuda.is_available())
