"""Declares fusion's graphs, by sensor, by the side of a level and by the side of a cell."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from polarcam.engines.runtime import Graph
from polarcam.engines.weightless import declare_graph
from polarcam.models.fusion import kernels
from polarcam.models.fusion.rules import COARSE_CELL_PX, FINE_CELL_PX, SOFTENING, STATISTICS
from polarcam.models.model import SIDES
from polarcam.polarimetry.mosaic import SENSORS

_CELL_SIZES = FINE_CELL_PX, COARSE_CELL_PX


def _declare(definition: str, outputs: str, kernel: Callable[..., Any] | None, *arguments: int | str) -> Graph:
    kernel = kernel and partial(kernel, *arguments)
    return declare_graph("polarcam.models.fusion", definition, tuple(outputs.split()), kernel, arguments)


_COMPARISON = " ".join(["means", "history_means", *STATISTICS[:-1]])
COMPARE_MOSAICS = {
    each: _declare("CompareMosaics", f"{_COMPARISON} noise_root grey history_grey", kernels.compare_mosaics, each)
    for each in SENSORS
}
COMPARE_LEVELS = {each: _declare("CompareLevels", _COMPARISON, kernels.compare_levels, each) for each in SENSORS}
WEIGH_MOSAICS = {each: _declare("WeighMosaics", "weight gain new_state noise changed", None, each) for each in SENSORS}
BLEND_MOSAICS = _declare("BlendMosaics", "mean", kernels.blend_mosaics)
SUMMARIZE = {grid: _declare("Summarize", "tiles luma", kernels.summarize, *grid) for grid in SOFTENING}
REFINE_PATHS = {size: _declare("RefinePaths", "paths edges gain is_related", None, size) for size in _CELL_SIZES}
ALIGN = {grid: _declare("Align", "aligned tiles luma", kernels.align, *grid) for grid in SOFTENING}
ALIGN_FULL = {each: _declare("AlignFull", "aligned tiles luma residual", kernels.align_full, each) for each in SENSORS}
WEIGH_LEVELS = {
    each: _declare("WeighLevels", "weight detail new_state new_luma", None, *each)
    for each in product(SENSORS, _CELL_SIZES)
}
MERGE = {side: _declare("Merge", "fused", kernels.merge, side) for side in SIDES}
MERGE_FULL = _declare("MergeFull", "fused history", kernels.merge_full)
HALVE = _declare("Halve", "halved", kernels.halve)
