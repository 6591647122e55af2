"""Seeded operands, and comparison with the float64 reference."""

import os
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import hypothesis
import numpy as np

import vkconv
from vkconv import reference
from vkconv.kernels.conv.select import MIXING
from vkconv.reference import bounds


def normal(*shape, seed=None, dtype=np.float32):
    generator = np.random.default_rng(shape if seed is None else seed)
    return generator.standard_normal(shape, np.float32).astype(dtype, copy=False)


def assert_close(result, expected, tolerance=None):
    tolerance = tolerance or reference.TOLERANCE[result.dtype.itemsize]
    assert result.shape == np.shape(expected)
    assert reference.error(result, expected) <= tolerance


def assert_conv(x, w, *more, algorithm="auto", **options):
    op = getattr(vkconv, f"conv{np.ndim(w) - 2}d")
    result = op(x, w, *more, algorithm=algorithm, **options)
    expected = bounds.conv(x, w, *more, dtype=result.dtype, **options)
    values = result.numpy()
    assert_close(values, expected.values)
    assert algorithm in MIXING or expected.excess(values) <= 1
    return result


def assert_check(check, algorithm="auto"):
    assert check.error(algorithm) <= check.tolerance


def seeded(examples):
    """Each driver draws its own fixed cases. TEST_EFFORT multiplies their number."""
    driver = Path(os.environ.get("VK_ICD_FILENAMES", "")).name
    seed = zlib.crc32(f"{driver}{os.environ.get('LP_NATIVE_VECTOR_WIDTH')}".encode())
    count = examples * int(os.environ.get("TEST_EFFORT", "1"))
    # Shrinking would compile a pipeline for each of its hundreds of tries.
    settings = hypothesis.settings(max_examples=count, phases=[hypothesis.Phase.generate])
    return lambda test: hypothesis.seed(seed)(settings(test))


def run_python(code, **environment):
    command = [sys.executable, "-c", "import numpy as np, vkconv\n" + textwrap.dedent(code)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
