"""The policy table: how each family of devices likes its kernels. A new family is a new row."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from vkconv.core.settings import Switches
from vkconv.kernels.conv.records import Records
from vkrt import DeviceInfo


class GemmTile(NamedTuple):
    """A block of the implicit GEMM in channels, pixels and reduction steps, and a register tile."""

    k: int
    p: int
    t: int
    thread_k: int
    thread_p: int

    @property
    def invocations(self) -> int:
        return self.k * self.p // (self.thread_k * self.thread_p)


# Up to 128 invocations and 12 KiB, which every device has.
SMALL_TILES = (
    GemmTile(64, 64, 16, 8, 4),
    GemmTile(32, 128, 8, 8, 4),
    GemmTile(32, 32, 16, 4, 4),
    GemmTile(16, 128, 8, 4, 4),
    GemmTile(8, 128, 8, 4, 4),
)
# With 64 accumulators to an invocation, these need 128 registers.
ALL_TILES = (
    GemmTile(128, 128, 16, 8, 8),
    GemmTile(64, 128, 8, 8, 8),
    GemmTile(128, 64, 8, 8, 8),
    GemmTile(96, 64, 16, 12, 4),  # For multiples of 96 channels.
    GemmTile(128, 32, 16, 8, 4),  # For short images, such as 197 rows.
    *SMALL_TILES,
)
# At its units' own width, a lane of Intel's has 128 registers, and an accumulator takes two. So
# these have few accumulators, and so many invocations that each fetches little.
INTEL_TILES = (
    GemmTile(128, 64, 16, 8, 4),
    GemmTile(64, 128, 16, 8, 4),
    GemmTile(64, 64, 8, 8, 4),
    GemmTile(32, 64, 16, 4, 4),
    GemmTile(32, 32, 16, 4, 4),
    GemmTile(16, 64, 8, 4, 4),
    GemmTile(8, 64, 4, 4, 4),
)
# A core from Xe-HPG on holds two workgroups of 512 invocations.
LARGE_INTEL_TILES = (GemmTile(128, 128, 16, 8, 4), *INTEL_TILES)


class RegisterCosts(NamedTuple):
    """What the parts of `register`'s work cost, in multiply-adds."""

    input: float = 6
    planar_input: float = 6
    """The cost of an input with channels first."""
    weight: float = 1
    carry: float = 0
    """The cost of carrying an accumulator from one step of the loop to the next."""
    store: float = 8
    step: float = 10


class FftCosts(NamedTuple):
    """What a complex point costs in the parts of `fft`, in multiply-adds. A GPU's memory traffic
    comes on top.
    """

    stage: float = 60
    """The cost of one stage of butterflies."""
    end: float = 80
    """The cost of taking it from x, or of storing it in y."""
    load: float = 4
    """The cost of loading it for a product."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    measured: bool = False
    """Whether the row comes from timings of vkconv, and not from public reports on other code."""
    serial: bool = False
    """Whether a core runs a workgroup's invocations one after another, as a CPU does. Barriers are
    then costly, a launch is cheap, and there is no latency to hide.
    """
    channels_last: bool = True
    """Whether convolutions are faster with channels last, if the channels come in whole vectors."""
    direct: str = "gemm"
    """The kernel for ordinary layers."""
    tiles: tuple[GemmTile, ...] = SMALL_TILES
    banks: int = 32
    """Shared-memory banks to pad for; 0 for no padding."""
    shared: int = 16 << 10
    """The bytes of shared memory that a workgroup may take and leave its core room for others."""
    unroll: int = 4
    """Reduction indices that `gemm` multiplies in one stretch of code."""
    subgroup: int = 0
    """The subgroup size to pin, where that can be done; 0 leaves it to the driver."""
    collectives: bool = False
    matrices: bool = False
    """Whether `auto` may use the cooperative matrices that the device lists."""
    matrix_accumulators: int = 64
    """The most accumulators that a lane of `coopmat` holds."""
    copies_accumulators: bool = False
    """Whether the compiler keeps a second copy of the accumulators in an unrolled step."""
    lane_tiles: tuple[tuple[int, int], ...] = ()
    """Vectors × pixels of `register`, if its channels are spread over the lanes: see lanes.glsl."""
    exact_lane_tiles: tuple[tuple[int, int], ...] = ()
    """The same for bytes, where each output takes two registers."""
    panel_tiles: tuple[tuple[int, int], ...] = ()
    """The same for panel.comp, whose sums, weights and one input must fit the vector registers."""
    attention_tile: tuple[int, int] = (6, 4)
    """Rows × vectors of attention's accumulators, if they are spread over the lanes."""
    accumulators: int = 32
    """The most accumulators that an invocation of `register` holds."""
    step: int = 64
    """The multiply-adds that an invocation of `register` should do in one step of its loop."""
    wide_pixels: int = 7
    """The pixels that an invocation of `depthwise` holds under a wide filter."""
    register_costs: RegisterCosts = RegisterCosts()
    fft_costs: FftCosts = FftCosts()
    team_invocations: int = 256
    """The largest workgroup of a norm or a reduction that leaves an invocation enough registers."""
    team_batch: int = 4
    """The loads that an invocation of a norm or a reduction has in flight."""
    held_vectors: int = 8
    """The most vectors of a norm's row that an invocation keeps in registers."""
    team_lanes: int = 32
    """The subgroup size of norms and reductions, given a choice. RDNA's shuffles across 64 lanes
    take several instructions.
    """
    divergent_addresses: int = 0
    """The subgroup size at which the driver crashes on a base address that differs among lanes."""
    byte_cost: float = 16
    """The cost of moving a byte if the chip's peak rates are unknown: see `Target.byte_cost`."""
    cores: int = 16
    """The core count to assume if the device reports none."""


_DESKTOP = Policy(tiles=ALL_TILES, shared=32 << 10, unroll=16, subgroup=32, team_invocations=512)
_PRE_TURING = replace(_DESKTOP, shared=42 << 10, collectives=True)
_RDNA = replace(_DESKTOP, shared=21 << 10, matrices=True, cores=32)
_INTEL = Policy(
    tiles=INTEL_TILES,
    banks=16,
    unroll=16,
    subgroup=8,
    matrix_accumulators=16,
    copies_accumulators=True,
    wide_pixels=4,
    team_lanes=8,  # Wider subgroups leave a lane too few registers for a batch of loads.
)
_MOBILE = Policy(direct="register", channels_last=False, banks=0, accumulators=16)
_CPU = Policy(measured=True, serial=True, direct="register")
_LAVAPIPE = replace(
    _CPU,
    lane_tiles=((4, 7), (3, 14), (2, 14), (2, 16), (2, 28), (1, 16), (1, 28)),
    exact_lane_tiles=((4, 4), (2, 7), (1, 8)),
    panel_tiles=((4, 6), (3, 8), (5, 5), (2, 12)),
    step=600,
    register_costs=RegisterCosts(0.2, 0.6, 1.5, 0.2, 10, 10),
    fft_costs=FftCosts(160, 210, 75),
    divergent_addresses=16,
    byte_cost=4,
)

POLICIES = {
    "pre-turing": _PRE_TURING,
    # With more loads in flight, NVK fails to build some norms.
    "pre-turing-nvk": replace(_PRE_TURING, team_batch=2, held_vectors=2),
    "turing+": replace(_DESKTOP, shared=42 << 10, matrices=True, matrix_accumulators=128, cores=48),
    "gcn": replace(_DESKTOP, subgroup=64, collectives=True),
    "rdna": _RDNA,
    "rdna-amd": replace(_RDNA, matrix_accumulators=32),  # Larger tiles are slow on AMD's compiler.
    "gen9": replace(_INTEL, wide_pixels=3, cores=3),
    "xe-lp": replace(_INTEL, shared=21 << 10, cores=6),
    "xe-hpg": replace(_INTEL, tiles=LARGE_INTEL_TILES, shared=32 << 10, cores=8),
    "xe2": replace(
        _INTEL,
        tiles=LARGE_INTEL_TILES,
        shared=32 << 10,
        subgroup=16,
        matrices=True,
        matrix_accumulators=32,
        cores=8,
    ),
    "mali": replace(_MOBILE, matrices=True, cores=8),
    "adreno": Policy(banks=0, unroll=16, accumulators=16, cores=4),
    "apple": Policy(cores=10),
    "videocore": replace(_MOBILE, byte_cost=4, cores=2),
    "lavapipe": _LAVAPIPE,
    # With 16 vector registers, larger tiles keep their accumulators in memory.
    "lavapipe-avx2": replace(
        _LAVAPIPE,
        lane_tiles=((2, 4), (2, 7), (2, 6), (3, 4), (4, 2), (1, 8), (1, 14)),
        exact_lane_tiles=((2, 4), (1, 4)),
        panel_tiles=((2, 6), (3, 4)),
        attention_tile=(6, 2),
        register_costs=_LAVAPIPE.register_costs._replace(input=0.5),
    ),
    "cpu": replace(
        _CPU,
        channels_last=False,
        accumulators=64,
        step=400,
        register_costs=RegisterCosts(30, 30, 8, 2, 20, 40),
        byte_cost=12,
    ),
    "unknown": Policy(),
}


@dataclass(frozen=True)
class Target:
    """All that kernel choice knows: a device as data, the user's switches and tuning records."""

    info: DeviceInfo
    switches: Switches = Switches()
    records: Records | None = None

    @property
    def row(self) -> str:
        """The name of the device's policy."""
        family = self.info.architecture
        if family == "lavapipe" and self.info.generation == "avx2":
            return "lavapipe-avx2"
        if family == "pre-turing" and self.info.driver.startswith("NVK"):
            return "pre-turing-nvk"
        own_driver = family == "rdna" and self.info.driver.startswith("AMD proprietary")
        return "rdna-amd" if own_driver else family

    @property
    def policy(self) -> Policy:
        return POLICIES[self.row]

    @property
    def cores(self) -> int:
        return self.info.cores or self.policy.cores

    @property
    def byte_cost(self) -> float:
        """The float32 multiply-adds that the device does in the time that it moves a byte."""
        peaks = self.info.peaks
        return 500 * peaks.tflops / peaks.gigabytes if peaks else self.policy.byte_cost

    @property
    def shuffles(self) -> bool:
        return self.info.shuffle and "collectives" not in self.switches.disabled

    @property
    def collectives(self) -> bool:
        wanted = self.policy.collectives or "collectives" in self.switches.forced
        return wanted and self.shuffles

    @property
    def subgroup(self) -> int:
        low, high = self.info.subgroup_range
        return (
            self.policy.subgroup if low <= self.policy.subgroup <= high else self.info.subgroup_size
        )

    @property
    def shared(self) -> int:
        return min(self.policy.shared, self.info.max_shared_memory)

    @property
    def one_address(self) -> bool:
        """Whether all lanes must load from one base address. The driver is the same whichever row
        a test poses as.
        """
        driver = POLICIES["lavapipe"] if self.info.driver.startswith("llvmpipe") else self.policy
        return self.info.subgroup_size == driver.divergent_addresses

    @property
    def lanes(self) -> int:
        size = self.info.subgroup_size
        return size if self.policy.lane_tiles and self.info.can_pin(size, size) else 1
