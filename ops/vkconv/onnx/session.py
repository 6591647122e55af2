"""`InferenceSession`."""

import contextlib
import copy
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from vkconv.compiler import flights
from vkconv.compiler.flights import Started, Turns
from vkconv.compiler.plans import Sharing
from vkconv.compiler.stages import StageSetup, map_tensors
from vkconv.core import context, parsing
from vkconv.core.context import Device
from vkconv.core.precision import PRECISIONS, Precision, parse_precision
from vkconv.onnx import feeds, loading, options, program
from vkconv.onnx.binding import IOBinding
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.model import Model, ModelMetadata, NodeArg, OnnxValue, needed
from vkconv.onnx.options import PROVIDER, SessionOptions, ignored
from vkconv.onnx.profile import Profile
from vkconv.onnx.program import OnnxProgram, OnnxStep, SessionRun
from vkconv.onnx.values import VULKAN, OrtValue, read

if TYPE_CHECKING:
    from vkconv.compiler.explain import Explanation
    from vkconv.onnx.files import Source

_State: TypeAlias = tuple[Model, int | str | Device | None, Precision, int | None]


class InferenceSession:
    """An ONNX model, from a path or from bytes, with the methods of onnxruntime's session.

    `precision="fast"` allows Winograd and the FFT, and "half" also runs a float32 model in float16,
    with float32 sums. `memory` is a budget of device memory, as in `vkconv.compile`. A session can
    be pickled, and opens its device in the process where it is first run.
    """

    def __init__(
        self,
        path_or_bytes: "Source",
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: int | str | Device | None = None,
        precision: str = "full",
        memory: int | None = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        given = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        own = {
            **given.added_providers.get(PROVIDER, {}),
            **options.own_options(providers, provider_options),
        }
        device = own.get("device_id") if device is None else device
        precision = own.get("precision", precision) if precision == "full" else precision
        precision = parse_precision("InferenceSession", precision)
        memory = parsing.budget("InferenceSession", memory)
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self.__setstate__((loading.load(path_or_bytes, given), device, precision, memory))
        # Programs read these two under onnxruntime's private names.
        self._sess_options = given
        self._model_path = path
        self._profile = Profile(given.profile_file_prefix) if given.enable_profiling else None
        if device is not None:
            context.device(device)

    def __getstate__(self) -> _State:
        which = self._device.info.index if isinstance(self._device, Device) else self._device
        return self._model, which, self._precision, self._memory

    def __setstate__(self, state: _State) -> None:
        self._model, self._device, self._precision, self._memory = state
        self._sess_options, self._profile = SessionOptions(), None
        self.sharing = Sharing()
        self._overridden = functools.cache(functools.partial(loading.overridden, self._model))
        self._overridden(frozenset())
        self._programs: dict[Hashable, OnnxProgram] = {}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._model.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return options.get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        own = {
            "device_id": str(context.device(self._device).info.index),
            "precision": self._precision,
        }
        return {name: own if name == PROVIDER else {} for name in self.get_providers()}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        own = options.own_options(providers, provider_options)
        precision = own.get("precision", self._precision)
        self._precision = parse_precision("set_providers", precision)
        if "device_id" in own:
            self._device = context.device(own["device_id"])

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: object = None,
    ) -> list[Any]:
        """These outputs, or all. The first run on each set of input shapes makes a plan."""
        with self._profiled():
            results = self._run(self._new_run(run_options), output_names, input_feed, fetch=True)
            return [*map(read, results)]

    def map(
        self,
        output_names: Sequence[str] | None,
        input_feeds: Iterable[Mapping[str, object]],
        run_options: object = None,
    ) -> Iterator[list[Any]]:
        """What `run` gives for each feed, with several runs in flight.

        Each feed is copied as it is taken. An error comes in the place of its feed's outputs.
        """
        if self._memory is not None:  # The budget is for one run at a time.
            return (self.run(output_names, feed, run_options) for feed in input_feeds)
        start = functools.partial(self._start_on_copies, output_names, run_options)
        return flights.in_order(start, input_feeds)

    def start(self, feed: Mapping[str, object]) -> Started[list[OnnxValue]]:
        """For the commands: queue a run. Its tensors may share memory, so only read them."""
        with self._prepared(self._new_run(None), None, feed) as (own, inputs):
            return Started(own.turns(inputs, fetch=False))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        """The results stay on the device."""
        run = self._new_run(run_options)
        results = self._run(run, output_names, input_dict_ort_values)
        return [OrtValue.of_result(result, VULKAN, run.setup.device) for result in results]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        if not iobinding.targets:
            raise InvalidArgument("run: no output is bound")
        run = self._new_run(run_options)
        iobinding.deliver(self._run(run, [*iobinding.targets], iobinding.inputs), run.setup.device)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Another thread runs the model, and then `callback(results, user_data, error)`."""

        def work() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:  # There is no caller to raise it to.
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def explain(self, input_feed: Mapping[str, object], *, timed: bool = False) -> "Explanation":
        """Each stage's plan, and the host's work between them. All but the last stage run."""
        steps: dict[OnnxStep, str] = {}
        run = self._new_run(None)._replace(explained=steps, timed=timed)
        with self._prepared(run, None, input_feed) as (own, inputs):
            own.explain(inputs)
        return program.explanation([*steps.values()])

    def foresee(self, input_feed: Mapping[str, object]) -> list[Any] | None:
        """For the commands: zeros in the place of the outputs, or None if it would have to run."""
        with self._prepared(self._new_run(None), None, input_feed) as (own, inputs):
            results = own.foresee(inputs)
        return results and [*map(read, results)]

    def end_profiling(self) -> str:
        """The name of the profile that it writes, if `enable_profiling` was set."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def get_tuning_results(self) -> list[object]:
        """There are none of onnxruntime's kind. `vkconv tune` keeps its own."""
        return []

    set_tuning_results = ignored("set_tuning_results")
    enable_fallback = ignored("enable_fallback")
    disable_fallback = ignored("disable_fallback")
    set_ep_dynamic_options = ignored("set_ep_dynamic_options")
    release_captured_graph = ignored("release_captured_graph")

    def _new_run(self, run_options: object) -> SessionRun:
        precision = min(self._precision, self._model.loosest, key=PRECISIONS.index)
        setup = StageSetup(context.device(self._device), self.sharing, precision, self._memory)
        return SessionRun(setup, run_options)

    def _profiled(self) -> contextlib.AbstractContextManager[None]:
        return self._profile.running() if self._profile else contextlib.nullcontext()

    def _run(
        self,
        run: SessionRun,
        names: Sequence[str] | None,
        feed: Mapping[str, object],
        fetch: bool = False,
    ) -> list[OnnxValue]:
        with self._prepared(run, names, feed) as (own, inputs):
            return feeds.owned(flights.finished(own.turns(inputs, fetch)), inputs.values())

    def _start_on_copies(
        self, names: Sequence[str] | None, run_options: object, feed: Mapping[str, object]
    ) -> Started[list[Any]]:
        with self._prepared(run := self._new_run(run_options), names, feed) as (own, inputs):
            held = functools.partial(flights.held, device=run.setup.device)
            copies = {name: map_tensors(held, value) for name, value in inputs.items()}
            return Started(self._turns(own, copies))

    def _turns(self, own: OnnxProgram, inputs: dict[str, OnnxValue]) -> Turns[list[Any]]:
        with self._profiled():
            results = yield from own.turns(inputs, fetch=True)
            return [*map(read, feeds.owned(results, inputs.values()))]

    @contextlib.contextmanager
    def _prepared(
        self, run: SessionRun, names: Sequence[str] | None, feed: Mapping[str, object]
    ) -> Iterator[tuple[OnnxProgram, dict[str, OnnxValue]]]:
        overrides, outputs = key = self._overrides(feed), self._outputs(names)
        model, device = self._overridden(overrides), run.setup.device
        inputs = {i.name: feeds.checked(i, feed.get(i.name), device) for i in model.inputs}
        if key not in self._programs:
            by_name = {each.name: each for each in model.outputs}
            chosen = [by_name[name] for name in outputs]
            part = model.derived(
                "outputs", outputs, outputs=chosen, nodes=needed(model.nodes, outputs)
            )
            self._programs.setdefault(key, OnnxProgram(part))
        token = program.current_run.set(run)
        try:
            yield self._programs[key], inputs
        finally:
            program.current_run.reset(token)

    def _outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        known = [output.name for output in self._model.outputs]
        if isinstance(names, str):
            raise TypeError(f"run: output_names must be a list of names or None, got {names!r}")
        if unknown := [name for name in names or () if name not in known]:
            raise InvalidArgument(f"run: the model has the outputs {known}, and not {unknown}")
        return tuple(names or known)

    def _overrides(self, feed: Mapping[str, object]) -> frozenset[str]:
        """Check the names in a feed. Returns those of the initializers among them."""
        model = self._model
        names = [each.name for each in model.inputs]
        if not isinstance(feed, Mapping):
            raise TypeError(
                f"run: input_feed must be a dict with {names}, got {type(feed).__name__}"
            )
        overrides = frozenset([each.name for each in model.overridable if each.name in feed])
        required = {each.name for each in model.inputs if not each.type.startswith("optional(")}
        if not required <= feed.keys() <= {*names, *overrides}:
            raise InvalidArgument(f"run: the model takes the inputs {names}, and got {[*feed]}")
        return overrides
