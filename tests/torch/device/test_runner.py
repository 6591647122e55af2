"""`python -m vkconv.torch`. It changes PyTorch for good, so each test starts a process."""

import subprocess
import sys
from pathlib import Path

import pytest

import vkconv

TRAINING = """
import os, sys
import torch
from torch import distributed, nn

def train(rank, meeting):
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", init_method=meeting, rank=rank, world_size=2)
    layer = nn.Linear(2, 1, bias=False).to(rank)
    assert layer.weight.device == torch.device("cuda", torch.cuda.current_device())
    assert torch.cuda.current_device() == rank
    model = nn.parallel.DistributedDataParallel(layer, device_ids=[rank], output_device=rank)
    model(torch.full((1, 2), 1.0 + rank)).sum().backward()
    distributed.barrier(device_ids=[rank])
    sys.stdout.write(f"{layer.weight.grad.tolist()}\\n")
    distributed.destroy_process_group()

if __name__ == "__main__" and "LOCAL_RANK" in os.environ:
    train(int(os.environ["LOCAL_RANK"]), sys.argv[1])
elif __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
"""


def run(*arguments):
    command = [sys.executable, "-m", "vkconv.torch", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines(), [x for x in done.stderr.splitlines() if x.startswith("vkconv")]


def report_line():
    return f"vkconv: ran on {vkconv.device().info.name}; on the CPU: nothing"


def test_what_programs_for_cuda_do():
    tests = Path(__file__).with_name("as_cuda.py")
    _, reports = run("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", tests)
    assert reports == [report_line()]


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["", "torchrun --nproc-per-node 2 --master-addr 127.0.0.1"])
def test_workers(tmp_path, launcher):
    (script := tmp_path / "train.py").write_text(TRAINING)
    printed, reports = run(*launcher.split(), script, (tmp_path / "meeting").as_uri())
    assert printed == ["[[1.5, 1.5]]"] * 2
    assert reports == [report_line()] * 2 + ["vkconv: no device was used"]


@pytest.mark.thorough
@pytest.mark.slow
def test_a_child_that_imports_vkconv_first(tmp_path):
    child = "import vkconv.torch, torch; print(torch.ones(1, device='cuda').device)"
    start = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    (script := tmp_path / "start.py").write_text(start)
    assert run(script)[0] == ["cuda:0"]
