"""What is known about a device, as plain data."""

from dataclasses import dataclass

from vkrt.peaks import Peaks, estimate

KINDS = ("discrete", "integrated", "virtual", "other", "cpu")  # From most to least preferred.


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device's identity, features and limits. The defaults are the least that Vulkan allows."""

    index: int = 0
    name: str = "unknown"
    kind: str = "other"
    vendor: str = "unknown"
    architecture: str = "unknown"
    driver: str = "unknown"
    cores: int | None = None
    memory: int = 1 << 30
    max_allocation: int = 1 << 30
    max_shared_memory: int = 16 << 10
    max_invocations: int = 128
    max_workgroups: tuple[int, int, int] = (65535, 65535, 65535)
    subgroup_size: int = 1
    subgroup_range: tuple[int, int] = (1, 1)
    float16: bool = False
    matrix_shapes: tuple[tuple[int, int, int], ...] = ()
    """Cooperative-matrix M×N×K shapes with float16 operands and float32 sums."""

    # The rest serves kernel choice, and is not public.
    generation: str = "unknown"
    """The chip's generation, such as "rdna3", which is finer than the architecture. It gives the
    peak rates.
    """
    max_subgroups: int = 0
    """Subgroups that a workgroup can have when their size is pinned; 0 if it cannot be."""
    shuffle: bool = False
    subgroup_arithmetic: bool = False
    packed_dot: bool = False
    """Whether one instruction adds two float16 products to a float32 sum."""
    byte_stores: bool = False
    """Whether a shader can store a single byte."""
    byte_matrix_shapes: tuple[tuple[int, int, int], ...] = ()
    """Cooperative-matrix M×N×K shapes with int8 operands and int32 sums."""
    byte_dots: str | None = None
    """The accelerated dot product of four bytes: "signed", or "mixed" if one side is unsigned."""
    loop_limit: int | None = None
    """Loop iterations after which the driver silently ends a shader's loops."""

    def can_pin(self, subgroup_size: int, invocations: int) -> bool:
        """Whether a workgroup this large can be made of full subgroups of just this size."""
        low, high = self.subgroup_range
        return (
            low <= subgroup_size <= high
            and invocations % subgroup_size == 0
            and invocations <= subgroup_size * self.max_subgroups
        )

    @property
    def peaks(self) -> Peaks | None:
        return estimate(self.generation, self.kind, self.cores)

    @property
    def work_budget(self) -> float:
        """FLOPs in one submission: what the chip does in 10 ms at its peak.

        Watchdogs fire after two seconds, so work may run 200 times slower than the peak. A chip
        with no known peak gets what the slowest of its kind does in half a second.
        """
        if peaks := self.peaks:
            return 1e10 * peaks.tflops
        if self.kind == "discrete":
            return 5e9 * (self.cores or 12)
        if self.architecture == "videocore":
            return 5e8
        return 1e9 * (self.cores or 4)

    @property
    def batches_in_flight(self) -> int:
        """The submissions that the host may be ahead by. It bounds what an exit has to wait for.

        Those of a chip with a known peak are short, and a video's frame takes several.
        """
        return 32 if self.peaks else 3
