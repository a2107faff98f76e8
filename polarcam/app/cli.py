"""The `polarcam` command. Each command's module is imported only when it runs."""

import importlib
import logging
import signal
import sys

from tqdm.contrib.logging import logging_redirect_tqdm

from polarcam.app.arguments import parse
from polarcam.core.errors import InputError, PolarcamError

log = logging.getLogger("polarcam")

INTERRUPTED, BROKEN_PIPE = 130, 141


def main(words: list[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if words is None else words)
    log.setLevel(logging.INFO)
    log.addHandler(notices := logging.StreamHandler())
    try:
        with logging_redirect_tqdm([log]):
            command = importlib.import_module(f"polarcam.app.commands.{arguments.command}")
            return int(command.run(arguments))
    except KeyboardInterrupt:
        print("\npolarcam: interrupted.", file=sys.stderr)
        return INTERRUPTED
    except PolarcamError as error:
        print(f"polarcam: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:  # as after `| head`: the reader has what it wanted
        return BROKEN_PIPE
    except OSError as error:
        print(f"polarcam: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        return 1
    except MemoryError:
        print("polarcam: out of memory. Lower --scale, or close other programs.", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(notices)


def console() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
