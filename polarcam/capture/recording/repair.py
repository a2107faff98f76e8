"""Copies the whole frames of a recording into a finished one."""

from contextlib import suppress
from pathlib import Path

from tqdm import trange

from polarcam.capture.recording.reader import Recording
from polarcam.capture.recording.writer import RecordingWriter
from polarcam.core.errors import DamagedFrameError, InputError
from polarcam.core.frames import Losses


def repair(recording: Recording, out: Path, *, force: bool) -> tuple[int, int]:
    """Returns the counts of frames kept and left out. Those left out are stored as lost by the recorder."""
    if out.exists() and out.samefile(recording.path):
        raise InputError(f"{out} is the recording itself. Repair writes a copy: give it another name.")
    if force:
        out.unlink(missing_ok=True)
    calibration = recording.calibration.to_bytes() if recording.calibration else b""
    writer, damaged = RecordingWriter(out, recording.description, calibration=calibration), 0

    def with_damaged(losses: Losses) -> Losses:
        return Losses(losses.camera, losses.recorder + damaged)

    try:
        for index in trange(len(recording), unit="frame", disable=None):
            try:
                frame, losses = recording.read_with_losses(index)
            except DamagedFrameError:
                damaged += 1
            else:
                writer.write(frame, with_damaged(losses))
    except BaseException:
        with suppress(OSError):
            writer.finish(Losses())
        out.unlink()  # a partial copy would look whole
        raise
    damaged += recording.cut_off_frames
    writer.finish(with_damaged(recording.losses), recording.details()["failure"])
    return writer.frames, damaged
