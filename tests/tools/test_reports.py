"""The timing tools and their reports. No test asserts a speed."""

import json
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import vkconv
from perf import compare, ggml, gpu_report, peers, processor, ratios, rehearsal, report
from perf.sweep import Side, SuiteSweep, cross
from vkconv.compiler import ceilings
from vkconv.kernels.policy import Target
from vkconv.measure import checks, config_checks, exact_checks, op_checks, tuning
from vkconv.measure.suites import Case

SAMPLES = Path(__file__).parent
WRONG_VKCONV = """
from types import SimpleNamespace
pack = lambda w: w
conv2d = lambda x, w, **options: SimpleNamespace(numpy=lambda: x)
"""


def test_a_sweep_saves_each_case_and_survives_a_refusal(device, tmp_path):
    path, result = tmp_path / "report.json", report.begin(device.info)
    sides = cross(["auto", "winograd"], ["off"], ["policy"])
    cases = [Case("a|b $x", (1, 4, 8, 8), (8, 4, 2, 2))] * 2
    next(SuiteSweep("own", cases, sides, seconds=0).run(device, result, path))
    (case,) = report.load(path)["sweeps"][0]["cases"]
    assert case["results"]["auto, collectives off"]["runs"][0] > 0
    assert "3×3" in case["results"]["winograd, collectives off"]["failure"]
    report.render(result, path)
    assert "| a\\|b $x " in path.with_suffix(".md").read_text("utf-8")
    assert path.with_suffix(".png").exists()


def test_each_run_passes_over_all_cases_and_tuning_happens_once(device, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "search", search := Mock(wraps=tuning.search))
    path, result = tmp_path / "report.json", report.begin(device.info)
    cases = [Case(f"n{n}", (n, 4, 8, 8), (8, 4, 2, 2)) for n in (1, 2)]
    sides = [Side(name, name) for name in ("tuned", "ort-cpu")]
    sweep = SuiteSweep("own", cases, sides, host=True, seconds=0, tune_seconds=0, runs=3)
    assert list(sweep.run(device, result, path)) == cases * 3
    for case in report.load(path)["sweeps"][0]["cases"]:
        assert [len(runs) for runs in report.times(case).values()] == [3, 3]
    assert search.call_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_ggml_takes_its_turns_with_a_checked_result(device, tmp_path, dtype):
    cases = [
        Case("grouped", (1, 4, 8, 8), (8, 2, 3, 3), groups=2),
        Case("strided", (2, 3, 9, 12), (5, 3, 3, 2), stride=2, padding=1),
        Case("depthwise", (1, 4, 8, 9), (4, 1, 3, 3), padding=1, groups=4),
    ]
    sides, result = [Side(name, name) for name in ("fast", "ggml")], report.begin(device.info)
    sweep = SuiteSweep("own", cases, sides, dtype, host=True, seconds=0, runs=2)
    list(sweep.run(device, result, tmp_path / "report.json"))
    assert report.failures(result) == ["ggml has no grouped convolution"]
    for case in result["sweeps"][0]["cases"][1:]:
        assert [len(runs) for runs in report.times(case).values()] == [2, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="the launcher needs a shell")
def test_without_ggml_the_sweep_says_why_and_goes_on(tmp_path, monkeypatch, capsys):
    (launcher := tmp_path / "ggml.sh").write_text(
        "#!/bin/sh\necho 'There is no apt.' >&2; exit 1\n"
    )
    launcher.chmod(0o755)
    monkeypatch.setattr(ggml, "LAUNCHER", launcher)
    ggml.process.cache_clear()
    found = peers.installed(vkconv.device().info, on_device=False)
    assert "ggml" not in found
    assert "ort-cpu" in found
    assert "ggml is left out: it ended with code 1: There is no apt." in capsys.readouterr().err


def test_each_own_side_has_its_ratios_over_the_peers():
    seconds = {"auto": 2, "fast": 1, "ggml": 20}
    case = {"name": "a", "flops": 1, "results": {s: {"runs": [t]} for s, t in seconds.items()}}
    sweep = {"suite": "own", "dtype": "float32", "layout": "NCHW", "timing": "host"}
    sweep |= {"sides": list(seconds), "peers": ["ggml"], "cases": [case, case]}
    text = report.markdown(report.begin(vkconv.device().info) | {"sweeps": [sweep]})
    text = re.sub(" +", " ", text)
    assert "| over fast | over ggml | fast over ggml |" in text
    assert "| geometric mean | | | | 0.50× | 10.00× | 20.00× |" in text


def test_a_report_names_the_processors_generation(monkeypatch):
    monkeypatch.setattr(processor.cpu, "brand_string", lambda: "AMD EPYC")
    monkeypatch.setattr(processor.cpu, "host", lambda: processor.cpu.TARGETS["zen3"])
    assert "AMD EPYC, Zen 3." in report.markdown(report.begin(vkconv.device().info))


def test_ratios_are_taken_within_each_run():
    cases = {
        "a": {"own": [1, 10, 1], "peer": [2, 10, 8]},
        "b": {"own": [1, 10, 1], "peer": [8, 10, 2]},
        "the peer cannot": {"own": [1, 10, 1]},
    }
    assert ratios.cells(cases["a"], ["own", "peer"]) == ["2.00× (1.00 to 8.00)"]
    assert dict(ratios.summaries(list(cases.values()), ["own", "peer"])) == {
        "geometric mean": ["4.00× (1.00 to 4.00)"],
        "least": ["2.00× (1.00 to 2.00)"],
    }
    assert "4.00× (1.00 to 4.00)" in ratios.markdown(cases, ["own", "peer"])


@pytest.mark.slow
def test_a_comparison_runs_each_trees_own_code(tmp_path):
    (tmp_path / "vkconv.py").write_text(WRONG_VKCONV)
    jobs = {"tiny": compare.convolution_job(Case("tiny", (1, 4, 8, 8), (8, 4, 2, 2)))}
    assert len(compare.race({"own": compare.ROOT}, jobs, 2, 0)["tiny"]["own"]) == 2
    with pytest.raises(SystemExit, match="other, tiny: a wrong result"):
        compare.race({"other": tmp_path}, jobs, 1, 0)
    with pytest.raises(SystemExit, match="imported"):
        compare.race({"empty": tmp_path / "empty"}, jobs, 1, 0)


def test_gpu_report_outlives_a_refused_check_and_a_clock_that_stands_still(
    device, tmp_path, monkeypatch
):
    monkeypatch.setattr(checks, "verdicts", Mock(side_effect=vkconv.OutOfMemoryError("full")))
    monkeypatch.setattr(op_checks, "GROUPS", {"one": op_checks.GROUPS["elementwise"][:1]})
    configs = config_checks.listing(Target(device.info))[:1]
    monkeypatch.setattr(config_checks, "listing", lambda target: configs)
    monkeypatch.setattr(device.runtime, "time", lambda record: 0.0)
    monkeypatch.setattr(ceilings, "_measured", {})
    monkeypatch.setattr(gpu_report, "_sweeps", lambda info: [])
    gpu_report.main(out=(path := tmp_path / "report.json"))
    stored = report.load(path)
    assert (stored["complete"], stored["ceilings"]) == (True, {"gflops": 0, "gbps": 0})
    refused = len(checks.CHECKS) + len(exact_checks.CHECKS)
    assert f"Checks: 3 passed, {refused} failed." in report.summary(stored)


def test_a_rehearsal_excuses_only_wrong_results():
    assert list(rehearsal.faults_on_a_shim(report.load(SAMPLES / "report-2.json"))) == [
        "one value, auto passed, though nothing executed",
        "VKCONV_DISABLE turns it off",
    ]


def test_a_report_of_version_1_opens_whole():
    stored = report.load(SAMPLES / "report-1.json")
    text = (SAMPLES / "report-1.json").read_text("utf-8")
    as_runs = json.loads(re.sub(r'"seconds": ([\d.]+)', r'"runs": [\1]', text))
    assert stored == as_runs | {"version": 2}
    assert "| 3.00× " in report.markdown(stored)
    assert "a CPU driver on 2 cores and not a GPU" in report.markdown(stored)


def test_a_report_of_version_2_opens():
    assert "| 3.00× (2.00 to 4.00) " in report.markdown(report.load(SAMPLES / "report-2.json"))


def test_a_report_of_another_version_is_refused(tmp_path):
    (path := tmp_path / "report.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(ValueError, match="version 1"):
        report.load(path)
