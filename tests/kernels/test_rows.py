"""What the policy's rows for Intel and for AMD's own driver choose."""

import pytest

from tests.support.vendors import GPUS
from vkconv.kernels.conv.select import select
from vkconv.kernels.policy import POLICIES, Target
from vkconv.measure.benchmark import problem_of
from vkconv.measure.suites import Case

INTEL = ("skl", "tgl", "dg2", "mtl", "bmg")


def choice(gpu, dtype, channels_last=True, c=128, gradient=None):
    case = Case("", (32, c, 56, 56), (128, c, 3, 3), 1, 1)
    return next(select(problem_of(case, dtype, channels_last, gradient), Target(GPUS[gpu])))


@pytest.mark.parametrize("row", POLICIES)
def test_every_invocation_of_a_tile_gathers_whole_indices(row):
    """gemm.comp would compile any other tile, and load nothing for it."""
    for tile in POLICIES[row].tiles:
        teams, rest = divmod(tile.invocations, tile.p // 4)
        assert rest == tile.t % teams == 0, tile


@pytest.mark.parametrize("channels_last", [False, True])
def test_amds_own_driver_gets_smaller_matrix_tiles(channels_last):
    configs = [choice(gpu, "float16", channels_last) for gpu in ("navi31", "navi31-amd")]
    assert [each.block_k * each.block_p // each.invocations for each in configs] == [64, 32]


def test_of_intels_chips_only_xe2_takes_matrix_units():
    assert [gpu for gpu in INTEL if choice(gpu, "float16").algorithm == "coopmat"] == ["bmg"]


@pytest.mark.parametrize("gpu", INTEL)
def test_intel_runs_at_its_own_width_and_unrolls_only_a_plain_gather(gpu):
    plain = choice(gpu, "float32")
    assert plain.subgroup_size == GPUS[gpu].subgroup_range[0]
    assert plain.unroll == plain.block_t
    assert choice(gpu, "float32", c=126).unroll == 1
    assert choice(gpu, "float32", gradient="weight").multiply.unroll == 1
