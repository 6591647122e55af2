"""torchvision's non-maximum suppression, without a loop over the boxes.

A box is kept unless a better one that is kept overlaps it. Applying that rule to a block of boxes
again and again soon changes nothing, and what is left is the greedy choice.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from vkconv.torch.device import on_cpu
from vkconv.torch.device.state import State
from vkconv.torch.internals import OpOverload

_BLOCK = 1024
_ROUNDS = 4  # Between two waits.


def nms(op: OpOverload, state: State, /, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    is_plain = scores.dim() == 1 and boxes.shape == (len(scores), 4) and scores.numel()
    if not is_plain or not all(x.dtype in (torch.float32, torch.float16) for x in (boxes, scores)):
        return on_cpu.run(state, op, (boxes, scores, threshold), {}, "these arguments")
    order = scores.detach().argsort(stable=True, descending=True)
    # With a power of two of boxes, few plans serve all counts.
    count, size = len(order), 1 << max(len(order) - 1, 63).bit_length()
    blocks = pad(boxes.detach()[order].float(), (0, 0, 0, size - count)).split(_BLOCK)
    needed = blocks[: -(-count // _BLOCK)]
    state.flush()
    kept: list[Tensor] = []
    for block in needed:
        is_free = torch.ones(len(block), dtype=torch.bool, device=block.device)
        for better, is_kept in zip(needed, kept, strict=False):
            is_free = is_free & ~(_overlaps(better, block, threshold) & is_kept[:, None]).any(0)
            state.flush()
        kept.append(_greedy(_overlaps(block, block, threshold).triu(1), is_free))
    return order[torch.cat(kept)[:count]]


def _overlaps(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    left, top, right, bottom = a[:, :, None].unbind(1)
    width = (torch.minimum(right, b[:, 2]) - torch.maximum(left, b[:, 0])).clamp_min(0)
    height = (torch.minimum(bottom, b[:, 3]) - torch.maximum(top, b[:, 1])).clamp_min(0)
    shared, area = width * height, (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return shared / ((right - left) * (bottom - top) + area - shared) > threshold


def _greedy(suppresses: Tensor, is_free: Tensor) -> Tensor:
    kept = is_free
    while True:
        for _ in range(_ROUNDS):
            before, kept = kept, is_free & ~(suppresses & kept[:, None]).any(0)
        if torch.equal(before, kept):
            return kept
