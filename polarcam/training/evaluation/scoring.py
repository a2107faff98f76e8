"""What both evaluations share: the model under test, and the camera that sees procedural scenes."""

import numpy as np

from polarcam.core import mosaic
from polarcam.core.sensor_noise import add_noise
from polarcam.core.stokes import Floats
from polarcam.engines.engine import Engine, Job
from polarcam.engines.selection import open_engine

# Training never draws this seed, whose own are below it or are the validation's.
TEST_SEED = 2**31 + 1


class Subject:
    """Keeps one engine, since scenes mostly share a size."""

    def __init__(self, model: str, backend: str) -> None:
        self.model, self.backend = model, backend
        self._engine: Engine | None = None

    def engine(self, job: Job) -> Engine:
        if self._engine is None or self._engine.job != job:
            self.close()
            self._engine = open_engine(self.model, self.backend, job)
        return self._engine

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()


def photographed(scene: Floats, random: np.random.Generator) -> Floats:
    """The mosaic, with the sensor's noise at no gain."""
    return add_noise(mosaic.sample(scene), 0, random).clip(0, 1)
