"""Small models and pictures for the tests of the command's files."""

from pathlib import Path

import numpy as np
import onnx
import pyvips

from perf.networks import Builder

_RANDOM = np.random.default_rng(0)
PIXELS = _RANDOM.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = _RANDOM.integers(0, 65536, (6, 9, 3), np.uint16)
BANDS = _RANDOM.integers(0, 65536, (6, 9, 7), np.uint16)


def doubled(array):
    return array.repeat(2, 0).repeat(2, 1)


def double(b):
    return b.Resize("x", "", [1.0, 1, 2, 2])


def save_model(body, channels=3, name="model.onnx"):
    """`body` takes a builder, and gives the output that it makes of "x"."""
    b = Builder()
    onnx.save(b.model({"x": [1, channels, "H", "W"]}, body(b)), name)


def decoded(path):
    """By libvips, which keeps 16 bits of colour."""
    return pyvips.Image.new_from_buffer(Path(path).read_bytes(), "").numpy()
