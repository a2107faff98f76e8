"""The model that PolarVSR corrects, with its results on the host, where they are cut into tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from polarcam.engines.runtime import Runtime
from polarcam.models.architectures import PolarVsr
from polarcam.models.live.stored import StoredLiveModel
from polarcam.models.model import Grid, Model
from polarcam.models.motion.interpolator import Interpolator
from polarcam.models.polarvsr.ensemble import correct_bias, self_ensemble
from polarcam.models.polarvsr.flow import compute_dis_flow, to_flow_image
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.resampling import cubic_taps
from polarcam.polarimetry.resampling_kernel import resample
from polarcam.polarimetry.stokes import Floats


@dataclass(frozen=True)
class BaseFrame:
    """A captured frame.

    Attributes:
        mosaic: (H, W), padded and normalized as for any model.
        stokes: The base model's (H, W, 3, 3) result.
        state: What the base model needs to interpolate.
    """

    mosaic: Floats
    stokes: Floats
    state: Any


class BaseModel:
    """Runs `linear` or a `live` model on NumPy arrays.

    Args:
        model: For the colour sensor.
        runtime: The one that the model was opened on.
    """

    def __init__(self, model: Model | StoredLiveModel, runtime: Runtime) -> None:
        self._model, self._runtime = model, runtime
        self._interpolator = Interpolator(runtime, None if isinstance(model, StoredLiveModel) else model.motion_graph)

    def encode(self, mosaic: Floats, architecture: PolarVsr | None = None) -> BaseFrame:
        """Demosaicks an (H, W) mosaic, in one pass or with the self-ensemble and bias correction of `architecture`."""
        model, runtime, tensor = self._model, self._runtime, self._runtime.upload(mosaic[None, None])
        if isinstance(model, StoredLiveModel):
            state = model.encode(tensor)
            return BaseFrame(mosaic, runtime.download(model.reconstruct(state, None))()[0], state)

        def demosaic(copy: Floats) -> Floats:
            return runtime.download(model.stokes(model.encode(runtime.upload(copy[None, None])), TILE))()[0]

        if architecture and architecture.self_ensemble:
            stokes = self_ensemble(demosaic, mosaic, architecture.ensemble_size)
        else:
            stokes = demosaic(mosaic)
        if architecture and architecture.bias_correction:
            correct_bias(demosaic, stokes, architecture.bias_correction)
        return BaseFrame(mosaic, stokes, (tensor, runtime.upload(stokes[None])))

    def enlarge(self, stokes: Floats, grid: Grid) -> Floats:
        """Reads (H, W, 3, 3) Stokes values on a finer grid, with the model's upsampler or else a cubic kernel."""
        if not isinstance(self._model, StoredLiveModel):
            arrays = stokes[None], grid.x, grid.y, [1 / grid.scale]
            enlarged = self._model.upsample(*(self._runtime.upload(np.asarray(each, np.float32)) for each in arrays))
            if enlarged is not None:
                return self._runtime.download(enlarged)()[0]
        return resample(stokes, cubic_taps(grid.y, stokes.shape[0]), cubic_taps(grid.x, stokes.shape[1]))

    def close(self) -> None:
        """Closes the runtime."""
        self._runtime.close()

    def _fields(self, first: BaseFrame, second: BaseFrame, times: Sequence[float]) -> Iterator[Any]:
        motion = self._interpolator.estimate(*(self._interpolator.prepare(*each.state) for each in (first, second)))
        return (self._interpolator.field(motion, time) for time in times)

    def interpolate(self, first: BaseFrame, second: BaseFrame, times: Sequence[float]) -> Iterator[Floats]:
        """Yields the (H, W, 3, 3) Stokes values at each time in (0, 1)."""
        if isinstance(self._model, StoredLiveModel):
            frames = self._model.interpolate(first.state, second.state, times, None)
        else:
            frames = map(self._interpolator.warp, self._fields(first, second, times))
        return (self._runtime.download(stokes)()[0] for stokes in frames)

    def _own_flows(self, first: BaseFrame, second: BaseFrame) -> list[Floats]:
        times = 0.01, 0.99
        if isinstance(self._model, StoredLiveModel):
            forward, backward = self._model.velocities(first.state, second.state, times)
        else:
            planes = (self._runtime.download(field.velocity)()[0] for field in self._fields(first, second, times))
            forward, backward = (np.moveaxis(each, 0, 2) for each in planes)
        return [forward, -backward]

    def estimate_flows(self, estimator: str, first: BaseFrame, second: BaseFrame) -> Floats:
        """Returns the (2, H / 2, W / 2, 2) flows from each frame to the other, in half-size pixels.

        Args:
            estimator: `dis`, `base` for the base model's own velocities next to each frame, or `none`.
            first: The earlier frame.
            second: The later one.
        """
        shape = len(first.mosaic) // 2, first.mosaic.shape[1] // 2
        if estimator == "none":
            return np.zeros((2, *shape, 2), np.float32)
        if estimator == "base":
            flows = self._own_flows(first, second)
        else:
            pictures = [to_flow_image(each.stokes, first.stokes) for each in (first, second)]
            flows = [compute_dis_flow(*pictures), compute_dis_flow(*pictures[::-1])]
        return np.stack([cv2.resize(np.ascontiguousarray(flow), shape[::-1]) / 2 for flow in flows])
