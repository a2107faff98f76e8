"""Image files as one run of frames."""

import logging
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from natsort import natsorted, ns
from numpy.typing import NDArray

from polarcam.capture.clip import Hints
from polarcam.capture.files.images import READERS, Pages, named_failures, open_pages
from polarcam.core.errors import InputError

log = logging.getLogger(__name__)

SAME_FORMAT = {".tiff": ".tif", ".jpeg": ".jpg"}


def _format(path: Path) -> str:
    return SAME_FORMAT.get(path.suffix.lower(), path.suffix.lower())


def image_files(paths: list[Path]) -> list[Path]:
    """The visible image files among `paths`, in numeric order."""
    images = [path for path in paths if _format(path) in READERS and not path.name.startswith(".") and path.is_file()]
    return natsorted(images, key=lambda path: (path.parent.parts, path.stem), alg=ns.IGNORECASE)


def frame_files(images: list[Path]) -> list[Path]:
    """Those of the commonest format. Others are taken for previews or copies, and named."""
    counts = Counter(map(_format, images))
    chosen = max(READERS, key=lambda suffix: counts[suffix])
    if others := [path for path in images if _format(path) != chosen]:
        log.warning(
            "Reading the %d %s files. Left out: %d of other formats, such as %s.",
            counts[chosen],
            chosen,
            len(others),
            others[0].name,
        )
    return [path for path in images if _format(path) == chosen]


class ImageSequence:
    """Checks every header at once, so that a bad file stops the work before it starts. Keeps one file open."""

    kind = "images"

    def __init__(self, files: list[Path], hints: Hints) -> None:
        self.files, self._hints = files, hints
        self._frames: list[tuple[Path, int]] = []
        self._open: tuple[Path, Pages] | None = None
        self._resources = ExitStack()
        for path in files:
            with open_pages(path, hints) as pages:
                if not self._frames:
                    shape, self.lossy, self.levels = pages.shape, pages.lossy, pages.levels
                if pages.shape != shape or pages.levels != self.levels:
                    raise InputError(
                        f"{path} ({pages.shape[1]} x {pages.shape[0]}) differs in size from {files[0].name} "
                        f"({shape[1]} x {shape[0]}). Keep one size to a folder, "
                        "or pick files with a pattern such as 'frame_*'."
                    )
                self._frames += [(path, page) for page in range(pages.count)]

    def __len__(self) -> int:
        return len(self._frames)

    def name(self, index: int) -> str:
        path, page = self._frames[index]
        return f"{path} (frame {page})" if page else str(path)

    def pixels(self, index: int) -> NDArray[Any]:
        path, page = self._frames[index]
        if self._open is None or self._open[0] != path:
            self.close()
            self._open = path, self._resources.enter_context(open_pages(path, self._hints))
        with named_failures(self.name(index)):
            return self._open[1].read(page)

    def timestamp_ns(self, index: int) -> None:
        return None

    def close(self) -> None:
        self._open = None
        self._resources.close()
