"""ResNet-18 in vkconv's ops: `python examples/resnet18.py [PHOTOGRAPH]` names what is in it.

It downloads timm/resnet18.a1_in1k (47 MB, Apache-2.0, by Ross Wightman) and ImageNet's class
names, which come with microsoft/resnet-50, from huggingface.co.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from skimage.data import chelsea

import vkconv
from vkconv import reference
from vkconv.reference import ops as reference_ops

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's statistics.


def resnet18(ops: Any, weights: Mapping[str, Any], x: Any) -> Any:
    """`ops` is vkconv, or its float64 reference."""

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        filters = weights[f"{conv}.weight"]
        statistics = (
            weights[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias")
        )
        return ops.batch_norm(
            ops.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics
        )

    x = ops.max_pool2d(ops.relu(layer(x, "conv1", "bn1", 2)), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = ops.relu(layer(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        if shrinks:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = ops.relu(layer(y, f"{block}.conv2", f"{block}.bn2") + x)
    return ops.linear(ops.mean(x, (2, 3)), weights["fc.weight"], weights["fc.bias"])


def main() -> None:
    weights = vkconv.load_weights(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_text("utf-8"))["id2label"]
    image = Image.open(sys.argv[1]) if sys.argv[1:] else Image.fromarray(chelsea())
    pixels = np.asarray(ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (224, 224)))
    x = np.moveaxis((pixels / 255 - MEAN) / DEVIATION, -1, 0)[None].astype(np.float32)

    classify = vkconv.compile(lambda x: resnet18(vkconv, weights, x))
    logits = classify(x)
    print(plan := classify.explain(x, timed=True), end="\n\n")
    shares = vkconv.softmax(logits).numpy()[0]
    for index in np.argsort(-shares)[:3]:
        print(f"{shares[index]:6.1%} {names[str(index)]}")

    exact = {name: np.asarray(weight, np.float64) for name, weight in weights.items()}
    error = reference.error(logits, resnet18(reference_ops, exact, x))
    print(f"Error from float64: {error:.1e}")
    print(f"Arena over values alive: {plan.arena_bytes / plan.alive_bytes:.2f}")


if __name__ == "__main__":
    main()
