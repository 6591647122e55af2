"""torchvision's Mask R-CNN on a small backbone, with seeded weights: RESULT.npz."""

import sys

import numpy as np
import torch
from skimage.data import astronaut
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
backbone = nn.Sequential(nn.Conv2d(3, 16, 7, 4, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1))
backbone.out_channels = 16
model = MaskRCNN(
    backbone,
    num_classes=3,
    min_size=96,
    rpn_anchor_generator=AnchorGenerator(((16, 32),), ((0.5, 1, 2),)),
    rpn_post_nms_top_n_test=20,
    box_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
    mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
    box_detections_per_img=4,
)
picture = torch.tensor(astronaut()[::4, ::4], device=device).permute(2, 0, 1) / 255
with torch.inference_mode():
    (found,) = model.to(device).eval()([picture])
np.savez(sys.argv[1], **{name: each.cpu() for name, each in found.items()})
