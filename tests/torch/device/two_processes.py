"""One of two processes on the device: `python two_processes.py RANK FOLDER`."""

import copy
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import vkconv.torch

rank, folder = int(sys.argv[1]), Path(sys.argv[2])
torch.set_num_threads(1)
vkconv.torch.enable()
distributed.init_process_group(init_method=(folder / "store").as_uri(), world_size=2, rank=rank)
torch.vk.set_device(rank)
device = torch.device("vk", rank)


def own():
    return torch.tensor([rank + 1.0, 5.0]).to(device)


distributed.all_reduce(total := own())
distributed.broadcast(second := own(), 1, async_op=True).wait()
distributed.all_gather(both := [own(), own()], own())
distributed.all_gather_object(ranks := [None, None], rank)
distributed.barrier()
assert (total.tolist(), second.tolist()) == ([3, 10], [2, 5])
assert ([each.tolist() for each in both], ranks) == ([[1, 5], [2, 5]], [0, 1])
exchange = [distributed.irecv(other := own(), 1 - rank), distributed.isend(own(), 1 - rank)]
assert all(work.wait() for work in exchange)
assert other.tolist() == [2 - rank, 5]
assert distributed.recv(other) == 0 if rank else distributed.send(other, 1) is None
[summed] = distributed.all_reduce(own(), async_op=True).get_future().wait()
assert (other.tolist(), summed.is_vk, summed.tolist()) == ([2, 5], True, [3, 10])


def trained(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return [each.cpu() for each in model.parameters()]


torch.manual_seed(0)
first, batches = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh()), torch.randn(3, 4, 3, 4, 4)
expected = trained(copy.deepcopy(first), batches)
for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}):
    model = copy.deepcopy(first).to(device)
    nn.init.constant_(model[0].bias, 9) if rank else None  # The first process's weights count.
    if "find_unused_parameters" in options:
        model[1].unused = nn.Parameter(torch.ones(1).to(device))
    shared = nn.parallel.DistributedDataParallel(model, device_ids=[rank], **options)
    found = trained(shared, batches[:, 2 * rank : 2 * rank + 2])
    torch.testing.assert_close(found[:2], expected)

joint, x, dy = nn.BatchNorm2d(3), (2 * batches[0] + 1).requires_grad_(), batches[1]
nn.init.normal_(joint.weight), nn.init.normal_(joint.bias)
norm = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(joint)).to(device)
part = slice(1, 4) if rank else slice(1)
(y := joint(x)).backward(dy)
(own_y := norm(own_x := x[part].detach().to(device).requires_grad_())).backward(dy[part].to(device))
for each in norm.parameters():
    distributed.all_reduce(each.grad)
torch.testing.assert_close(
    [each.cpu() for each in (own_y, own_x.grad, norm.weight.grad, norm.bias.grad, *norm.buffers())],
    [y[part], x.grad[part], joint.weight.grad, joint.bias.grad, *joint.buffers()],
)
assert not vkconv.torch.report().on_cpu
distributed.destroy_process_group()
