"""How Restormer runs. It only demosaicks, and is enlarged and interpolated as `linear` is."""

from polarcam.engines.runtime import Graph, Runtime, Tensor
from polarcam.engines.weightless import declare_graph
from polarcam.models.files import ModelFiles
from polarcam.models.model import declare_model_graph
from polarcam.polarimetry.mosaic import TILE

HALVE = declare_graph("polarcam.models.polarapp", "Halve", ("halved",))


class RestormerModel:
    """A `Model` whose state is the frame at scale 1."""

    motion_graph: Graph | None = None

    def __init__(self, files: ModelFiles, runtime: Runtime) -> None:
        self._runtime, self._demosaic = runtime, declare_model_graph(files, "demosaic", ("demosaicked",))

    def encode(self, mosaic: Tensor) -> Tensor:
        """Demosaicks a (1, 1, H, W) mosaic to (1, H, W, 3, 3) Stokes values."""
        return self._runtime.run(self._demosaic, mosaic=mosaic)["demosaicked"]

    def stokes(self, state: Tensor, side: int) -> Tensor:
        """Returns the frame with `side` pixels along each tile."""
        return state if side == TILE else self._runtime.run(HALVE, stokes=self.stokes(state, 2 * side))["halved"]

    def preview(self, state: Tensor) -> Tensor:
        """Returns the level of side 2."""
        return self.stokes(state, 2)

    def upsample(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> None:
        """Leaves enlarging to a cubic kernel."""
        return
