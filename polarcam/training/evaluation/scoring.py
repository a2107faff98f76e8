"""What both evaluations share: the model under test, and the camera that sees procedural scenes."""

import numpy as np

from polarcam.core import mosaic
from polarcam.core.keeping import Kept
from polarcam.core.sensor_noise import add_noise
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Engine, Job
from polarcam.engines.estimator import Estimator
from polarcam.engines.selection import open_engine, open_estimator
from polarcam.models.files import TaskFiles

# Training never draws this seed, whose own are below it or are the validation's.
TEST_SEED = 2**31 + 1


class Subject:
    """Keeps the engines of one size of output, since scenes mostly share that."""

    def __init__(self, model: str, backend: str) -> None:
        self.model, self.backend = model, backend
        self._engines: dict[float, Engine] = {}
        self._estimators: Kept[object, Estimator] = Kept(lambda kept: len(kept) > 1)

    def engine(self, job: Job) -> Engine:
        if job.scale in self._engines and self._engines[job.scale].job != job:
            self._close_engines()
        if job.scale not in self._engines:
            self._engines[job.scale] = open_engine(self.model, self.backend, job)
        return self._engines[job.scale]

    def estimate(self, task: TaskFiles, stokes: Floats) -> Floats:
        opening = task, self.backend, task.working_shape(stokes.shape)
        return self._estimators.get(opening, lambda: open_estimator(*opening))(stokes)

    def _close_engines(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()

    def close(self) -> None:
        self._close_engines()
        self._estimators.close()


def photographed(scene: Floats, random: np.random.Generator) -> Floats:
    """The mosaic, with the sensor's noise at no gain."""
    return add_noise(mosaic.sample(scene), 0, random).clip(0, 1)
