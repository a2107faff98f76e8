"""An H.264 video of montages, which ordinary players can show."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import Any

import av

from polarcam.errors import PolarcamError
from polarcam.io.exports.frame import ExportFrame
from polarcam.io.exports.montage import get_montage
from polarcam.io.exports.writer import Entry, Move, WriteFrame, Writer, Written

SEGMENT_NAME = "segment.partial"
VIDEO_CLOCK = Fraction(1, 1_000_000)
# No look-ahead, which would hold dozens of large frames. A fixed number of threads gives every machine the same video.
X264_OPTIONS = {"crf": "16", "preset": "veryfast", "tune": "zerolatency", "threads": "4"}
MAX_NOMINAL_FPS = 120  # the encoder derives its level from the rate, and players refuse the highest levels
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's codes. Players that ignore the tags assume these for HD.


@contextmanager
def _open_mp4(path: Path, mode: str, **options: str) -> Iterator[Any]:
    """Open a video by its name. Given a Python file, PyAV would swallow Ctrl-C and errors in its callbacks."""
    try:
        with av.open(f"file:{path}", mode, "mp4", container_options=options) as container:  # type: ignore[call-overload]
            yield container
    except av.FFmpegError as error:
        raise PolarcamError(
            f"The video could not be written: {error.strerror}. Check the disk and its free space."
        ) from error


class VideoWriter(Writer):
    """Each chunk is a segment that starts with a key frame. `assemble` joins the segments without encoding again."""

    sequential = True

    @contextmanager
    def open_chunk(self, folder: Path) -> Iterator[WriteFrame]:
        """Start a segment in the empty `folder`."""
        config, stream = self.config, None

        def write(frame: ExportFrame, number: int) -> Entry:
            nonlocal stream
            fps = frame.input.fps * config.interpolate / config.average
            montage = get_montage(config, frame.raw.mosaic.shape)
            if stream is None:
                rate = Fraction(min(max(fps / config.slow, 1), MAX_NOMINAL_FPS)).limit_denominator(1001)
                container = files.enter_context(_open_mp4(folder / SEGMENT_NAME, "w"))
                stream = container.add_stream("libx264", rate, options=X264_OPTIONS)
                codec = stream.codec_context
                codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", BT709, LIMITED_RANGE
                codec.width, codec.height = montage.size
            picture = av.VideoFrame.from_ndarray(montage.draw(frame), "rgba")
            picture = picture.reformat(*montage.size, "yuv420p", dst_colorspace="ITU709")
            picture.pts = number
            stream.container.mux(stream.encode(picture))
            return {"timestamp_ns": int(frame.timestamp_ns), "period_ns": round(1e9 / fps)}

        with ExitStack() as files:
            yield write
            if stream is not None:
                stream.container.mux(stream.encode(None))  # type: ignore[unreachable]

    def assemble(self, written: Written, workspace: Path, out: Path) -> list[Move]:
        """Give the frames their true times, stretched by the slow motion. Gaps stay, and a step back is one period."""
        path, stream, last_ns, elapsed_ns, tick = workspace / "video.partial", None, None, 0, -1
        # With the index at the front, a browser can play the video while it loads.
        with _open_mp4(path, "w", movflags="faststart") as video:
            video.metadata["comment"] = json.dumps(written.metadata)
            for folder, entries in groupby(written.entries(), lambda item: item[0]):
                with _open_mp4(folder / SEGMENT_NAME, "r") as segment:
                    if stream is None:
                        stream = video.add_stream_from_template(segment.streams.video[0])
                        stream.time_base = VIDEO_CLOCK
                    packets = (packet for packet in segment.demux() if packet.size)
                    for (_, entry), packet in zip(entries, packets, strict=True):
                        if last_ns is not None:
                            step_ns = entry["timestamp_ns"] - last_ns
                            elapsed_ns += step_ns if step_ns > 0 else entry["period_ns"]
                        last_ns, tick = (
                            entry["timestamp_ns"],
                            max(tick + 1, round(elapsed_ns * self.config.slow / 1000)),
                        )
                        packet.stream, packet.time_base, packet.pts, packet.dts = stream, VIDEO_CLOCK, tick, tick
                        packet.duration = max(1, round(entry["period_ns"] * self.config.slow / 1000))
                        video.mux(packet)
        return [(path, out)]
