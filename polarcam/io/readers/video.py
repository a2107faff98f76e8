"""Video files of a mosaic, through FFmpeg."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from polarcam.errors import InputError
from polarcam.io.readers.store import FrameStore, translate_decoder_errors
from polarcam.polarimetry.frames import check_size

CONTAINERS = {".avi": "avi", ".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
LOSSLESS_CODECS = {"rawvideo", "ffv1", "huffyuv", "ffvhuff", "png", "utvideo", "lagarith", "magicyuv"}
FULL_COLOR_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
MAX_SKIP = 30  # frames decoded rather than sought
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def _check_matroska_length(path: Path) -> None:
    """Refuse a file that is shorter than its header says. FFmpeg would end early without a word."""
    with path.open("rb") as file:
        head = file.read(4096)
    start = head.index(MATROSKA_SEGMENT) + len(MATROSKA_SEGMENT)
    # The first set bit gives the length of the number. All bits set means that a live writer did not know the size.
    length = 9 - head[start].bit_length()
    unknown = 2 ** (7 * length) - 1
    stated = int.from_bytes(head[start : start + length], "big") & unknown
    if stated != unknown and (size := path.stat().st_size) < start + length + stated:
        raise InputError(
            f"{path} is cut short: it has {size:,} of its {start + length + stated:,} bytes. Copy it again."
        )


class Video(FrameStore):
    """The one video stream of a file, with random access to its frames."""

    kind = "video"

    def __init__(self, path: Path) -> None:
        self.files, container_format = [path], CONTAINERS[path.suffix.lower()]
        with ExitStack() as resources, translate_decoder_errors(path):
            # A file object and a named container, so that FFmpeg follows no playlist or address in the file.
            file = resources.enter_context(path.open("rb"))
            self._container = resources.enter_context(av.open(file, "r", container_format))
            if container_format == "matroska":
                _check_matroska_length(path)
            self._stream = stream = self._container.streams.video[0]
            codec = stream.codec_context
            check_size(codec.width, codec.height, path)
            self._index_frames(path, is_avi=container_format == "avi")
            pixel_format = codec.format
            self._is_deep = pixel_format is not None and pixel_format.components[0].bits > 8
            name = pixel_format.name if pixel_format else ""
            has_limited_range = name.startswith("yuv") and "yuvj" not in name and codec.color_range != FULL_COLOR_RANGE
            self.lossy = codec.name not in LOSSLESS_CODECS or has_limited_range
            self._resources = resources.pop_all()
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._next = -MAX_SKIP - 1

    def _index_frames(self, path: Path, *, is_avi: bool) -> None:
        """List the frames' times from their packets, without decoding any."""
        stream = self._stream
        packets = [
            (packet.pts, packet.dts, packet.is_corrupt)
            for packet in self._container.demux(stream)
            if packet.size and not packet.is_discard
        ]
        if not packets or packets[-1][2] or len(packets) < stream.frames - 1:
            raise InputError(f"{path} is cut short after {len(packets)} frames. Copy it again.")
        # AVI has no presentation times, so its reordered frames can only be counted from the start.
        is_reordered_avi = is_avi and stream.codec_context.has_b_frames
        self._is_seekable = all(pts is not None for pts, _, _ in packets) and not is_reordered_avi
        self._times = sorted((pts if self._is_seekable else dts) or 0 for pts, dts, _ in packets)
        # A copy that was given its full size before it broke off ends in zeros, and only its duration shows that.
        length_s, stated_s = self.timestamp_ns(len(packets) - 1) / 1e9, self._stated_duration_s()
        if len(packets) > 1 and stated_s > length_s * (1 + 3 / len(packets)) + 0.1:
            raise InputError(
                f"{path} is cut short: it has {length_s:.1f} of its {stated_s:.1f} seconds. Copy it again."
            )

    def _stated_duration_s(self) -> float:
        """Return the video's length by its header, or 0. The container's own may be that of a longer sound track."""
        start_s = float(self._times[0] * (self._stream.time_base or 0))
        if tagged := self._stream.metadata.get("DURATION"):
            hours, minutes, seconds = map(float, tagged.split(":"))
            return 3600 * hours + 60 * minutes + seconds - start_s
        return (self._container.duration or 0) / av.time_base if len(self._container.streams) == 1 else 0

    def _decode(self, index: int) -> av.VideoFrame:
        if not 0 <= index - self._next <= (MAX_SKIP if self._is_seekable or self._next < 0 else len(self)):
            self._container.seek(self._times[index if self._is_seekable else 0], stream=self._stream)
            self._frames, self._next = self._container.decode(self._stream), 0
        for frame in self._frames:
            found = self._times[index] == frame.pts if self._is_seekable else self._next == index
            self._next = index + 1 if found else self._next + 1
            if found:
                return frame
        raise InputError(f"{self.name(index)} cannot be decoded: the file is cut short or damaged.")

    def __len__(self) -> int:
        return len(self._times)

    def read(self, index: int) -> NDArray[Any]:
        """Return a frame as grey or RGB, in 8 or 16 bits."""
        with translate_decoder_errors(self.name(index)):
            frame = self._decode(index)
            if frame.format.name.startswith("gray"):
                return np.asarray(frame.to_ndarray(format="gray16le" if self._is_deep else "gray"))
            return np.asarray(frame.to_ndarray(format="rgb48le" if self._is_deep else "rgb24"))

    def timestamp_ns(self, index: int) -> int:
        """Return a frame's time since the first frame."""
        return round((self._times[index] - self._times[0]) * (self._stream.time_base or 0) * 10**9)

    def close(self) -> None:
        """Close the file."""
        self._resources.close()
