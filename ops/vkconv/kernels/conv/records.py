"""The tuner's winners on disk. docs/tuning.md describes the file."""

import functools
import hashlib
import json
import logging
import warnings
from pathlib import Path
from typing import Any

from vkconv.core.settings import SPIRV, TUNING_FILE
from vkconv.kernels.matmul.problem import RANKED_BY, Problem
from vkrt import DeviceInfo
from vkrt.files import replacing

log = logging.getLogger(__name__)

VERSION = 1


class Records:
    """One line of JSON for each winner, so that damage to the file costs only the lines it hits."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / TUNING_FILE
        try:
            lines = self._lines()
        except OSError as error:
            log.warning("the tuning records cannot be read: %s", error)
            lines = []
        records = (record for line in lines if (record := _parse(line)))
        self.configs = {_key(r): str(r.get("config")) for r in records if r["version"] == VERSION}

    def get(self, info: DeviceInfo, problem: Problem) -> str | None:
        """The name of the config that won, or else of the one that won with packed weights."""
        if not self.configs:
            return None
        own, packed = (_key(_record(info, p)) for p in (problem, problem._replace(repacks=False)))
        return self.configs.get(own) or self.configs.get(packed)

    def put(self, info: DeviceInfo, problem: Problem, config: str, seconds: float) -> None:
        from filelock import FileLock  # It takes longer to import than all of vkconv.

        record = _record(info, problem) | {"config": config, "seconds": seconds}
        self.configs[_key(record)] = config
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with (
                FileLock(self.path.with_suffix(".lock"), timeout=30),
                replacing(self.path) as scratch,
            ):
                kept = [
                    line
                    for line in self._lines()
                    if (old := _parse(line))
                    and (old["version"], _key(old)) != (VERSION, _key(record))
                ]
                scratch.write_text("\n".join([*kept, json.dumps(record)]) + "\n", "utf-8")
        except OSError as error:
            warnings.warn(
                f"the tuning result cannot be saved, and lasts only for this process: {error}. "
                "Set VKCONV_CACHE_DIR to a folder that can be written",
                RuntimeWarning,
                stacklevel=2,
            )

    def _lines(self) -> list[str]:
        return (
            self.path.read_text("utf-8-sig", "replace").splitlines() if self.path.exists() else []
        )


@functools.cache
def in_folder(folder: Path) -> Records:
    return Records(folder)


@functools.cache
def _shader_hash() -> str:
    return hashlib.sha256((SPIRV / "sources.json").read_bytes()).hexdigest()[:16]


def _record(info: DeviceInfo, problem: Problem) -> dict[str, Any]:
    fields = {name: getattr(problem, name) for name in RANKED_BY if name != "precision"}
    fields |= {"may_round": problem.precision == "half", "fast": problem.precision == "fast"}
    return {
        "version": VERSION,
        "device": info.name,
        "driver": info.driver,
        "shaders": _shader_hash(),
        "problem": fields,
    }


def _key(record: dict[str, Any]) -> str:
    """What must match for a record to be used. A flag that its problem lacks is false."""
    if isinstance(problem := record.get("problem"), dict):
        problem = {name: value for name, value in problem.items() if value is not False}
    where = [record.get(name) for name in ("device", "driver", "shaders")]
    return json.dumps([*where, problem], sort_keys=True)


def _parse(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if isinstance(record, dict) and "version" in record:
        return record
    log.debug("skipped a damaged tuning record: %r", line[:80])
    return None
