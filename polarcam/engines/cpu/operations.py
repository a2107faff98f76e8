"""OpenVINO, and the way in which our own kernels become operations of its graphs."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Importing OpenVINO reports the import to its makers, unless this module is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13, passes  # noqa: E402

__all__ = ["Kernel", "openvino", "opset13", "passes", "release"]

# The first array through OpenVINO's bindings lets go of the GIL within a C++ lock, so a second thread would deadlock.
opset13.constant(openvino.Tensor(np.zeros(1, np.float32), shared_memory=True).data).get_data()

Fill = Callable[..., None]


class Kernel(openvino.Op):  # type: ignore[misc]
    """Calls `fill` with the array of its output, then those of its inputs."""

    def __init__(self, inputs: list[Any], made: list["Kernel"], shape: Sequence[int], fill: Fill) -> None:
        """It adds itself to `made`, as do the copies that the runtime makes of it."""
        super().__init__(self)
        self._made, self._shape, self._fill = made, list(shape), fill
        made.append(self)
        self.set_arguments(inputs)
        self.constructor_validate_and_infer_types()

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.get_input_element_type(0), openvino.PartialShape(self._shape))

    def clone_with_new_inputs(self, inputs: list[Any]) -> "Kernel":
        return Kernel(inputs, self._made, self._shape, self._fill)

    def visit_attributes(self, _: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        self._fill(outputs[0].data, *(tensor.data for tensor in inputs))
        return True


def release(made: list[Kernel]) -> None:
    """OpenVINO never frees an operation written in Python, so each must let go of its weights and of its graph."""
    while made:
        operation = made.pop()
        operation.set_arguments([])
        operation.__dict__.clear()
