"""Ultralytics' `predict` on pictures of three shapes: RESULT.npz."""

import sys

import numpy as np
import torch
from skimage.data import astronaut, chelsea, coffee
from ultralytics import YOLO

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")

pictures = {"square": astronaut(), "wide": coffee(), "tall": chelsea().transpose(1, 0, 2).copy()}

# With a new network's statistics, all places would get the same score.
for layer in model.model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
        torch.nn.init.constant_(layer.bias, 1)
with torch.no_grad():
    parts = [each[:256:2, x : x + 256 : 2] for each in pictures.values() for x in (0, 40)]
    model.model.train()(torch.tensor(np.stack(parts)).permute(0, 3, 1, 2) / 255)

found = {}
for name, picture in pictures.items():
    (result,) = model.predict(picture, imgsz=128, conf=1e-5, max_det=5)
    boxes = result.boxes.cpu().numpy()
    found |= {f"{name} boxes": boxes.xyxy, f"{name} scores": boxes.conf, name: boxes.cls}
np.savez(sys.argv[1], **found)
