"""Standard output and error, whose reader may go away. Only here can that be told from a fault in a file."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

BROKEN_PIPE = 141


class _Stream(io.TextIOWrapper):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream.buffer, stream.encoding, "backslashreplace", line_buffering=True)


class Notices(_Stream):
    """A progress line that nobody can read must not end a recording or an export."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


class Results(_Stream):
    """Ends the program quietly once the reader has what it wanted, as after `| head`."""

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or the flush at exit would fail again
            if error.errno in (errno.EPIPE, errno.EINVAL):  # the second is how Windows reports it
                sys.exit(BROKEN_PIPE)
            raise
