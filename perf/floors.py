"""The workloads of `make perf NAME=roofline`, each with its floor.

A floor is the work of a network's products, norms, pools and reductions alone:

- Each such step moves its operands and its result once, in the workload's type. An operand is
  also a bias, or one residual that a product adds.
- A product of two activations leaves out its largest operand, which is attention's scores.
- Its estimate is the longer of its bytes and its arithmetic at the card's published peaks, and
  3 µs for a barrier.

The floors are constants, so that they stay put while the compiler changes. They were counted on
navi31's plans at revision 422f89c. The same count on the graph before fusion does not give them,
since no product has a residual there. Residuals are a tenth of ResNet-50's floor.
"""

from typing import NamedTuple

CARDS = ("navi31", "phoenix")
TRAINING, QUANTIZED = "training", "quantized"


class Workload(NamedTuple):
    title: str
    name: str
    """Its name in perf/workloads.py."""
    precision: str
    floor_megabytes: float
    floor_milliseconds: tuple[float, float]
    """The floor's estimate on each of `CARDS`."""

    @property
    def is_in_mean(self) -> bool:
        return self.precision == "half" and self.name != QUANTIZED


WORKLOADS = (
    Workload("ResNet-50", "resnet50", "half", 107.87, (0.293, 1.401)),
    Workload("EfficientNet-B0", "efficientnet", "half", 42.88, (0.345, 0.777)),
    Workload("YOLO-like, 640²", "yolo", "half", 165.53, (0.487, 2.562)),
    Workload("Compact 2×, 1080p", "compact", "half", 9199.69, (20.68, 155.25)),
    Workload("RRDB, 256²", "rrdb", "half", 8795.82, (19.85, 140.87)),
    Workload("SwinIR, 128²", "swinir", "half", 5187.51, (6.960, 62.53)),
    Workload("VAE decoder, 512²", "vae", "half", 4610.91, (19.56, 150.82)),
    Workload("Diffusion U-Net, 512²", "unet", "half", 1207.61, (3.871, 25.09)),
    Workload("ViT-B", "vit", "half", 269.06, (0.611, 3.290)),
    Workload("Compact 2×, 1080p", "compact", "full", 18299.85, (41.52, 309.33)),
    Workload("RRDB, 256²", "rrdb", "full", 17579.06, (38.94, 280.54)),
    Workload("ResNet-50, QDQ", QUANTIZED, "half", 96.83, (0.278, 1.275)),
    Workload("ResNet-50 training, batch 32", TRAINING, "full", 14906.38, (22.50, 198.62)),
)
