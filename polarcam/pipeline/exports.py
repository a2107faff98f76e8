"""Writers for reconstructed frames: a folder of files, or one video."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from polarcam.core import stokes
from polarcam.core.errors import InputError
from polarcam.core.frames import PolarFrame
from polarcam.core.pictures import PICTURES, pictures

Write = Callable[[PolarFrame], None]

NUMBERS: dict[str, Callable[[PolarFrame], NDArray[Any]]] = {
    "stokes": lambda frame: frame.stokes,
    "valid": lambda frame: frame.valid,
    "intensity": lambda frame: frame.intensity,
    "dolp": lambda frame: frame.dolp,
    "aop": lambda frame: frame.aop,
    "angles": lambda frame: stokes.to_angles(frame.stokes),
}
# What each format can hold, and how many of those it writes by default.
FORMATS = {"png": ((*PICTURES, "valid"), 3), "npy": (tuple(NUMBERS), 1), "mp4": (PICTURES, 4)}
INDEX_NAME = "frames.csv"
LARGEST_VIDEO_SIDE = 16384  # H.264's
VIDEO_CLOCK = Fraction(1, 1_000_000)


def chosen_outputs(form: str, asked: Sequence[str] | None) -> list[str]:
    possible, default_count = FORMATS[form]
    for name in asked or ():
        if name not in possible:
            others = [other for other, (names, _) in FORMATS.items() if name in names]
            hint = f" For {name}, use --format {others[0]}." if others else ""
            raise InputError(f"The {form} format has no output '{name}'. It has {', '.join(possible)}.{hint}")
    return list(dict.fromkeys(asked or possible[:default_count]))


def earlier_results(out: Path, form: str) -> list[Path]:
    """What an export to `out` replaces. Other outputs go too, or they would seem to belong to the new frames."""
    if form == "mp4":
        if out.is_dir():
            raise InputError(f"{out} is a folder. Give the video another name.")
        return [out] if out.exists() else []
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and the {form} format needs a folder. Choose another name.")
    ours = re.compile(rf"({'|'.join(FORMATS[form][0])})_\d{{6,}}\.{form}|{re.escape(INDEX_NAME)}")
    return sorted(path for path in out.glob("*") if ours.fullmatch(path.name))


@contextmanager
def _whole_or_absent(path: Path) -> Iterator[Path]:
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_writer(out: Path, form: str, outputs: Sequence[str]) -> Iterator[Write]:
    """The index appears last, so a folder without one is an interrupted export."""
    with _whole_or_absent(out / INDEX_NAME) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        rows, count = csv.writer(file, lineterminator="\n"), 0
        rows.writerow(["index", "timestamp_ns", "frame_id", "interpolated"])

        def write(frame: PolarFrame) -> None:
            nonlocal count
            colored = pictures(frame) if form == "png" else {}
            for name in outputs:
                with _whole_or_absent(out / f"{name}_{count:06d}.{form}") as path, path.open("wb") as target:
                    if form == "npy":
                        np.save(target, NUMBERS[name](frame))
                    else:
                        pixels = colored[name][..., :3] if name in colored else frame.valid.squeeze() * np.uint8(255)
                        target.write(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))
            rows.writerow([count, frame.timestamp_ns, frame.frame_id, int(frame.interpolated)])
            count += 1

        yield write


def _video_picture(frame: PolarFrame, outputs: Sequence[str]) -> NDArray[np.uint8]:
    """The pictures, two to a row if there are four, over a caption. Its sides are even, as H.264 needs."""
    colored = pictures(frame)
    panes = [colored[name] for name in outputs]
    rows = [panes[:2], panes[2:]] if len(panes) == 4 else [panes]
    grid = np.concatenate([np.concatenate(row, axis=1) for row in rows])
    height, width = grid.shape[:2]
    if max(height, width) * 1.05 > LARGEST_VIDEO_SIDE:
        raise InputError(f"A video cannot be {width} x {height} pixels. Lower --scale, or choose fewer --outputs.")
    caption = max(12, width // 50)
    picture = np.pad(grid, ((0, caption + (height + caption) % 2), (0, width % 2), (0, 0)))
    kind = "interpolated" if frame.interpolated else "captured"
    text = f"frame {frame.frame_id}, {kind}  |  {Path(frame.model).name}  |  {', '.join(outputs)}"
    color = (255, 190, 60) if frame.interpolated else (230, 230, 230)
    place = caption // 4, height + caption * 3 // 4
    cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, caption / 40, color, max(1, caption // 20), cv2.LINE_AA)
    return picture


@contextmanager
def video_writer(out: Path, outputs: Sequence[str], fps: float) -> Iterator[Write]:
    """Frames keep their true times, so gaps stay gaps."""
    with _whole_or_absent(out) as partial, partial.open("wb") as file, av.open(file, "w", "mp4") as container:
        # No look-ahead, which would hold dozens of large frames.
        options = {"crf": "16", "preset": "veryfast", "tune": "zerolatency"}
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        codec: Any = stream.codec_context
        codec.time_base = stream.time_base = VIDEO_CLOCK
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", 6, 1  # BT.601, as the conversion uses
        start_ns, tick = None, -1

        def write(frame: PolarFrame) -> None:
            nonlocal start_ns, tick
            picture = av.VideoFrame.from_ndarray(_video_picture(frame, outputs), "rgba")
            if start_ns is None:
                start_ns, codec.width, codec.height = frame.timestamp_ns, picture.width, picture.height
            picture.pts = tick = max(tick + 1, (frame.timestamp_ns - start_ns) // 1000)
            picture.time_base = VIDEO_CLOCK
            container.mux(stream.encode(picture))  # type: ignore[attr-defined]

        yield write
        container.mux(stream.encode(None))  # type: ignore[attr-defined]
