"""Files that people mistake for a model or for weights, known by their first bytes."""

from typing import NamedTuple


class FileKind(NamedTuple):
    name: str
    for_a_model: str
    for_weights: str = ""
    """The advice if it is given as weights. It is empty if `load_weights` reads this kind."""


_FETCH = "Download it again, or run git lfs pull"
_DOWNLOAD = "Download the file itself"
_USE_ONNX = "Use its .onnx file"
_CONVERT = "Convert it with tf2onnx"
_PYTORCH = FileKind(
    "a PyTorch checkpoint or another archive",
    "Export the network with torch.onnx.export",
    "Save its tensors with safetensors.torch.save_file",
)
_ONLY_WEIGHTS = "It has weights and no graph: read it with vkconv.load_weights"
_STARTS = {
    (5, b'\0\0\0{"'): FileKind("a safetensors file", _ONLY_WEIGHTS),
    (0, b"PK\x03\x04"): _PYTORCH,
    (0, b"\x80\x02\x8a"): _PYTORCH,
    (0, b"version https://git-lfs"): FileKind("a Git LFS pointer to the real file", _FETCH, _FETCH),
    (0, b"<!DOCTYPE"): FileKind("a web page", _DOWNLOAD, _DOWNLOAD),
    (0, b"GGUF"): FileKind("a GGUF file", _ONLY_WEIGHTS),
    (4, b"ORTM"): FileKind("a model in onnxruntime's own format", _USE_ONNX, _USE_ONNX),
    (4, b"TFL3"): FileKind("a TensorFlow Lite model", _CONVERT, _CONVERT),
}
HEAD = 32
"""The number of bytes that `of` needs."""


def of(data: bytes) -> FileKind | None:
    found = (kind for (at, start), kind in _STARTS.items() if data.startswith(start, at))
    return next(found, None)
