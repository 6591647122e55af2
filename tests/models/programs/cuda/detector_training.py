"""One epoch of Ultralytics' training, with its validation, on drawn boxes: RESULT.npz."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from ultralytics import YOLO

folder, random = Path(sys.argv[1]).with_suffix(""), np.random.default_rng(0)
for part in ("images", "labels"):
    (folder / part).mkdir(parents=True)
for number in range(8):
    pixels, (x, y) = random.integers(0, 128, (96, 96, 3), np.uint8), random.integers(0, 48, 2)
    pixels[y : y + 48, x : x + 48, number % 2] += 127
    Image.fromarray(pixels).save(folder / f"images/{number}.png")
    label = f"{number % 2} {(x + 24) / 96} {(y + 24) / 96} 0.5 0.5"
    (folder / f"labels/{number}.txt").write_text(label)
(folder / "data.yaml").write_text("{train: images, val: images, names: [red, green]}")


def note_weights(trainer):
    trained = [each.detach().flatten() for each in trainer.model.parameters() if each.requires_grad]
    weights.append(torch.cat(trained).cpu())


torch.manual_seed(0)
model, weights = YOLO("yolo11n.yaml"), []
model.add_callback("on_train_start", note_weights)
model.add_callback("on_train_epoch_end", note_weights)
# The check of `amp` would download a network. Adam would magnify the rounding of tiny gradients.
options = {"amp": False, "optimizer": "SGD", "pretrained": False, "plots": False, "workers": 0}
model.train(
    data=folder / "data.yaml", project=folder, epochs=1, imgsz=96, batch=4, nbs=4, **options
)
losses = [float(each) for each in model.trainer.label_loss_items(model.trainer.tloss).values()]
np.savez(sys.argv[1], losses=losses, change=weights[1] - weights[0])
