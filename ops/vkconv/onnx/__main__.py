"""Run a program that was written for onnxruntime, unchanged, on vkconv."""

from vkconv.core.launching import launch
from vkconv.onnx import patch_onnxruntime

if __name__ == "__main__":
    launch("vkconv.onnx", __doc__, patch_onnxruntime)
