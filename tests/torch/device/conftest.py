import warnings

import pytest
import torch

import vkconv.torch


@pytest.fixture(autouse=True)
def _vk():
    """An op that runs on the CPU is an error, unless the test expects its warning."""
    vkconv.torch.enable()
    vkconv.torch.reporting._on_cpu.clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "vkconv lacks")
        yield
    torch.vk.flush()
