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

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
# The check of `amp` would download a network.
options = {"amp": False, "pretrained": False, "plots": False, "workers": 0, "project": folder}
model.train(data=folder / "data.yaml", epochs=1, imgsz=96, batch=4, nbs=4, **options)
weights = torch.cat([each.detach().flatten() for each in model.trainer.model.parameters()])
losses = [float(each) for each in model.trainer.label_loss_items(model.trainer.tloss).values()]
np.savez(sys.argv[1], losses=losses, weights=weights.cpu())
