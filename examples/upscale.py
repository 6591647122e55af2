"""Enlarge a picture with a network from spandrel: `python examples/upscale.py [PICTURE]`.

`--weights` takes an RGB upscaler that spandrel can load. Without it, a small network first learns
from the picture itself. It needs PyTorch and spandrel.
"""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from PIL import Image, ImageOps
from skimage.data import chelsea
from spandrel import ModelLoader
from spandrel.architectures.Compact import Compact
from torch.nn import functional
from torchvision.transforms import v2

STEPS, PATCHES, PATCH = 400, 8, 48


def learned_from(picture: Any) -> Any:
    """It learns to restore patches of the picture from half their size."""
    network = Compact(num_feat=32, num_conv=4, upscale=2)
    compiled = torch.compile(network, backend="vkconv")
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, STEPS)
    crop = v2.RandomCrop(PATCH, pad_if_needed=True)
    for _ in range(STEPS):
        sharp = torch.cat([crop(picture) for _ in range(PATCHES)])
        optimizer.zero_grad()
        functional.l1_loss(compiled(functional.avg_pool2d(sharp, 2)), sharp).backward()
        optimizer.step()
        schedule.step()
    return ModelLoader().load_from_state_dict(network.state_dict())


def main(
    picture: Annotated[Path | None, typer.Argument(exists=True, dir_okay=False)] = None,
    weights: Annotated[Path | None, typer.Option(exists=True, dir_okay=False)] = None,
    memory: Annotated[int, typer.Option(help="In MiB. What needs more is tiled.")] = 256,
    output: Path = Path("out/upscaled.png"),
) -> None:
    torch.manual_seed(0)
    image = Image.open(picture) if picture else Image.fromarray(chelsea())
    x = v2.functional.pil_to_tensor(ImageOps.exif_transpose(image).convert("RGB"))[None] / 255
    upscaler = ModelLoader().load_from_file(weights) if weights else learned_from(x)

    upscaler.eval().model.compile(backend="vkconv", options={"memory": memory << 20})
    y = upscaler(x)

    output.parent.mkdir(parents=True, exist_ok=True)
    v2.functional.to_pil_image((255 * y[0]).round().byte()).save(output)
    print(f"{upscaler.architecture.name} made {y.shape[3]}×{y.shape[2]} pixels. Wrote {output}")


if __name__ == "__main__":
    typer.run(main)
