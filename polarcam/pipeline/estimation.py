"""Gives a frame its normals or its transmission when they are first asked for, on whichever thread asks."""

from dataclasses import dataclass, field
from functools import cached_property, partial

from polarcam.engines.selection import open_on_backend
from polarcam.models.files import TaskFiles, find_task
from polarcam.models.polarapp.estimator import Estimator
from polarcam.pipeline.cache import ThreadLocalCache
from polarcam.pipeline.crops import Crop
from polarcam.pipeline.engine.engine import HostStokes
from polarcam.pipeline.engine.factory import reconstruct_linear
from polarcam.pipeline.engine.parity import compare_estimators, make_probe_scene
from polarcam.polarimetry.frames import Marks, PolarFrame, RawFrame
from polarcam.polarimetry.resampling import MIN_SCALE
from polarcam.polarimetry.shapes import Box
from polarcam.polarimetry.stokes import Floats

_estimators = ThreadLocalCache[object, Estimator](maxsize=4)  # both tasks, for two models or two frame shapes


def open_estimator(task: TaskFiles, backend: str, shape: tuple[int, int]) -> Estimator:
    """Opens a task's network on a back end, for frames of this working shape. A GPU must agree with the CPU."""
    return open_on_backend(
        backend,
        partial(Estimator, task, shape),
        check=compare_estimators,
        workload=lambda estimator: estimator.maps(make_probe_scene(shape)),
        key=[*task.graphs, shape],
    )


@dataclass(frozen=True, eq=False)
class CropContext:
    """The frame around a crop. The networks look at all of it, or their estimates would change with the zoom."""

    raw: RawFrame
    crop: Crop

    @property
    def part(self) -> Box:
        """The crop's place, in shares of the frame's sides."""
        (height, width), crop = self.raw.mosaic.shape, self.crop
        return crop.x / width, crop.y / height, (crop.x + crop.width) / width, (crop.y + crop.height) / height

    @cached_property
    def overview(self) -> Floats:
        """The whole frame at scale 0.25, by `linear`."""
        return reconstruct_linear(self.raw, MIN_SCALE)


class TaskEstimators:
    """The task networks of one stream of frames.

    Args:
        model: Its own task networks are used if it has any, or else the shipped ones. Each is looked up once.
        backend: Where to run them.
    """

    def __init__(self, model: str, backend: str) -> None:
        self._model, self._backend = model, backend
        self._found: dict[str, tuple[TaskFiles, int]] = {}

    def estimate(self, stokes: Floats, context: CropContext, task: str) -> Floats:
        """Returns (H, W, 3) normals, or the (H, W, colour) transmitted intensity.

        Args:
            stokes: (H, W, colour, 3), with the AoP from the horizontal and not from an AoP zero.
            context: The frame that they are a part of.
            task: `normals` or `transmission`.
        """
        if task not in self._found:
            files = find_task(self._model, task)
            self._found[task] = files, files.description.stat().st_mtime_ns  # changes if it is trained again
        files, written_ns = self._found[task]
        whole = stokes if context.crop == Crop.whole(context.raw) else context.overview
        opening = files, self._backend, files.working_shape(whole.shape)
        return _estimators.get_or_open((opening, written_ns), lambda: open_estimator(*opening))(
            stokes, whole, context.part
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ReconstructedFrame(PolarFrame):
    """A `PolarFrame` from the pipeline. It finds its marks and runs the task networks when they are first needed."""

    download: HostStokes = field(repr=False)
    context: CropContext = field(repr=False)
    estimators: TaskEstimators = field(repr=False)

    def _find_marks(self) -> Marks:
        return self.download.find_marks()

    def _estimate(self, task: str) -> Floats:
        return self.estimators.estimate(self.download.on_screen(), self.context, task)
