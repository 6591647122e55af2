"""The first layer of a pretrained ResNet-18 on a photograph: conv, batch norm and ReLU in one call.

It downloads timm/resnet18.a1_in1k (47 MB, Apache-2.0, by Ross Wightman) from huggingface.co.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data, transform

import vkconv
from vkconv import reference

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's statistics.


def main() -> None:
    model = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weight, mean = model["conv1.weight"], model["bn1.running_mean"]
    scale = model["bn1.weight"] / np.sqrt(model["bn1.running_var"].astype(np.float64) + 1e-5)
    photograph = transform.resize(data.chelsea()[:, 75:375], (224, 224))
    x = np.moveaxis((photograph - MEAN) / DEVIATION, -1, 0)[None]

    folded = vkconv.pack(weight * scale[:, None, None, None])
    y = vkconv.conv2d(
        x, folded, model["bn1.bias"] - mean * scale, stride=2, padding=3, activation="relu"
    )

    unfolded = reference.conv(x, weight, -mean, stride=2, padding=3) * scale[:, None, None]
    error = reference.error(y, np.maximum(unfolded + model["bn1.bias"][:, None, None], 0))
    print(f"{y.shape}: relative error {error:.1e} against float64")
    sys.exit(None if error <= 1e-5 else "That is more than 1e-5.")


if __name__ == "__main__":
    main()
