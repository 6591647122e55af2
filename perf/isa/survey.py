"""The part that runs on a card's driver: it makes a user's calls, and sees what they compile."""

import itertools
import logging.handlers
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import DTypeLike, NDArray

import vkconv
import vkrt
from perf.cards import CARDS
from perf.isa import executable, layers, listing
from perf.isa.layers import Layer
from vkconv.core import settings
from vkconv.core.weights import from_blocks
from vkconv.measure import op_checks
from vkrt.binding import CData, lib
from vkrt.pipelines import PreparedDispatch

_SYNTAX = {"radv": listing.AMD, "NVK": listing.NVIDIA, "Intel": listing.INTEL}


class Pipeline(NamedTuple):
    use: str
    """The first call that needed the pipeline."""
    shader: str
    figures: Counter[str]


class Multiply(NamedTuple):
    """The pipeline that does a layer's products."""

    config: str
    figures: Counter[str]
    """The driver's statistics, and for AMD, Intel and NVIDIA the main loop's counts."""
    assembly: str
    loop: str


class Survey(NamedTuple):
    counted: dict[Layer, Multiply]
    pipelines: list[Pipeline]
    """Every pipeline that was built."""


def survey(card: str, counted: Sequence[Layer], everything: bool) -> Survey:
    """With `everything`, also compile the nets suite and the other ops."""
    surveyor = _Surveyor(card)
    multiplies = {layer: surveyor.count(layer) for layer in counted}
    if everything:
        surveyor.compile_the_rest()
    return Survey(multiplies, list(surveyor.built.values()))


class _Probe(vkrt.Runtime):
    """A runtime that asks the compiler to keep its findings, and spares itself the uploads."""

    capture: int
    prepared: list[PreparedDispatch]

    def prepare(self, dispatch: vkrt.Dispatch) -> PreparedDispatch:
        self.prepared.append(self.pipelines.prepare(dispatch, self.capture))
        return self.prepared[-1]

    def upload(self, array: NDArray[Any], dtype: DTypeLike) -> vkrt.Buffer:
        return self.allocate(array.size * np.dtype(dtype).itemsize)


class _Surveyor:
    def __init__(self, card: str) -> None:
        self._instance = vkrt.Instance()
        executable.load_functions(self._instance.handle)
        self._sizes = [size.cores for name, size in CARDS.items() if name.split("-")[0] == card]
        info = replace(self._instance.devices[0], cores=CARDS[card].cores)
        self._driver = info.driver.split()[0]
        self._probe = _Probe(self._instance.physical[0], info)
        self.built: dict[CData, Pipeline] = {}
        self._log = logging.handlers.BufferingHandler(1000)
        logging.getLogger("vkconv").addHandler(self._log)
        logging.getLogger("vkconv").setLevel(logging.DEBUG)

    def count(self, layer: Layer) -> Multiply:
        self._log.flush()
        layer.run(self._device(with_assembly=True))
        self._note(str(layer))
        steps = self._probe.prepared
        main = max(layers.multiplying(step.dispatch for step in steps), key=lambda d: d.work)
        pipeline = next(step.pipeline for step in steps if step.dispatch is main)
        assembly = executable.assembly(self._probe.handle, pipeline)
        figures, loop = self.built[pipeline].figures, ""
        if syntax := _SYNTAX.get(self._driver):
            step = main.constants.get("BLOCK_T", 1)
            turns = int(step // main.constants.get("UNROLL", step))
            lines, counts = listing.main_loop(assembly, syntax, turns)
            figures, loop = figures + counts, "\n".join(lines)
        if syntax is listing.NVIDIA:
            figures += listing.nvidia_kernel(assembly)
        messages = (record.getMessage() for record in self._log.buffer)
        config = next(text for text in messages if " runs on " in text).partition(" runs on ")[2]
        return Multiply(config, figures, assembly, loop)

    def compile_the_rest(self) -> None:
        for use in self._calls():
            self._note(use)

    def _calls(self) -> Iterator[str]:
        convolutions = layers.nets() + layers.winograd() + layers.in_bytes()
        for cores, layer in itertools.product(self._sizes, convolutions):
            self._probe.info = replace(self._probe.info, cores=cores)
            layer.run(self._device())
            yield f"{layer}, {cores} cores"
        calls: list[layers.AttentionCall | layers.FusedCall | layers.RequantizedCall] = [
            *layers.attentions(),
            *layers.fused(),
            *map(layers.RequantizedCall, layers.LAYOUTS),
        ]
        for call in calls:
            call.run(self._device())
            yield str(call)
        examples = itertools.chain(*op_checks.GROUPS.values())
        for example, dtype in itertools.product(examples, layers.DTYPES):
            example.on(self._device(), dtype, fused=True)()
            yield f"{example.name} {dtype}"
        for kind, rows, dtype in itertools.product(("Q4_0", "Q8_0"), (1, 8, 512), layers.DTYPES):
            zeros = np.zeros((512, 4096), np.float32)
            blocks = gguf.quantize(zeros, gguf.GGMLQuantizationType[kind])
            x = vkconv.asarray(zeros[:rows], dtype, self._device())
            vkconv.linear(x, from_blocks(blocks, kind, zeros.shape))
            yield f"{kind} linear, {rows} rows {dtype}"

    def _device(self, with_assembly: bool = False) -> vkconv.Device:
        """A device with no plans, so that the next call prepares all that it needs."""
        self._probe.prepared = []
        self._probe.capture = lib.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        if with_assembly:
            self._probe.capture |= lib.VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
        return vkconv.Device(self._probe, settings.switches(), settings.cache_dir())

    def _note(self, use: str) -> None:
        for step in self._probe.prepared:
            if step.pipeline not in self.built:
                stats = executable.statistics(self._probe.handle, step.pipeline)
                figures = executable.figures(self._driver, stats)
                self.built[step.pipeline] = Pipeline(use, step.dispatch.shader.stem, figures)
