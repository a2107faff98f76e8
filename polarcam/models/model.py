"""What the engine asks of a model. A model owns its graphs and the order to run them in.

A mosaic is a (1, 1, H, W) float32 tensor, calibrated, with black at 0 and white at 1. It starts on a whole 4 x 4 tile,
and its sides are multiples of 8 and at least 64. Stokes tensors are (1, rows, columns, colour, 3) float32.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from polarcam.engines.runtime import Graph, Tensor
from polarcam.models.files import ModelFiles
from polarcam.polarimetry.stokes import Floats

SIDES = (1, 2, 4)
"""The levels at which a model gives Stokes values, as pixels along each tile: scales 0.25, 0.5 and 1."""


class Model(Protocol):
    """Demosaicks single frames of any size. It is made for one sensor and one runtime, which it does not close."""

    motion_graph: Graph | None
    """Its learned refinement of the motion between frames, if it has one."""

    def encode(self, mosaic: Tensor) -> Any:
        """Does the work that all outputs of a captured frame share, and returns the state that `stokes` reads."""

    def stokes(self, state: Any, side: int) -> Tensor:
        """Returns the whole frame at one of `SIDES`. Smaller levels are area means of the largest."""

    def preview(self, state: Any) -> Tensor:
        """Returns the level of side 2, or a cheaper one with the same tile means, to be moved and then shrunk."""

    def upsample(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> Tensor | None:
        """Reads whole tiles of scale-1 Stokes values on a finer grid, or returns None to leave that to a cubic kernel.

        `x` and `y` are the coordinates of the columns and rows to read. `pixel_size` is [1 / scale].
        """


class Grid(NamedTuple):
    """The mosaic's coordinates of an enlarged frame's columns and rows."""

    x: Floats
    y: Floats
    scale: float


@runtime_checkable
class VideoModel(Protocol):
    """A model that interpolates and enlarges by itself. It gives whole frames at scale 1, or on a finer `grid`."""

    def encode(self, mosaic: Tensor) -> Any:
        """Does the work that all outputs of a captured frame share."""

    def reconstruct(self, state: Any, grid: Grid | None) -> Tensor:
        """Returns the captured frame."""

    def interpolate(self, first: Any, second: Any, times: Sequence[float], grid: Grid | None) -> Iterator[Tensor]:
        """Yields the frame at each time in (0, 1)."""


def declare_model_graph(files: ModelFiles, name: str, outputs: tuple[str, ...]) -> Graph:
    """Declares a graph in a model's folder. Its definition and weights are loaded only if PyTorch runs it."""

    def module(half: bool) -> Any:
        from polarcam.models import networks

        network = networks.load(files).requires_grad_(False)
        return networks.split_into_graphs(
            networks.convert_trunks_to_half(network) if half else network, files.architecture
        )[name]

    return Graph(files.graph(name), outputs, module)
