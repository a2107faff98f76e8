"""Files that get their name only once they are whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"


def partial_name(path: Path) -> Path:
    return path.with_name(path.name + PARTIAL)


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    partial = partial_name(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
