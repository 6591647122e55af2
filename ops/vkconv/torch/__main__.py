"""Run a program that was written for CUDA, unchanged, on vkconv."""

from vkconv.core.launching import launch
from vkconv.torch.cuda.patch import patch_cuda

if __name__ == "__main__":
    launch("vkconv.torch", __doc__, patch_cuda)
