"""Rewrites an OpenVINO graph so that its 16-bit convolutions run as fast as this processor allows."""

import math
import sys
from typing import Any

from polarcam.core.stokes import Floats
from polarcam.engines.kernels.vectors import LANES
from polarcam.engines.kernels.winograd import convolve, kernel_spectra

# Importing OpenVINO reports the import to its makers, unless this module is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402

__all__ = ["Winograd", "openvino", "release", "use_bfloat16", "use_winograd"]

FEWEST_WINOGRAD_VALUES = 100_000  # below this, the call into Python costs more than it saves


def use_bfloat16(graph: Any) -> None:
    """Moves the float16 parts to bfloat16, the 16-bit type that x86 computes in."""
    for node in graph.get_ordered_ops():
        is_entry = node.get_type_name() in ("Constant", "Convert")
        if is_entry and node.get_output_element_type(0) == openvino.Type.f16:
            source = node.input_value(0) if node.get_type_name() == "Convert" else node.output(0)
            readers, converted = node.output(0).get_target_inputs(), opset13.convert(source, openvino.Type.bf16)
            for reader in readers:
                reader.replace_source_output(converted.output(0))
    graph.validate_nodes_and_infer_types()


class Winograd(openvino.Op):  # type: ignore[misc]
    """Takes a channels-last image, and optionally one to add to the result."""

    def __init__(self, inputs: list[Any], made: list["Winograd"], spectra: Floats, dilation: int, relu: bool) -> None:
        """It adds itself to `made`, as do the copies that the runtime makes of it."""
        super().__init__(self)
        self._made, self._settings = made, (spectra, dilation, relu)
        made.append(self)
        self.set_arguments(inputs)
        self.constructor_validate_and_infer_types()

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.get_input_element_type(0), self.get_input_partial_shape(0))

    def clone_with_new_inputs(self, inputs: list[Any]) -> "Winograd":
        return Winograd(inputs, self._made, *self._settings)

    def visit_attributes(self, _: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        spectra, dilation, relu = self._settings
        for index, (image, out) in enumerate(zip(inputs[0].data, outputs[0].data, strict=True)):
            convolve(image, spectra, dilation, inputs[1].data[index] if len(inputs) > 1 else None, out, relu=relu)
        return True


def release(made: list[Winograd]) -> None:
    """OpenVINO never frees an operation written in Python, so each must let go of its weights and of its graph."""
    while made:
        operation = made.pop()
        operation.set_arguments([])
        operation.__dict__.clear()


def _suits_winograd(node: Any) -> bool:
    if node.get_type_name() != "Convolution" or node.get_output_element_type(0) != openvino.Type.f16:
        return False
    (outputs, inputs, *size), settings = node.input_value(1).shape, node.get_attributes()
    keeps_shape = (
        outputs == inputs and settings["strides"] == [1, 1] and settings["pads_begin"] == settings["dilations"]
    )
    large = math.prod(node.shape) >= FEWEST_WINOGRAD_VALUES
    return size == [3, 3] and keeps_shape and not inputs % LANES and large


def _can_be_fused(node: Any) -> bool:
    """The kernel adds a whole image, and cannot broadcast a bias."""
    return node.get_type_name() in ("Relu", "Add") and all(port.get_shape() == node.shape for port in node.inputs())


def use_winograd(graph: Any, made: list[Winograd]) -> None:
    """For processors with no 16-bit arithmetic, on which OpenVINO convolves directly and takes over twice as long."""
    for node in filter(_suits_winograd, graph.get_ordered_ops()):
        last, images = node, [node.input_value(0)]
        readers = list(node.output(0).get_target_inputs())
        if len(readers) == 1 and _can_be_fused(readers[0].get_node()):
            last = readers[0].get_node()
            images += [port.get_source_output() for port in last.inputs() if port.get_index() != readers[0].get_index()]
        spectra = kernel_spectra(node.input_value(1).get_node().get_data())
        inputs = [opset13.transpose(image, [0, 2, 3, 1]).output(0) for image in images]
        fast = Winograd(inputs, made, spectra, node.get_attributes()["dilations"][0], last.get_type_name() == "Relu")
        last.output(0).replace(opset13.transpose(fast, [0, 3, 1, 2]).output(0))
