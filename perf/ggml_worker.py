"""ggml's direct conv2d on Vulkan, through ctypes. perf/ggml.py starts this under tools/ggml.sh.

Each request names a method of `Worker`, and the answer is what that returns or raises.
"""

import contextlib
import ctypes
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv.measure import timing
from vkconv.measure.suites import Case

_TYPES = {"float32": 0, "float16": 1}
_CONTEXT_BYTES = 1 << 20  # For the descriptions of three tensors and a graph.


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_CONVOLUTION = (c_void_p, *[c_void_p] * 3, *[c_int] * 6)
_COPY = (None, c_void_p, c_void_p, c_size_t, c_size_t)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "init": (c_void_p, _InitParams),
    "free": (None, c_void_p),
    "new_tensor_4d": (c_void_p, c_void_p, c_int, *[c_int64] * 4),
    "conv_2d_direct": _CONVOLUTION,
    "conv_2d_dw_direct": _CONVOLUTION,
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "backend_vk_init": (c_void_p, c_size_t),
    "backend_vk_get_device_description": (None, c_int, c_char_p, c_size_t),
    "backend_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": _COPY,
    "backend_tensor_get": _COPY,
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
}
"""Each function's result and arguments, by its name after "ggml_"."""


def _functions() -> Any:
    """The backend links to the base library, so one handle finds the functions of both."""
    library: Any = ctypes.CDLL("libggml-vulkan.so")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
        setattr(library, name, function)
    return library


class Worker:
    """A ggml backend that holds one convolution at a time."""

    def __init__(self) -> None:
        self._ggml = _functions()
        self._backend = self._ggml.backend_vk_init(0)
        self._held = contextlib.ExitStack()

    def describe(self) -> tuple[str, str]:
        """ggml's version, and the name of its device."""
        name = ctypes.create_string_buffer(256)
        self._ggml.backend_vk_get_device_description(0, name, len(name))
        return self._ggml.version().decode(), name.value.decode()

    def load(self, case: Case, x: NDArray[Any], w: NDArray[Any]) -> None:
        """The weights stay on the device. ggml's images are float32, whatever the weights are."""
        ggml, images = self._ggml, np.ascontiguousarray(x, np.float32)
        if case.groups > 1 and not case.groups == x.shape[1] == len(w):
            raise ValueError("ggml has no grouped convolution")
        self._held.close()
        context = ggml.init(_InitParams(_CONTEXT_BYTES, None, True))
        self._held.callback(ggml.free, context)
        source, weights = (
            ggml.new_tensor_4d(context, _TYPES[each.dtype.name], *each.shape[::-1])
            for each in (images, w)
        )
        convolve = ggml.conv_2d_direct if case.groups == 1 else ggml.conv_2d_dw_direct
        result = convolve(context, weights, source, *[case.stride] * 2, *[case.padding] * 2, 1, 1)
        if not ggml.backend_supports_op(self._backend, result):
            raise ValueError("ggml's Vulkan backend does not take this convolution")
        if not (buffer := ggml.backend_alloc_ctx_tensors(context, self._backend)):
            raise MemoryError("ggml has no memory for this convolution")
        self._held.callback(ggml.backend_buffer_free, buffer)
        ggml.build_forward_expand(graph := ggml.new_graph(context), result)
        w = np.ascontiguousarray(w)
        ggml.backend_tensor_set(weights, w.ctypes.data, 0, w.nbytes)
        image = (np.add(x.shape[2:], 2 * case.padding) - w.shape[2:]) // case.stride + 1
        shape = (len(x), len(w), *image)

        def host_to_host() -> NDArray[np.float32]:
            ggml.backend_tensor_set(source, images.ctypes.data, 0, images.nbytes)
            if status := ggml.backend_graph_compute(self._backend, graph):
                raise RuntimeError(f"ggml failed with status {status}")
            y = np.empty(shape, np.float32)
            ggml.backend_tensor_get(result, y.ctypes.data, 0, y.nbytes)
            return y

        self.convolve, self.time = host_to_host, timing.on_host(host_to_host)


def serve(connection: Connection) -> None:
    worker = Worker()
    with contextlib.suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            try:
                answer = getattr(worker, method)(*arguments)
            except (ValueError, MemoryError, RuntimeError) as error:
                answer = error
            connection.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
