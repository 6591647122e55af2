"""`IOBinding`: the inputs and outputs of runs, each on the host or on the device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from vkconv.compiler.stages import map_tensors
from vkconv.core.context import Device
from vkconv.core.tensor import Tensor
from vkconv.onnx.errors import InvalidArgument
from vkconv.onnx.model import OnnxValue, as_tensor
from vkconv.onnx.options import ignored
from vkconv.onnx.values import OrtValue, at_pointer, borrowed

if TYPE_CHECKING:
    from vkconv.onnx.session import InferenceSession


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._names = [
            each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())
        ]
        self.inputs: dict[str, OrtValue] = {}
        self.targets: dict[str, OrtValue | str] = {}
        """For each output, the value to write into, or the device type of a new one."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        self.bind_ortvalue_input(name, OrtValue(borrowed(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, at_pointer(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._names:
            raise InvalidArgument(f"the model takes the inputs {self._names}, and not {name!r}")
        self.inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.targets[name] = device_type
        elif element_type is None or shape is None:
            raise ValueError("bind_output: with buffer_ptr, it needs element_type and shape")
        else:
            self.targets[name] = at_pointer(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were bound."""
        bound = [target for target in self.targets.values() if isinstance(target, OrtValue)]
        return list(self._results or bound)

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[object]:
        return [map_tensors(Tensor.numpy, value.content) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.targets.clear()
        self._results = []

    # Reading a value waits for it.
    synchronize_inputs = ignored("synchronize_inputs")
    synchronize_outputs = ignored("synchronize_outputs")

    def deliver(self, results: Sequence[OnnxValue], device: Device) -> None:
        """For the session: put a run's results where they are bound."""
        self._results = []
        for target, result in zip(self.targets.values(), results, strict=True):
            if isinstance(target, OrtValue):
                target.take(as_tensor(result))
                self._results.append(target)
            else:
                self._results.append(OrtValue.of_result(result, target, device))
