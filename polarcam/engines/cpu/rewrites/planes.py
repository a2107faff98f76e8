"""Puts `kernels.planes` in the place of blurs, shifts and means."""

import math
from typing import Any

import numpy as np

from polarcam.engines.cpu.operations import Kernel, openvino
from polarcam.engines.cpu.rewrites.nodes import large_nodes
from polarcam.engines.kernels.planes import PlaneFilter
from polarcam.polarimetry.stokes import Floats

MOST_THIN_TAPS = 64
REGISTER_CHANNELS = 8  # OpenVINO is quick with multiples of these


def _thin_kernels(node: Any) -> Floats | None:
    """The (outputs, inputs, rows, columns) kernels of a convolution or a mean that `PlaneFilter` does better."""
    settings, channels = node.get_attributes(), node.input_value(0).shape[1]
    if channels % REGISTER_CHANNELS == 0 or any(settings["pads_begin"] + settings["pads_end"]):
        return None
    if node.get_type_name() == "AvgPool":
        kernels = np.full((channels, 1, 1, *settings["kernel"]), 1 / math.prod(settings["kernel"]))
    elif (weights := node.input_value(1).get_node()).get_type_name() == "Constant":
        kernels = weights.get_data()
    else:
        return None
    if kernels.ndim == 5:  # in groups
        kernels = np.einsum("goiyx,gh->gohiyx", kernels, np.eye(len(kernels))).reshape(-1, channels, *kernels.shape[3:])
    return kernels if np.count_nonzero(kernels) <= MOST_THIN_TAPS * len(kernels) and kernels[0, 0].size > 1 else None


def use_plane_filters(graph: Any, made: list[Kernel]) -> None:
    """OpenVINO interleaves the channels to convolve them. With odd counts, that and each later split are slow."""
    for node in (node for kind in ("Convolution", "GroupConvolution", "AvgPool") for node in large_nodes(graph, kind)):
        if node.get_element_type() == openvino.Type.f32 and (kernels := _thin_kernels(node)) is not None:
            image, settings = node.input_value(0), node.get_attributes()
            stride, dilation = settings["strides"][0], settings.get("dilations", [1])[0]
            fill = PlaneFilter(kernels, tuple(image.shape)[2:], stride=stride, dilation=dilation)
            node.output(0).replace(Kernel([image], made, node.shape, fill).output(0))
