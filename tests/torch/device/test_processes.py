"""What needs a process of its own: importing, enabling, exiting, and training in two."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

PLAIN_AND_THEN_ENABLED = """
import sys
import vkconv

vkconv.conv2d, vkconv.devices()
assert "torch" not in sys.modules
import torch

base, part = torch.load(sys.argv[1], map_location="cpu")
base += 1
assert part.tolist() == [3, 4]

def everything():
    owners = torch, torch.Tensor, torch.UntypedStorage, torch.accelerator, torch.distributed
    names = {(at, k): id(v) for at, each in enumerate(owners) for k, v in vars(each).items()}
    kernels = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    return names, sorted(kernels), torch._C._get_privateuse1_backend_name()

before = everything()
import vkconv.torch

assert str(vkconv.torch.report()) == "vkconv: no device was used"
assert everything() == before
vkconv.torch.enable()
assert "torch._dynamo" not in sys.modules

# It exits with autograd's thread alive, and with work that is only recorded.
w = torch.ones(3, device="vk", requires_grad=True)
w.register_hook(lambda gradient: gradient)
(w * w).sum().backward()
assert w.grad.tolist() == [2, 2, 2]
(w * w).sum().backward()
"""


def test_pytorch_is_plain_until_the_device_is_enabled_and_the_exit_is_clean(tmp_path):
    base = torch.arange(4.0).to("vk")
    torch.save([base, base[2:]], path := tmp_path / "checkpoint.pt")
    command = [sys.executable, "-c", PLAIN_AND_THEN_ENABLED, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


ENABLED_TOO_LATE = """
import torch, vkconv.torch

torch.ones((), requires_grad=True).exp().backward()
vkconv.torch.enable()
torch.ones((), device="vk", requires_grad=True).exp().backward()
"""


@pytest.mark.slow
def test_enabling_after_a_backward_pass_is_explained():
    command = [sys.executable, "-c", ENABLED_TOO_LATE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "RuntimeError: call vkconv.torch.enable() before any backward pass" in done.stderr


def test_two_processes_train_to_the_weights_of_one(tmp_path):
    script = Path(__file__).with_name("two_processes.py")
    both = [subprocess.Popen([sys.executable, script, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [each.wait(120) for each in both] == [0, 0]
    finally:
        for each in both:
            each.kill()
