"""Other libraries' conv2d. Each is used only if it is installed."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vkconv import DeviceInfo, timing
from vkconv.suites import Case

Array: TypeAlias = NDArray[Any]


class Runner(NamedTuple):
    """All arrays are NCHW and KCRS."""

    host_to_host: Callable[[], Array]
    on_device: timing.Timer | None = None


def ncnn(case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    half = x.dtype == np.float16
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    net.opt.use_bf16_storage = False
    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    net.set_vulkan_device(names.index(info.name))
    kind = "ConvolutionDepthWise" if case.groups > 1 else "Convolution"
    k, _, r, s = case.w
    layer = f"0={k} 1={s} 11={r} 3={case.stride} 4={case.padding} 5=0 6={w.size} 7={case.groups}"
    with tempfile.TemporaryDirectory() as folder:
        param, model = Path(folder, "net.param"), Path(folder, "net.bin")
        param.write_text(f"7767517\n2 2\nInput x 0 1 x\n{kind} conv 1 1 x y {layer}\n")
        model.write_bytes(bytes(4) + w.astype(np.float32).tobytes())  # The tag of raw float32.
        net.load_param(str(param))
        net.load_model(str(model))
    images = x.astype(np.float32)

    def one(image: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(image).clone())  # The clone aligns each plane.
            return np.array(extractor.extract("y")[1])

    # ncnn has no batch axis. A single image is not copied a second time.
    return Runner(
        lambda: one(images[0])[None] if len(images) == 1 else np.stack([*map(one, images)])
    )


@functools.cache
def _webgpu_options() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime
    import onnxruntime_ep_webgpu as webgpu

    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == webgpu.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options


def ort_webgpu(case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
    options = _webgpu_options()
    import onnxruntime
    from onnx import helper, numpy_helper

    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    node = helper.make_node(
        "Conv",
        ["x", "w"],
        ["y"],
        strides=[case.stride] * 2,
        pads=[case.padding] * 4,
        group=case.groups,
    )
    ends = [
        helper.make_tensor_value_info(name, kind, shape)
        for name, shape in (("x", x.shape), ("y", None))
    ]
    graph = helper.make_graph([node], "conv", ends[:1], ends[1:], [numpy_helper.from_array(w, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Runner(lambda: session.run(None, {"x": x})[0])


def cudnn(case: Case, x: Array, w: Array, info: DeviceInfo) -> Runner:
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    layout = torch.channels_last if x.dtype == np.float16 else torch.contiguous_format
    on_gpu, filters = (torch.from_numpy(a).to("cuda", memory_format=layout) for a in (x, w))
    convolve = functools.partial(torch.nn.functional.conv2d, weight=filters, **case.options)
    convolve(on_gpu)
    repeats, graph = 10, torch.cuda.CUDAGraph()  # A graph keeps Python out of the time.
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            convolve(on_gpu)

    def timer() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / repeats

    return Runner(
        lambda: convolve(torch.from_numpy(x).to("cuda", memory_format=layout)).cpu().numpy(), timer
    )


PEERS = {"ncnn": ncnn, "ort-webgpu": ort_webgpu, "cudnn": cudnn}


def installed(info: DeviceInfo, on_device: bool) -> list[str]:
    """The peers that can run here. Only cuDNN can be timed on the device."""
    modules = {"cudnn": "torch"} if info.vendor == "nvidia" else {}
    if not on_device:
        modules |= {"ncnn": "ncnn", "ort-webgpu": "onnxruntime_ep_webgpu"}
    return [name for name, module in modules.items() if importlib.util.find_spec(module)]
