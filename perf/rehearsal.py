"""What a GPU's owner would run, without the GPU (`make rehearse`).

On a shim, gpu-report plans and records its full-size cases, but every result is wrong and so none
is timed. The CPU driver then takes the paths that time, beside PyTorch on the CPU.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import vkconv
from perf import report, shim
from perf.sweep import Side, SuiteSweep
from vkconv.measure import suites

_CARD = "navi31"  # NVK takes a timestamp that is never written for a lost device.
_OUT = shim.ROOT / "out/rehearsal"
_WRONG = ("gives a wrong result", "no config gives the right result")


def faults_on_a_shim(stored: report.Json) -> Iterator[str]:
    if not stored["complete"]:
        yield "gpu-report did not reach its end"
    for check in stored["checks"]:
        if check["passed"]:
            yield f"{check['name']} passed, though nothing executed"
        elif "Error" in check["error"]:
            yield f"{check['name']}: {check['error']}"
    yield from (why for why in report.failures(stored) if not any(map(why.__contains__, _WRONG)))


def _gpu_report(path: Path) -> Iterator[str]:
    done = shim.python(_CARD, "-m", "perf.gpu_report", "--minutes", "60", "--out", str(path))
    yield from [done.stderr[-3000:]] if done.returncode else faults_on_a_shim(report.load(path))


def _beside_pytorch(path: Path) -> Iterator[str]:
    device, cases = vkconv.device(), suites.SUITES["core"][-3:]
    sides, result = [Side(n, n) for n in ("auto", "tuned", "torch-cpu")], report.begin(device.info)
    for dtype, channels_last in (("float32", False), ("float16", True)):
        sweep = SuiteSweep("core", cases, sides, dtype, channels_last, seconds=0, tune_seconds=1)
        list(sweep.run(device, result, path))
    report.render(result, path)
    yield from report.failures(result)


def main() -> None:
    faults = [*_beside_pytorch(_OUT / "pytorch.json"), *_gpu_report(_OUT / "shim.json")]
    print(f"The reports are in {_OUT}.")
    sys.exit("\n".join(dict.fromkeys(faults)) or None)


if __name__ == "__main__":
    main()
