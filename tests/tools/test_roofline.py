"""`make perf NAME=roofline`, but for its networks, which need PyTorch."""

import pytest
import typer

import vkconv
from perf import roofline
from perf.floors import WORKLOADS
from tests.support.values import normal
from vkconv.compiler.roofline import Totals


def test_a_call_is_counted_over_all_its_plans(device):
    x, negated = normal(64, 64), vkconv.compile(lambda x: -x)
    run = roofline.counted(lambda: negated(negated(x)))
    assert (run.totals.dispatches, run.totals.moved_bytes) == (2, 4 * x.nbytes)
    assert run.pipelines == device.stats().pipelines == 1


def test_a_dispatch_outside_the_plans_is_not_lost(device):
    with pytest.raises(RuntimeError, match="1 dispatches ran, and the plans have 0"):
        roofline.counted(lambda: vkconv.relu(normal(4)))


@pytest.mark.parametrize(("vit", "mean", "missed"), [(1, "1.00", 0), (512, "2.00", 2)])
def test_the_goals_decide_the_exit_code(monkeypatch, capsys, vit, mean, missed):
    def planned(card, workload):
        over = vit if workload.name == "vit" else 1 if workload.is_in_mean else 1.3
        return roofline.CountedRun(Totals(80, 79, over * 1e6 * workload.floor_megabytes), 1, 0)

    monkeypatch.setattr(roofline, "_on_shim", planned)
    with pytest.raises(typer.Exit) as ended:
        roofline.main()
    printed = capsys.readouterr().out
    assert printed.count(f"**{mean}**") == 2
    assert all(each.title in printed for each in WORKLOADS)
    assert (printed.count("missed"), ended.value.exit_code) == (missed, missed > 0)
