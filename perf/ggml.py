"""ggml as a peer. Debian's build needs a newer C library, so it runs in a process of its own."""

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

import vkrt
from vkconv import DeviceInfo
from vkrt import binding

ROOT = Path(__file__).parent.parent
LAUNCHER = ROOT / "tools/ggml.sh"


class UnavailableError(Exception):
    """ggml could not be fetched or started, or has ended."""


class Process:
    """A `ggml_worker.Worker` on the same device and driver as vkconv."""

    def __init__(self, info: DeviceInfo) -> None:
        if sys.platform != "linux":
            raise UnavailableError("it is taken from Debian's packages for Linux")
        self._connection, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        command = [str(LAUNCHER), sys.executable, "-m", "perf.ggml_worker", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | {"GGML_VK_VISIBLE_DEVICES": str(_loader_index(info))},
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )
        weakref.finalize(self, _end, self._process, self._log)
        self.version, name = self.call("describe")
        if name != info.name:
            raise UnavailableError(f"it opened {name}, and not {info.name}")

    def call(self, method: str, *arguments: object) -> Any:
        try:
            self._connection.send((method, *arguments))
            answer = self._connection.recv()
        except (EOFError, OSError):
            process.cache_clear()  # ggml aborts on what it cannot do. The next case starts anew.
            code = self._process.wait()
            self._log.seek(0)
            last = self._log.read().strip().rpartition("\n")[2]
            raise UnavailableError(f"it ended with code {code}: {last}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


process = functools.cache(Process)


def _loader_index(info: DeviceInfo) -> int:
    """ggml counts all devices that the loader lists, and vkconv only those that it can use."""
    instance = vkrt.Instance()
    try:
        handles = binding.listing("VkPhysicalDevice", "vkEnumeratePhysicalDevices", instance.handle)
        return list(handles).index(instance.physical[info.index].handle)
    finally:
        instance.close()


def _end(worker: "subprocess.Popen[bytes]", log: Any) -> None:
    worker.kill()
    worker.wait()
    log.close()
