"""The instruction counter and its goals, on short listings in each compiler's own syntax."""

from collections import Counter

import pytest

from perf import shim
from perf.cards import CARDS
from perf.isa import faults, goals, layers, listing, packets
from perf.isa.layers import ConvCall
from perf.isa.survey import Multiply, Pipeline, Survey
from perf.isa.waves import Occupancy

AMD = """
BB0:
    v_fma_f32 v0, v1, v2, v3
    s_cbranch_scc1 BB3
BB1:
    global_load_b128 v[8:11], v4, s[0:1]                        ; dc5e0000 08000004
    ds_load_b128 v[8:11], v4
    s_cbranch_execz BB2
    v_dual_cndmask_b32 v7, v7, v9 :: v_dual_add_nc_u32 v10, 1, v6
BB2:
    v_add_nc_u32_e32 v4, v4, v5
    PRODUCT
    s_branch BB1                                                ; bfa0fce0
BB3:
    v_mul_f32 v0, v0, v0
    s_cbranch_scc0 BB3
"""
WMMA = "v_wmma_f32_16x16x16_f16 v[72:79], v[168:175], v[152:159], v[72:79]"
NVIDIA = """
block.u 0 L3 [] -> {
      r14..16   = ld.global.a64.strong.gpu.b64 [r14..16], pT       // delay=2 wr:0
} -> [1]
block.u 1 L34 [0, 1] -> {
      r14..16   = ld.global.a64.constant.b64 [r14..16], pT         // delay=2 wr:0
      r127      = ld.shared.strong.cta.b32 [r124+0x2200], pT       // delay=2 wr:0
      ur0       = iadd3 ur0 0x1 rZ                                 // delay=1
      r128      = movm.16.m8n8.trans r127                          // delay=2 wt=000001
      r116..120 = hmma.m16n8k16.f32 r140..144 r128..130 r116..120  // delay=1 wt=001010
@!p0              bra pT L34                                       // delay=1
} -> [1, 2]
"""
INTEL = """
mad(8)          g1<1>F          g2<8,8,1>F      g3<8,8,1>F      g4<1,1,1>F { align1 1Q };
LABEL4:
(-f0.0) sel(8)  g119<1>UD       g118<8,8,1>UD   0x00000000UD    { align1 1Q @1 };
mad(8)          g9<1>D          g2<8,8,1>D      g3<8,8,1>D      g4<1,1,1>W { align1 1Q };
sync nop(1)                     null<0,1,0>UB                   { align1 WE_all 1N @1 };
send(8)         g5UD            g55UD           nullUD          0x044460fd                0x00000000
                hdc1 MsgDesc: (DC A64 untyped surface read, Surface = 253, SIMD8) mlen 2 { align1 };
                ugm MsgDesc: ( load, a64, d32, V4, L1STATE_L3MOCS dst_len = 4 ) { align1 1H };
LABEL3:
add(8)          g127<1>D        g92<8,8,1>D     1D              { align1 1Q compacted };
                hdc1 MsgDesc: (untyped surface read, Surface = 254, SIMD8) mlen 1 { align1 1Q };
                slm MsgDesc: ( load, a32, d32, V4, L1STATE_L3MOCS dst_len = 4 ) { align1 1H };
mad(8)          g95<1>F         g13<8,8,1>F     g53<8,8,1>F     g57<1,1,1>F { align1 1Q };
(-f0.0) while(8) JIP:  LABEL3                                   { align1 1Q };
                slm MsgDesc: ( store, a32, d32, V4, L1STATE_L3MOCS dst_len = 0 ) { align1 1H };
while(8)        JIP:  LABEL4                                    { align1 1Q };
"""
NHWC = ConvCall("3x3", "float16", "NHWC", "coopmat")
AT_THE_GOAL = {
    "navi31": Counter({"matrix": 32, "other": 150, "pairs": 6, "shared reads": 96, "loads": 8}),
    "ampere": Counter({"matrix": 32, "other": 150, "shared reads": 12, "loads": 8}),
}


def amd(product):
    return listing.main_loop(AMD.replace("PRODUCT", product), listing.AMD).counts


def faults_of(card, layer, figures):
    return list(faults.of_survey(card, Survey({layer: Multiply("", figures, "", "")}, [])))


@pytest.mark.parametrize(
    ("product", "counts"),
    [
        (WMMA, {"matrix": 1}),
        ("v_dot2c_f32_f16_e32 v0, v1, v2", {"dot": 1}),
        ("v_dot4c_i32_i8 v0, v1, v2", {"dot": 1}),
        ("v_fma_mix_f32 v0, v1, v2, v0", {"fma": 1}),
        ("v_dual_fmac_f32 v0, v1, v2 :: v_dual_fmac_f32 v3, v4, v5", {"fma": 2}),
    ],
)
def test_only_the_main_loop_is_counted(product, counts):
    assert +amd(product) == counts | {"other": 3, "pairs": 1, "shared reads": 1, "loads": 1}


def test_a_dual_issued_pair_is_one_instruction_but_two_operations():
    assert goals.ratios(amd(WMMA))["other per 16"] == 16 * 2
    assert goals.ratios(amd("v_fmac_f32_e32 v0, v1, v2")) == {"share": 1 / 4}


def test_nvidias_listing():
    counts = listing.main_loop(NVIDIA, listing.NVIDIA).counts
    assert +counts == {"matrix": 1, "other": 1, "shared reads": 1, "loads": 1}
    assert listing.nvidia_kernel(NVIDIA) == {"movm": 1, "strong loads": 1}


def test_intels_listing_with_an_inner_loop_of_known_turns():
    counts = listing.main_loop(INTEL, listing.INTEL, inner_turns=4).counts
    assert +counts == {"fma": 4, "other": 2 + 4, "shared reads": 2 * 4, "loads": 2}
    assert listing.main_loop(INTEL, listing.INTEL).counts["inner loops"] == 1
    matrices = INTEL.replace("mad(8)          g95", "dpas.8x8(16) g95")
    assert listing.main_loop(matrices, listing.INTEL).counts["matrix"] == 1


def test_an_epilogue_that_lies_among_the_loops_lines_is_not_counted():
    counts = amd(f"{WMMA}\ns_cbranch_scc1 BB9\nv_cvt_f16_f32 v0, v0\ns_endpgm\nBB9:")
    assert counts == amd(WMMA)


def test_a_loop_within_the_main_loop_fails_a_count():
    counts = amd(f"BB9:\n{WMMA}\ns_cbranch_scc1 BB9")
    assert (counts["loads"], counts["inner loops"]) == (1, 1)
    assert "holds another loop" in faults_of("navi31", NHWC, counts)[0]


@pytest.mark.parametrize("assembly", ["", WMMA, AMD, NVIDIA.replace("hmma", "renamed")])
def test_no_goal_is_met_by_a_listing_without_a_main_loop(assembly):
    for syntax in (listing.AMD, listing.NVIDIA, listing.INTEL):
        counts = listing.main_loop(assembly, syntax).counts
        assert all(faults_of(card, layer, counts) for card, layer in goals.GOALS)


@pytest.mark.parametrize(
    ("card", "kind"),
    [
        *(("navi31", kind) for kind in ("other", "shared reads", "loads")),
        *(("ampere", kind) for kind in ("movm", "strong loads", "shared reads")),
    ],
)
def test_one_instruction_too_many_is_a_fault(card, kind):
    assert faults_of(card, NHWC, AT_THE_GOAL[card]) == []
    (fault,) = faults_of(card, NHWC, AT_THE_GOAL[card] + Counter([kind]))
    assert fault.startswith(f"{card}, {NHWC}: {kind}")


@pytest.mark.parametrize(
    ("dtype", "kind", "least"), [("float16", "dot", 80), ("float32", "fma", 88)]
)
def test_a_share_under_its_goal_is_a_fault(dtype, kind, least):
    layer = ConvCall("3x3", dtype, "NHWC", "gemm")
    figures = Counter({kind: least, "other": 100 - least, "shared reads": 1, "loads": 1})
    assert faults_of("navi21", layer, figures) == []
    assert "share" in faults_of("navi21", layer, figures + Counter(["other"]))[0]


def test_every_goal_is_on_a_layer_that_is_counted():
    for card, layer in goals.GOALS:
        assert card in shim.NAMES
        assert layer in layers.counted(CARDS[card])


def test_a_spill_is_a_fault():
    survey = Survey({}, [Pipeline("relu", "chain", Counter(spills=1))])
    assert list(faults.of_survey("m1", survey)) == ["m1, relu: chain spills"]


def test_an_idle_core_is_a_fault():
    launches = [Occupancy(NHWC, "gemm", workgroups, 8) for workgroups in (7, 8, 10)]
    assert [each.last_wave for each in launches] == [7 / 8, 1, 2 / 8]
    assert launches[-1].all_waves == 10 / 16
    (fault,) = faults.of_launches("m1", launches)
    assert "7 workgroups for 8 cores" in fault


def test_only_the_gaps_within_a_submission_count():
    launch, wait = "DISPATCH_DIRECT:\n", "EVENT_TYPE = CS_PARTIAL_FLUSH\n"
    flush = "\x1b[1;36mRELEASE_MEM\x1b[0m:\n"
    submission = "Main IB begin\n" + launch + wait + launch + wait + flush + launch + launch + flush
    dump = f"{submission}The packets of a replay\n{submission}{submission}"
    assert packets.gaps(dump) == {"a replay": packets.Gaps(waits=4, flushes=2)}
