"""Runs a network that only demosaicks. It enlarges and interpolates as `linear` does."""

from polarcam.calibration.correction import corrected
from polarcam.engines.engine import Job, normalized
from polarcam.engines.kernels.resizing import to_output
from polarcam.engines.linear import Encoded, LinearEngine
from polarcam.engines.network import Runner
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.stokes import Floats


class SingleFrameEngine(LinearEngine):
    def __init__(self, model: str, runner: Runner, job: Job) -> None:
        super().__init__(job)
        self.model, self.backend, self._runner = model, runner.name, runner

    def encode(self, raw: RawFrame) -> Encoded:
        encoded, runner = super().encode(corrected(raw)), self._runner
        mosaic = runner.upload(normalized(encoded.mosaic, encoded.layout)[None, None])
        encoded.stokes = runner.download(runner.run("demosaic", {"mosaic": mosaic})["demosaicked"])()[0]
        return encoded

    def still(self, encoded: Encoded) -> Floats:
        return to_output(encoded.stokes, self.job)

    def close(self) -> None:
        self._runner.close()
