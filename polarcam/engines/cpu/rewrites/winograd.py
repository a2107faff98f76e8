"""Puts `kernels.winograd` in the place of 3 x 3 convolutions."""

import math
from typing import Any

from polarcam.core.vectors import LANES
from polarcam.engines.cpu.operations import Kernel, opset13
from polarcam.engines.cpu.rewrites.nodes import large_nodes, sources_of
from polarcam.engines.kernels.winograd import convolve, kernel_spectra
from polarcam.polarimetry.stokes import Floats

TO_CHANNELS_LAST, FROM_CHANNELS_LAST = [0, 2, 3, 1], [0, 3, 1, 2]
ARITHMETIC = {"Add": opset13.add, "Multiply": opset13.multiply}


def _winograd_input(node: Any) -> tuple[Any, bool] | None:
    """For a 3 x 3 convolution that keeps its image's size: that image, and whether its rim is extended."""
    (outputs, inputs, *size), settings = node.input_value(1).shape, node.get_attributes()
    if size != [3, 3] or settings["strides"] != [1, 1] or inputs % LANES or outputs % LANES:
        return None
    if settings["pads_begin"] == settings["dilations"]:
        return node.input_value(0), False
    padding = sources_of(node, "Pad")
    if padding and padding[0].get_attributes()["pad_mode"] == "edge":
        image = padding[0].input_value(0)
        return (image, True) if list(image.shape)[2:] == list(node.shape)[2:] else None
    return None


def _can_be_fused(node: Any) -> bool:
    """The kernel adds a whole image, and cannot broadcast a bias."""
    return node.get_type_name() in ("Relu", "Add") and all(port.get_shape() == node.shape for port in node.inputs())


def _put_in_place(pixels: Any, node: Any) -> Any:
    """Makes (N, pixels, channels) the result of a node that gave an image."""
    image = opset13.reshape(pixels, [node.shape[axis] for axis in TO_CHANNELS_LAST], False)
    node.output(0).replace(opset13.transpose(image, FROM_CHANNELS_LAST).output(0))
    return pixels.output(0)


def _as_pixels(port: Any) -> Any:
    """An image as (N, pixels, channels). Its last arithmetic is redone so, or OpenVINO would transpose back for it."""
    node, kind = port.get_node(), port.get_node().get_type_name()
    if kind in ARITHMETIC:
        terms = (_as_pixels(each) if len(each.shape) == 4 else each for each in node.input_values())
        return _put_in_place(ARITHMETIC[kind](*terms), node)
    if kind == "Convolution" and list(node.input_value(1).shape)[2:] == [1, 1]:
        weights = node.input_value(1).get_node().get_data()[..., 0, 0].copy()
        return _put_in_place(opset13.matmul(_as_pixels(node.input_value(0)), weights, False, True), node)
    is_undone = kind == "Transpose" and list(node.input_value(1).get_node().get_data()) == FROM_CHANNELS_LAST
    image = node.input_value(0) if is_undone else opset13.transpose(port, TO_CHANNELS_LAST)
    return opset13.reshape(image, [port.shape[0], -1, port.shape[1]], False).output(0)


def _convolving(shape: list[int], **settings: Any) -> Any:
    def fill(*batches: Floats) -> None:
        for images in zip(*batches, strict=True):
            convolve(*(pixels.reshape(*shape, -1) for pixels in images), **settings)

    return fill


def use_winograd(graph: Any, made: list[Kernel], narrow: set[str]) -> None:
    """For processors with no 16-bit floats, on which OpenVINO convolves directly and takes three times as long.

    Convolutions whose names are in `narrow` multiply in 16-bit integers.
    """
    for node in large_nodes(graph, "Convolution"):
        if not (found := _winograd_input(node)):
            continue
        last, images = node, [found[0]]
        readers = list(node.output(0).get_target_inputs())
        if len(readers) == 1 and _can_be_fused(readers[0].get_node()):
            last = readers[0].get_node()
            images += [port.get_source_output() for port in last.inputs() if port.get_index() != readers[0].get_index()]
        count, channels, *shape = node.shape
        fill = _convolving(
            shape,
            spectra=kernel_spectra(
                node.input_value(1).get_node().get_data(), rounded=node.get_friendly_name() in narrow
            ),
            dilation=node.get_attributes()["dilations"][0],
            extended=found[1],
            relu=last.get_type_name() == "Relu",
        )
        inputs = [_as_pixels(image) for image in images]
        _put_in_place(Kernel(inputs, made, [count, math.prod(shape), channels], fill), last)
