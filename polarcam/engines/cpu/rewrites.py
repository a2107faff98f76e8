"""Rewrites the slow parts of an OpenVINO graph of fixed size. Each rewrite keeps its results, up to rounding."""

import math
from typing import Any

import numpy as np

from polarcam.core.stokes import Floats
from polarcam.engines.cpu.operations import Kernel, openvino, opset13, passes
from polarcam.engines.kernels.cells import read_cells
from polarcam.engines.kernels.planes import PlaneFilter
from polarcam.engines.kernels.vectors import LANES
from polarcam.engines.kernels.winograd import convolve, kernel_spectra

TO_CHANNELS_LAST, FROM_CHANNELS_LAST = [0, 2, 3, 1], [0, 3, 1, 2]
ARITHMETIC = {"Add": opset13.add, "Multiply": opset13.multiply}
MOST_THIN_TAPS = 64
FEWEST_KERNEL_VALUES = 100_000  # below this, the call into Python costs more than it saves


def _sources(node: Any, *kinds: str) -> list[Any]:
    """The nodes that feed this one, if they are of these kinds."""
    sources = [port.get_node() for port in node.input_values()][: len(kinds)]
    return sources if [each.get_type_name() for each in sources] == list(kinds) else []


def _large(graph: Any, kind: str) -> list[Any]:
    nodes = (node for node in graph.get_ordered_ops() if node.get_type_name() == kind)
    return [node for node in nodes if math.prod(node.shape) >= FEWEST_KERNEL_VALUES]


def names_in_float16(graph: Any) -> set[str]:
    nodes = graph.get_ordered_ops()
    return {node.get_friendly_name() for node in nodes if node.get_output_element_type(0) == openvino.Type.f16}


def replace_float16(graph: Any, precision: Any) -> None:
    """x86 computes in bfloat16 or in float32."""
    for node in graph.get_ordered_ops():
        is_entry = node.get_type_name() in ("Constant", "Convert")
        if is_entry and node.get_output_element_type(0) == openvino.Type.f16:
            source = node.input_value(0) if node.get_type_name() == "Convert" else node.output(0)
            readers, converted = node.output(0).get_target_inputs(), opset13.convert(source, precision)
            for reader in readers:
                reader.replace_source_output(converted.output(0))
    graph.validate_nodes_and_infer_types()


def simplify(graph: Any) -> None:
    """The other rewrites read weights and places that the graph works out, and do not look past conversions."""
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(graph)
    distinct: dict[object, Any] = {}
    for node in _large(graph, "Constant"):  # each sampling folds its own copy of the cells' places
        if (first := distinct.setdefault((*node.shape, node.get_data().tobytes()), node)) is not node:
            node.output(0).replace(first.output(0))
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Convert" and node.get_input_element_type(0) == node.get_output_element_type(0):
            node.output(0).replace(node.input_value(0))


def _is_lattice(points: Floats, cells: list[int], pixels: list[int]) -> bool:
    """Whether the (x, y) `points` are the centres of a cell's equal parts, and those lie whole pixels apart."""
    side, cell = math.isqrt(len(points)), pixels[1] // cells[1]
    if cell % side or side**2 != len(points) or pixels != [cell * count for count in cells]:
        return False
    offsets = (2 * np.arange(side) + 1) / side - 1
    return np.allclose(points * cells[::-1], np.dstack(np.meshgrid(offsets, offsets)).reshape(-1, 2), atol=1e-4)


def _cell_centres(sampling: Any) -> tuple[Any, list[int]] | None:
    """Where `matching.read_at` made the grid: the moved centres of its cells, and the last axes of what it reads."""
    grid, settings = sampling.input_value(1).get_node(), sampling.get_attributes()
    if settings != {"align_corners": False, "mode": "bilinear", "padding_mode": "border"}:
        return None
    if not (total := _sources(grid, "Add")) or not (terms := _sources(total[0], "Reshape", "Constant")):
        return None
    if not (interleaved := _sources(terms[0], "Transpose")):
        return None
    centres, (count, shifts, points, *_) = interleaved[0].input_value(0), total[0].shape
    cells, pixels = list(centres.shape)[2:], list(sampling.input_value(0).shape)[2:]
    if not _is_lattice(terms[1].get_data().reshape(-1, 2), cells, pixels):
        return None
    return opset13.reshape(centres, [count, shifts, 2, *cells], False), [shifts, points, *cells]


def use_cell_reader(graph: Any, made: list[Kernel]) -> None:
    for node in _large(graph, "GridSample"):
        if found := _cell_centres(node):
            inputs, shape = [node.input_value(0), found[0].output(0)], list(node.shape)
            cells = Kernel(inputs, made, shape[:2] + found[1], read_cells)
            node.output(0).replace(opset13.reshape(cells, shape, False).output(0))


def _thin_kernels(node: Any) -> Floats | None:
    """The (outputs, inputs, rows, columns) kernels of a convolution or a mean that `PlaneFilter` does better."""
    settings, channels = node.get_attributes(), node.input_value(0).shape[1]
    if channels % 8 == 0 or any(settings["pads_begin"] + settings["pads_end"]):
        return None
    if node.get_type_name() == "AvgPool":
        kernels = np.full((channels, 1, 1, *settings["kernel"]), 1 / math.prod(settings["kernel"]))
    elif (weights := node.input_value(1).get_node()).get_type_name() == "Constant":
        kernels = weights.get_data()
    else:
        return None
    if kernels.ndim == 5:
        kernels = np.einsum("goiyx,gh->gohiyx", kernels, np.eye(len(kernels))).reshape(-1, channels, *kernels.shape[3:])
    return kernels if np.count_nonzero(kernels) <= MOST_THIN_TAPS * len(kernels) and kernels[0, 0].size > 1 else None


def use_plane_filters(graph: Any, made: list[Kernel]) -> None:
    """OpenVINO interleaves the channels to convolve them. With odd counts, that and each later split are slow."""
    for node in (node for kind in ("Convolution", "GroupConvolution", "AvgPool") for node in _large(graph, kind)):
        if node.get_element_type() == openvino.Type.f32 and (kernels := _thin_kernels(node)) is not None:
            image, settings = node.input_value(0), node.get_attributes()
            stride, dilation = settings["strides"][0], settings.get("dilations", [1])[0]
            fill = PlaneFilter(kernels, tuple(image.shape)[2:], stride=stride, dilation=dilation)
            node.output(0).replace(Kernel([image], made, node.shape, fill).output(0))


def _winograd_input(node: Any) -> tuple[Any, bool] | None:
    """For a 3 x 3 convolution that keeps its image's size: that image, and whether its rim is extended."""
    (outputs, inputs, *size), settings = node.input_value(1).shape, node.get_attributes()
    if size != [3, 3] or settings["strides"] != [1, 1] or inputs % LANES or outputs % LANES:
        return None
    if settings["pads_begin"] == settings["dilations"]:
        return node.input_value(0), False
    padding = _sources(node, "Pad")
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
    for node in _large(graph, "Convolution"):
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
