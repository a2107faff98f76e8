"""How the `linear` model runs."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from polarcam.calibration.correction import CorrectionOperands
from polarcam.engines.runtime import Graph, Runtime, Tensor
from polarcam.models.linear.filtering import get_mosaic_filter
from polarcam.models.linear.graphs import DEMOSAIC
from polarcam.polarimetry.frames import NORMALIZED, Layout
from polarcam.polarimetry.mosaic import Sensor


@dataclass(frozen=True)
class RawMosaic:
    """A state for the CPU, whose filter normalizes and calibrates the sensor's counts as it reads them."""

    counts: NDArray[Any]
    layout: Layout
    correction: CorrectionOperands | None


class LinearModel:
    """A `Model` with no work to share between levels: its state is the mosaic."""

    motion_graph: Graph | None = None

    def __init__(self, runtime: Runtime, sensor: Sensor) -> None:
        self._runtime, self._sensor = runtime, sensor

    def encode(self, mosaic: Tensor) -> Tensor:
        """Returns the mosaic itself."""
        return mosaic

    def stokes(self, state: Tensor | RawMosaic, side: int) -> Tensor:
        """Filters the mosaic to `side` pixels along each tile."""
        if isinstance(state, RawMosaic):
            layout = NORMALIZED if state.correction else state.layout
            return get_mosaic_filter(self._sensor, side)(state.counts, layout, state.correction)[None]
        return self._runtime.run(DEMOSAIC[self._sensor, side], mosaic=state)["stokes"]

    def preview(self, state: Tensor | RawMosaic) -> Tensor:
        """Returns the level of side 2."""
        return self.stokes(state, 2)

    def upsample(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> None:
        """Returns None, which leaves enlarging to a cubic kernel."""
        return
