"""Calls within a budget of device memory."""

import gc
import re

import vkconv
import vkrt


class PlanningRuntime(vkrt.Runtime):
    """It allocates as usual, but its dispatches have no workgroups. So results are garbage."""

    def prepare(self, dispatch):
        return super().prepare(dispatch._replace(grid=(0, 1, 1)))


def with_peak(call):
    """Its result, and the most bytes that it added to the default device."""
    device = vkconv.device()
    gc.collect()
    device.synchronize()
    before = device.stats().bytes_in_use
    device.reset_peak()
    result = call()
    return result, device.stats().peak_bytes - before


def least_budget(error):
    return int(re.search(r"would do is ([\d,]+) bytes", str(error))[1].replace(",", ""))


def tile_count(explanation):
    found = re.search(r"Tiled: \d+ stages?, (\d+) tiles?", explanation)
    return int(found[1]) if found else 0
