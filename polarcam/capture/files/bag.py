"""ROS 2 bags in MCAP from other recorders, and our own recordings after another tool rewrote them."""

import json
import logging
import threading
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarcam.capture.clip import Clip
from polarcam.capture.files.images import named_failures
from polarcam.capture.files.levels import Levels
from polarcam.capture.files.mcap_index import McapIndex
from polarcam.capture.recording import format as form
from polarcam.capture.recording import ros
from polarcam.core.calibration import Calibration
from polarcam.core.errors import DamagedFrameError, InputError
from polarcam.core.frames import Losses, RawFrame, check_size

log = logging.getLogger(__name__)

MOSAIC_ENCODINGS = {"mono8": 1, "8UC1": 1, "bayer_rggb8": 1, "mono16": 2, "16UC1": 2, "bayer_rggb16": 2}


def _mosaic(message: bytes, name: str) -> NDArray[Any]:
    with named_failures(name):
        image = ros.read_image_header(message)
        check_size(image.width, image.height, name)
        size = MOSAIC_ENCODINGS[image.encoding]
        dtype = f"{'>' if image.big_endian else '<'}u{size}"
        return np.ndarray((image.height, image.width), dtype, message, image.pixels_at, (image.step, size)).copy()


class Bag:
    kind = "ROS 2 bag"
    lossy = False
    levels: Levels | None = None

    def __init__(self, file: McapIndex, topic: str | None) -> None:
        self._file, self.files = file, [file.path]
        images = {
            channel.topic: number
            for number, channel in file.channels.items()
            if file.schemas.get(channel.schema_id) == ros.IMAGE_TYPE and file.messages[number]
        }
        topics = [name for name, number in images.items() if topic in (None, name) and self._may_be_mosaic(number)]
        if len(topics) != 1:
            advice = "Choose one with --topic." if topics else f"A mosaic is labelled {', '.join(MOSAIC_ENCODINGS)}."
            raise InputError(
                f"{file.path} has {len(topics)} topics of raw images among: "
                f"{', '.join(images) or 'no images'}. {advice}"
            )
        self._channel, self.has_checksums = images[topics[0]], file.has_checksums
        if not file.finished:
            log.warning("%s is unfinished. Its first %d frames can be read.", file.path, len(self))

    def _may_be_mosaic(self, channel: int) -> bool:
        try:
            with named_failures(self._file.path):
                return ros.read_image_header(self._file.message(channel, 0).data).encoding in MOSAIC_ENCODINGS
        except DamagedFrameError:
            return True

    def __len__(self) -> int:
        return len(self._file.messages[self._channel])

    def name(self, index: int) -> str:
        return f"{self._file.path} (frame {index})"

    def pixels(self, index: int) -> NDArray[Any]:
        return _mosaic(self._file.message(self._channel, index).data, self.name(index))

    def timestamp_ns(self, index: int) -> int | None:
        """The driver's stamp, or the time of arrival if it left that at zero."""
        try:
            message = self._file.message(self._channel, index)
        except DamagedFrameError:
            return None
        return ros.read_image_header(message.data).stamp_ns or message.log_time

    def close(self) -> None:
        self._file.close()


class RewrittenRecording(Clip):
    """A recording after `mcap compress` or the like. Each frame still has its info message."""

    def __init__(self, file: McapIndex, images: int, infos: int) -> None:
        self.path, self._file, self._lock = file.path, file, threading.Lock()
        self._images, self._infos = images, infos
        self._description = file.notes.get(form.DESCRIPTION) or {}
        self._camera = self._description.get("camera")
        self.fps = (self._camera or {}).get("fps") or 1.0
        ending = file.notes.get(form.ENDING) or {}
        self.losses = Losses(**(ending.get("lost") or self._lost_before_last_frame()))
        if not file.finished:  # a finished one may have been trimmed on purpose
            self.cut_off_frames = max(ending.get("frames", 0) - len(self), 0)
        self._report_ending(finished=file.finished)

    def _lost_before_last_frame(self) -> dict[str, int]:
        for index in reversed(range(len(self))):
            with suppress(DamagedFrameError):
                return json.loads(ros.read_string(self._file.message(self._infos, index).data))["lost"]
        return {}

    @property
    def has_checksums(self) -> bool:
        return self._file.has_checksums

    def __len__(self) -> int:
        return min(len(self._file.messages[self._images]), len(self._file.messages[self._infos]))

    def _read(self, index: int) -> RawFrame:
        with self._lock:
            image, info = self._file.message(self._images, index), self._file.message(self._infos, index)
        # Windows can give two frames one time of arrival.
        if (image.log_time, image.publish_time) != (info.log_time, info.publish_time):
            raise DamagedFrameError(f"Frame {index} of {self.path} has lost its description.")
        content = json.loads(ros.read_string(info.data))
        form.check_version(content, self.path)
        return form.frame_from_info(_mosaic(image.data, f"{self.path} (frame {index})"), content, image.log_time)

    def stored_calibration(self) -> Calibration | None:
        with self._lock:
            calibration = self._file.calibration()
        if not calibration and self._description.get("frames_at", form.FRAMES_AT) > form.FRAMES_AT:
            raise InputError(
                f"{self.path} was recorded with a calibration, which was left out when it was rewritten. "
                "Give its file with --calibration, or pass --calibration none."
            )
        return calibration

    def details(self) -> dict[str, Any]:
        return {
            "kind": "rewritten recording",
            "finished": self._file.finished,
            "cut_off_frames": self.cut_off_frames,
            "camera": self._camera,
        }

    def close(self) -> None:
        self._file.close()
