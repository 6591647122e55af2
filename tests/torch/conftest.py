import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_torch():
    """One thread, since PyTorch's idle ones spin on the cores that a CPU driver needs."""
    torch.set_num_threads(1)
    torch.compiler.reset()
    torch.manual_seed(0)
