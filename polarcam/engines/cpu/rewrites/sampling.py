"""Puts `kernels.cells` in the place of the sampling along paths."""

import math
from typing import Any

import numpy as np

from polarcam.engines.cpu.operations import Kernel, opset13
from polarcam.engines.cpu.rewrites.nodes import large_nodes, sources_of
from polarcam.engines.kernels.cells import read_cells
from polarcam.polarimetry.stokes import Floats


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
    if not (total := sources_of(grid, "Add")) or not (terms := sources_of(total[0], "Reshape", "Constant")):
        return None
    if not (interleaved := sources_of(terms[0], "Transpose")):
        return None
    centres, (count, shifts, points, *_) = interleaved[0].input_value(0), total[0].shape
    cells, pixels = list(centres.shape)[2:], list(sampling.input_value(0).shape)[2:]
    if not _is_lattice(terms[1].get_data().reshape(-1, 2), cells, pixels):
        return None
    return opset13.reshape(centres, [count, shifts, 2, *cells], False), [shifts, points, *cells]


def use_cell_reader(graph: Any, made: list[Kernel]) -> None:
    for node in large_nodes(graph, "GridSample"):
        if found := _cell_centres(node):
            inputs, shape = [node.input_value(0), found[0].output(0)], list(node.shape)
            cells = Kernel(inputs, made, shape[:2] + found[1], read_cells)
            node.output(0).replace(opset13.reshape(cells, shape, False).output(0))
