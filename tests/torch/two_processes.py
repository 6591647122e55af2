"""One of two processes under DistributedDataParallel: `python two_processes.py RANK FOLDER`."""

import functools
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import vkconv


class Net(nn.Module):
    """It fills several buckets, so Dynamo cuts its graph at their borders."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 64, 3, bias=False), nn.BatchNorm2d(64))
        self.second, self.third = nn.Conv2d(64, 600, 3), nn.Conv2d(600, 512, 1)

    def forward(self, x):
        return self.third(self.second(self.first(x).tanh()).tanh())


compiled = functools.partial(torch.compile, backend="vkconv", options={"strict": True})
shared = functools.partial(nn.parallel.DistributedDataParallel, bucket_cap_mb=1)
SIDES = {
    "eager": shared,
    "inside": lambda model: shared(compiled(model)),
    "outside": lambda model: compiled(shared(model)),
}

rank, folder, states = int(sys.argv[1]), Path(sys.argv[2]), {}
torch.set_num_threads(1)
distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
for side, wrap in SIDES.items():
    torch.compiler.reset()
    torch.manual_seed(rank)
    wrapped, before = wrap(model := Net()), vkconv.device().stats().dispatches
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for _ in range(3):
        optimizer.zero_grad()
        wrapped(torch.randn(2, 3, 6, 6)).square().mean().backward()
        optimizer.step()
    assert (vkconv.device().stats().dispatches > before) == (side != "eager")
    states[side] = model.state_dict()
torch.save(states, folder / f"{rank}.pt")
distributed.destroy_process_group()
