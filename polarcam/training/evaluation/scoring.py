"""What both evaluations share: the model under test, and the camera that sees procedural scenes."""

import numpy as np

from polarcam.core.keeping import Kept
from polarcam.engines.engine import Engine, Job
from polarcam.engines.estimator import Estimator
from polarcam.engines.selection import open_engine, open_estimator
from polarcam.models.files import TaskFiles
from polarcam.polarimetry import mosaic
from polarcam.polarimetry.sensor_noise import add_noise
from polarcam.polarimetry.stokes import Floats

# Training never draws this seed, whose own are below it or are the validation's.
TEST_SEED = 2**31 + 1


class Subject:
    """Keeps the engines of one size of output, since scenes mostly share that."""

    def __init__(self, model: str, backend: str) -> None:
        self.model, self.backend = model, backend
        self._engines: Kept[Job, Engine] = Kept(lambda jobs: len({job.scale for job in jobs}) < len(jobs))
        self._estimators: Kept[object, Estimator] = Kept(lambda kept: len(kept) > 1)

    def engine(self, job: Job) -> Engine:
        return self._engines.get(job, lambda: open_engine(self.model, self.backend, job))

    def estimate(self, task: TaskFiles, stokes: Floats) -> Floats:
        opening = task, self.backend, task.working_shape(stokes.shape)
        return self._estimators.get(opening, lambda: open_estimator(*opening))(stokes)

    def close(self) -> None:
        self._engines.close()
        self._estimators.close()


def photographed(scene: Floats, random: np.random.Generator) -> Floats:
    """The mosaic, with the sensor's noise at no gain."""
    return add_noise(mosaic.sample(scene), 0, random).clip(0, 1)
