"""The networks of `make perf NAME=roofline`, at their real sizes and with seeded weights.

Their floors in perf/floors.py hold for exactly these networks and inputs.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional

from tests.models import zoo
from tests.models.exports import Adapter

_PHOTOGRAPH = (1, 3, 224, 224)


class SeededNetwork(NamedTuple):
    model: Any
    shapes: list[tuple[int, ...]]
    """The shapes of its inputs."""
    traced_side: int = 0
    """If not 0, it is exported from a first input this small, with any height and width."""


def _unit(c: int, k: int, taps: int = 1, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv2d(c, k, taps, stride, taps // 2), nn.SiLU())


def _split_block(c: int, k: int, depth: int = 1, skips: bool = True) -> Any:
    """YOLOv8's C2f: half of the channels go through bottlenecks, and all stages are joined."""

    def forward(layers: Any, x: Any) -> Any:
        opening, closing, *bottlenecks = layers
        parts = [*opening(x).chunk(2, 1)]
        for bottleneck in bottlenecks:
            y = bottleneck(parts[-1])
            parts.append(parts[-1] + y if skips else y)
        return closing(torch.cat(parts, 1))

    half = k // 2
    inner = [nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(depth)]
    return Adapter(nn.ModuleList([_unit(c, k), _unit((2 + depth) * half, k), *inner]), forward)


def _detected(m: Any, x: Any) -> Any:
    def joined(*parts: Any) -> Any:
        return torch.cat(parts, 1)

    def doubled(x: Any) -> Any:
        return functional.interpolate(x, scale_factor=2.0)

    fine = m.fine(x)
    middle = m.middle(fine)
    pyramid = [m.coarse(middle)]
    for _ in range(3):
        pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
    coarse = m.pyramid(joined(*pyramid))
    middle = m.up[0](joined(doubled(coarse), middle))
    fine = m.up[1](joined(doubled(middle), fine))
    middle = m.down[0](joined(m.halve[0](fine), middle))
    coarse = m.down[1](joined(m.halve[1](middle), coarse))
    levels = zip(m.boxes, m.classes, (fine, middle, coarse), strict=True)
    cells = [joined(boxes(y), classes(y)).view(1, 144, -1) for boxes, classes, y in levels]
    bins, classes = torch.cat(cells, 2).split((64, 80), 1)
    sides = m.expectation(bins.view(1, 4, 16, -1).transpose(2, 1).softmax(1))
    return joined(sides.view(1, 4, -1), classes.sigmoid())


def yolo() -> SeededNetwork:
    """A detector with the layers of YOLOv8s."""

    def stage(c: int, depth: int) -> Any:
        return nn.Sequential(_unit(c // 2, c, 3, 2), _split_block(c, c, depth))

    def heads(width: int, outputs: int) -> Any:
        return nn.ModuleList(
            nn.Sequential(_unit(c, width, 3), _unit(width, width, 3), nn.Conv2d(width, outputs, 1))
            for c in (128, 256, 512)
        )

    def merges(*widths: tuple[int, int]) -> Any:
        return nn.ModuleList(_split_block(c, k, skips=False) for c, k in widths)

    layers = {
        "fine": nn.Sequential(_unit(3, 32, 3, 2), stage(64, 1), stage(128, 2)),
        "middle": stage(256, 2),
        "coarse": nn.Sequential(stage(512, 1), _unit(512, 256)),
        "pyramid": _unit(1024, 512),
        "up": merges((768, 256), (384, 128)),
        "halve": nn.ModuleList(_unit(c, c, 3, 2) for c in (128, 256)),
        "down": merges((384, 256), (768, 512)),
        "boxes": heads(64, 64),
        "classes": heads(128, 80),
        "expectation": nn.Conv2d(16, 1, 1, bias=False),
    }
    return SeededNetwork(Adapter(nn.ModuleDict(layers), _detected), [(1, 3, 640, 640)])


def resnet50() -> SeededNetwork:
    return SeededNetwork(torchvision.models.resnet50(), [_PHOTOGRAPH])


def efficientnet() -> SeededNetwork:
    return SeededNetwork(torchvision.models.efficientnet_b0(), [_PHOTOGRAPH])


def vit() -> SeededNetwork:
    import timm

    return SeededNetwork(timm.create_model("vit_base_patch16_224"), [_PHOTOGRAPH])


def compact() -> SeededNetwork:
    from spandrel.architectures.Compact import Compact

    return SeededNetwork(Compact(num_feat=64, num_conv=16, upscale=2), [(1, 3, 1080, 1920)], 32)


def rrdb() -> SeededNetwork:
    from spandrel.architectures.ESRGAN import ESRGAN

    return SeededNetwork(ESRGAN(), [(1, 3, 256, 256)], 16)


def swinir() -> SeededNetwork:
    from spandrel.architectures.SwinIR import SwinIR

    sizes = {"embed_dim": 180, "depths": [6] * 6, "num_heads": [6] * 6, "window_size": 8}
    model = SwinIR(img_size=128, upscale=4, upsampler="pixelshuffle", mlp_ratio=2, **sizes)
    return SeededNetwork(model, [(1, 3, 128, 128)])


def vae() -> SeededNetwork:
    """Stable Diffusion's decoder."""
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
    )
    return SeededNetwork(model.decoder, [(1, 4, 64, 64)], 8)


def unet() -> SeededNetwork:
    """The first widths of Stable Diffusion 1.5, in three levels of one layer each."""
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(320, 640, 640),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=768,
        attention_head_dim=8,
    )
    denoiser = Adapter(model, lambda m, *given: m(*given).sample)
    return SeededNetwork(denoiser, [(1, 4, 64, 64), (1,), (1, 77, 768)], 16)


_NETWORKS = {
    each.__name__: each
    for each in (resnet50, efficientnet, yolo, compact, rrdb, swinir, vae, unet, vit)
}


def stored(name: str) -> Path:
    """The model's file, with its inputs in an .npz beside it. It is exported once."""

    def make(path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        if name == "quantized":
            feed = dict(np.load((source := stored("resnet50")).with_suffix(".npz")))
            zoo.quantize(source, path, "QDQ", [feed], per_channel=True)
        else:
            torch.manual_seed(0)
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                feed = _export(_NETWORKS[name](), path)
        np.savez(path.with_suffix(".npz"), **feed)

    return Path(zoo.stored(f"roofline/{name}", make)[0])


def _export(network: SeededNetwork, path: Path) -> dict[str, Any]:
    """Returns its inputs."""
    inputs = {f"x{at}": torch.rand(shape) for at, shape in enumerate(network.shapes)}
    first, *others = inputs.values()
    side = network.traced_side or None
    for parameter in network.model.parameters():
        if parameter.dim() == 1:  # Ones and zeros would be merged, or dropped.
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    torch.onnx.export(
        network.model.eval(),
        (first[..., :side, :side], *others),
        path,
        input_names=[*inputs],
        dynamic_axes={"x0": {2: "height", 3: "width"}} if side else None,
        dynamo=False,
        opset_version=17,
    )
    return {name: x.numpy() for name, x in inputs.items()}


def training_step(batch: int = 32) -> Callable[[], None]:
    """A step of ResNet-50. The loss and the optimizer run on the host."""
    model = torch.compile(torchvision.models.resnet50(), backend="vkconv")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    x = torch.rand(batch, *_PHOTOGRAPH[1:])

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), torch.arange(batch)).backward()
        optimizer.step()

    return step
