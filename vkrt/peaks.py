"""The peak rates that makers publish, for one chip of each generation."""

from typing import NamedTuple


class Peaks(NamedTuple):
    cores: int
    tflops: float
    """The peak TFLOP/s in float32."""
    gigabytes: float
    """The gigabytes moved to or from memory in a second."""
    matrix_gain: float = 2
    """How many times as fast any matrix units are, with float16 operands and float32 sums."""


_DISCRETE = {
    "gcn": Peaks(36, 6.2, 256),  # RX 580
    "vega20": Peaks(60, 13.1, 1024),  # Radeon Pro VII
    "rdna2": Peaks(60, 16.2, 512),  # RX 6800
    "rdna3": Peaks(96, 61.4, 960),  # RX 7900 XTX
    "rdna4": Peaks(64, 48.7, 640, 4),  # RX 9070 XT
    "pascal": Peaks(20, 8.9, 320),  # GTX 1080
    "volta": Peaks(80, 15.7, 900, 8),  # V100
    "turing": Peaks(34, 7.2, 448, 4),  # RTX 2060 Super
    "ampere": Peaks(28, 12.7, 360),  # RTX 3060
    "ga100": Peaks(108, 19.5, 1555, 16),  # A100
    "hopper": Peaks(132, 67, 3350, 15),  # H100
    "ada": Peaks(128, 82.6, 1008),  # RTX 4090
    "blackwell": Peaks(170, 105, 1792),  # RTX 5090
    "xe-lp": Peaks(6, 2.5, 68),  # Iris Xe MAX
    "xe-hpg": Peaks(32, 17.2, 560, 8),  # Arc A770
    "xe2": Peaks(20, 13.7, 456, 8),  # Arc B580
}
_INTEGRATED = {
    "gcn": Peaks(8, 2.0, 51),  # Ryzen 7 5700G
    "rdna2": Peaks(8, 1.6, 88),  # Steam Deck
    "rdna3": Peaks(12, 8.3, 90),  # Radeon 780M
    "gen9": Peaks(3, 0.44, 34),  # HD Graphics 530
    "xe-lp": Peaks(6, 2.1, 68),  # Iris Xe
    "xe-hpg": Peaks(8, 4.6, 120),  # Core Ultra 7 155H
    "xe2": Peaks(8, 4.0, 137, 8),  # Arc 140V
    "apple": Peaks(8, 2.6, 68),  # M1
}


def estimate(generation: str, kind: str, cores: int | None) -> Peaks | None:
    """Scales the generation's listed chip to this many cores.

    Memory widens with the cores, except that a small integrated chip has the same system memory.
    """
    listed = (_DISCRETE if kind == "discrete" else _INTEGRATED).get(generation)
    if listed is None or cores is None:
        return listed
    scale = cores / listed.cores
    widening = scale if kind == "discrete" else max(scale, 1)
    return Peaks(cores, scale * listed.tflops, widening * listed.gigabytes, listed.matrix_gain)
