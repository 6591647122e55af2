"""MONAI's training of a 3D U-Net on its own tensors, and its sliding window: RESULT.npz."""

import sys

import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, create_test_image_3d, decollate_batch
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric
from monai.networks.nets import UNet
from monai.utils import set_determinism

device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
set_determinism(0)
keys, random = ["image", "label"], np.random.RandomState(0)
made = [create_test_image_3d(24, 24, 24, 3, 6, 2, 0.3, 1, random_state=random) for _ in range(8)]
scans = [{"image": image[None], "label": label[None]} for image, label in made]
crop = transforms.RandSpatialCropd(keys, (16, 16, 16))
dataset = Dataset(scans, transforms.Compose([transforms.EnsureTyped(keys), crop]))
loader = DataLoader(dataset, batch_size=2, num_workers=1, pin_memory=torch.cuda.is_available())

model = UNet(3, 1, 2, channels=(4, 8, 16), strides=(2, 2), num_res_units=1).to(device)
criterion = DiceCELoss(to_onehot_y=True, softmax=True)
optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
for batch in loader:
    optimizer.zero_grad()
    loss = criterion(model(batch["image"].to(device)), batch["label"].to(device))
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

image, label = (transforms.EnsureType()(scans[0][key])[None].to(device) for key in keys)
with torch.no_grad():
    scores = sliding_window_inference(image, (16, 16, 16), 4, model.eval(), mode="gaussian")
masks = [*map(transforms.AsDiscrete(argmax=True), decollate_batch(scores))]
dice = DiceMetric()(masks, decollate_batch(1 - label))
np.savez(sys.argv[1], losses=losses, scores=scores.cpu(), dice=dice.cpu())
