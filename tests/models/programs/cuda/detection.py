"""Ultralytics' `predict` on pictures of three shapes: RESULT.npz."""

import sys

import numpy as np
import torch
from skimage.data import astronaut, chelsea, coffee
from ultralytics import YOLO

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")

# With a new network's statistics, all places would get the same score.
for layer in model.model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
with torch.no_grad():
    whole = torch.tensor(astronaut()).permute(2, 0, 1) / 255
    model.model.train()(torch.stack([whole[:, ::2, ::2], whole[:, 100:356, 100:356]]))

pictures = {"square": astronaut(), "wide": coffee(), "tall": chelsea().transpose(1, 0, 2).copy()}
found = {}
for name, picture in pictures.items():
    (result,) = model.predict(picture, imgsz=128, conf=1e-5, max_det=5)
    boxes = result.boxes.cpu().numpy()
    found |= {f"{name} boxes": boxes.xyxy, f"{name} scores": boxes.conf, name: boxes.cls}
np.savez(sys.argv[1], **found)
