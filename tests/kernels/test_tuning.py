"""The tuner and its file."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest

import vkconv
from tests.support.values import assert_conv, normal
from vkconv.compiler import plan
from vkconv.kernels.conv import records, select
from vkconv.measure import benchmark, tuning
from vkconv.measure.suites import Case
from vkconv.measure.trial import ConfigPlan

CASE = Case("", (1, 4, 8, 8), (8, 4, 2, 2))
PROBLEM, INFO = benchmark.problem_of(CASE), vkconv.DeviceInfo()


def convolve():
    return assert_conv(normal(*CASE.x), normal(*CASE.w), activation="relu")


def chosen(device, algorithm="auto"):
    return next(select.select(PROBLEM, plan.target_of(device), algorithm))


def test_tuning_starts_only_when_asked_and_is_stored(device, tmp_path):
    convolve()
    assert not (tmp_path / "tuning.jsonl").exists()
    vkconv.tune(convolve, seconds=1)
    with_an_array = PROBLEM._replace(repacks=True)
    winner = records.Records(tmp_path).get(device.info, with_an_array)
    assert str(next(select.select(with_an_array, plan.target_of(device)))) == winner
    assert records.Records(tmp_path).get(device.info, PROBLEM) is None
    convolve()


def test_a_record_overrules_the_policy_but_not_the_caller(device):
    config = select.KERNELS["gemm"].configs(PROBLEM, plan.target_of(device))[-1]
    records.in_folder(device.cache_dir).put(device.info, PROBLEM, str(config), 1)
    assert chosen(device) == config
    assert chosen(device, "register").algorithm == "register"


def test_a_record_serves_only_a_precision_that_allows_its_config(device):
    target, stored = plan.target_of(device), records.in_folder(device.cache_dir)
    full = benchmark.problem_of(Case("", (1, 4, 8, 8), (8, 4, 3, 3)))
    fast, half = full._replace(precision="fast"), full._replace(precision="half")
    winograd = select.KERNELS["winograd"].configs(full, target)[-1]
    for problem in (full, fast):
        stored.put(device.info, problem, str(winograd), 1)
    assert next(select.select(fast, target)) == winograd
    assert next(select.select(full, target, "winograd")) == winograd
    assert "winograd" not in {config.algorithm for config in select.select(full, target)}
    assert stored.get(device.info, half) is None
    only_fast = fast._replace(batch=2)
    stored.put(device.info, only_fast, str(winograd), 1)
    assert next(select.select(only_fast._replace(precision="full"), target)).algorithm != "winograd"


def test_a_record_for_full_serves_fast_unless_it_would_keep_winograd_out(device):
    target, stored = plan.target_of(device), records.in_folder(device.cache_dir)
    deep = benchmark.problem_of(Case("", (1, 512, 64, 64), (512, 512, 3, 3), 1, 1))
    for problem, algorithm in ((PROBLEM, "gemm"), (deep, "winograd")):
        config = select.KERNELS["gemm"].configs(problem, target)[-1]
        stored.put(device.info, problem, str(config), 1)
        taken = next(select.select(problem._replace(precision="fast"), target))
        assert (taken.algorithm, taken == config) == (algorithm, algorithm == "gemm")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_record_for_half_serves_full_only_in_float16(device, dtype):
    target, problem = plan.target_of(device), benchmark.problem_of(CASE, dtype)
    config, half = (
        select.KERNELS["gemm"].configs(problem, target)[-1],
        problem._replace(precision="half"),
    )
    records.in_folder(device.cache_dir).put(device.info, half, str(config), 1)
    assert (next(select.select(problem, target)) == config) == (dtype == "float16")


def test_a_config_that_no_longer_exists_is_passed_over(device):
    records.in_folder(device.cache_dir).put(device.info, PROBLEM, "gemm 7x7x7", 1)
    convolve()


def test_a_fast_wrong_candidate_never_wins(device, monkeypatch):
    honest, build = next(select.select(PROBLEM, plan.target_of(device))), ConfigPlan.__init__

    def idle_unless_honest(self, device, problem, config):
        build(self, device, problem, honest)
        if config != honest:
            self.program.steps.clear()

    monkeypatch.setattr(ConfigPlan, "__init__", idle_unless_honest)
    with pytest.warns(RuntimeWarning, match="gives a wrong result"):
        outcome = tuning.search(device, PROBLEM, 3)
    assert (outcome.winner, outcome.tried) == (honest, 1)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "60"])
def test_a_bad_budget(seconds):
    with pytest.raises(ValueError, match="seconds must be a positive number"):
        vkconv.tune(convolve, seconds=seconds)


def test_the_key_has_device_driver_shaders_and_problem(tmp_path, monkeypatch):
    stored = records.Records(tmp_path)
    stored.put(INFO, PROBLEM, "won", 1)
    assert stored.get(INFO, PROBLEM) == "won"
    assert stored.get(dataclasses.replace(INFO, name="other"), PROBLEM) is None
    assert stored.get(dataclasses.replace(INFO, driver="newer"), PROBLEM) is None
    assert stored.get(INFO, PROBLEM._replace(x_size=2)) is None
    monkeypatch.setattr(records, "_shader_hash", lambda: "other")
    assert stored.get(INFO, PROBLEM) is None


# What earlier releases wrote. Each line's config is a key of RELEASED_PROBLEMS.
RELEASED = "".join(
    (Path(__file__).parent / name).read_text()
    for name in ("tuning-1.jsonl", "tuning-1-flags.jsonl")
)
RELEASED_PROBLEMS = {
    "register 8x4 step 64": PROBLEM,
    "gradient": PROBLEM._replace(gradient=True),
    "repacks": PROBLEM._replace(repacks=True),
    "half": PROBLEM._replace(precision="half"),
    "fast": PROBLEM._replace(precision="fast"),
    "fast, repacks": PROBLEM._replace(precision="fast", repacks=True),
}


@pytest.mark.parametrize("line", RELEASED.splitlines(), ids=list(RELEASED_PROBLEMS))
def test_a_file_of_version_1_opens_and_a_rewrite_replaces_one_record(tmp_path, monkeypatch, line):
    (path := tmp_path / "tuning.jsonl").write_text(RELEASED.replace("\n", "\r\n"), "utf-8-sig")
    saved = json.loads(line)
    monkeypatch.setattr(records, "_shader_hash", lambda: saved["shaders"])
    stored, problem = records.Records(tmp_path), RELEASED_PROBLEMS[saved["config"]]
    assert stored.get(INFO, problem) == saved["config"]
    stored.put(INFO, problem, "won", 1)
    assert path.read_text().splitlines()[:-1] == [
        each for each in RELEASED.splitlines() if each != line
    ]
    assert records.Records(tmp_path).get(INFO, problem) == "won"


def test_released_records_are_kept_when_others_are_written(tmp_path):
    (path := tmp_path / "tuning.jsonl").write_text(RELEASED)
    records.Records(tmp_path).put(INFO, PROBLEM, "won", 1)
    assert path.read_text().splitlines()[:-1] == RELEASED.splitlines()


def test_truncation_costs_one_record_and_other_versions_are_kept(tmp_path):
    path, other = tmp_path / "tuning.jsonl", PROBLEM._replace(batch=2)
    path.write_text('{"version": 2, "anything": 1}\n')
    for problem in (PROBLEM, other):
        records.Records(tmp_path).put(INFO, problem, "won", 1)
    path.write_bytes(path.read_bytes()[:-20])
    reopened = records.Records(tmp_path)
    assert (reopened.get(INFO, PROBLEM), reopened.get(INFO, other)) == ("won", None)
    reopened.put(INFO, other, "again", 1)
    assert [json.loads(line)["version"] for line in path.read_text().splitlines()] == [2, 1, 1]


def test_two_processes_lose_no_record(tmp_path):
    code = """if True:
        import pathlib, sys, vkconv
        from vkconv.kernels.conv import records; from vkconv.kernels.matmul import problem
        stored = records.Records(pathlib.Path(sys.argv[1]))
        for batch in range(40):
            one = problem.Problem(batch=batch, c=1, k=1, image=(1, 1, 1), output=(1, 1, 1))
            stored.put(vkconv.DeviceInfo(name=sys.argv[2]), one, "won", 1)
    """
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len((tmp_path / "tuning.jsonl").read_text().splitlines()) == 80


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path):
    (tmp_path / "home").touch()  # Unlike a mode, a file in the way also stops root.
    stored = records.Records(tmp_path / "home" / "cache")
    with pytest.warns(RuntimeWarning, match="cannot be saved.*VKCONV_CACHE_DIR"):
        stored.put(INFO, PROBLEM, "won", 1)
    assert stored.get(INFO, PROBLEM) == "won"
