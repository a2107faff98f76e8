import json
import logging
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polarcam
from polarcam.app.arguments import BENCHMARKS
from polarcam.core.errors import PolarcamError
from polarcam.core.frames import check_size

log = logging.getLogger(__name__)


def _rows(name: str, arguments: Namespace) -> Iterator[dict[str, Any]]:
    if name == "models":
        from polarcam.pipeline.benchmarks.models import benchmark_models

        yield from benchmark_models(arguments.size, arguments.backend, polarcam.reconstruct)
        return
    if name == "work":
        from polarcam.pipeline.benchmarks.work import count_work

        yield from count_work(arguments.size)
        return
    from polarcam.pipeline.benchmarks.recording import benchmark_recorder, benchmark_seek

    with TemporaryDirectory(prefix="polarcam-bench-", dir=arguments.folder) as folder:
        if name == "window":
            from polarcam.app.gui.launch import check_display

            check_display()
            from polarcam.app.gui.benchmark import benchmark_window

            yield from benchmark_window(arguments.size, arguments.backend, arguments.seconds, Path(folder))
        elif name == "seek":
            yield from benchmark_seek(Path(folder))
        else:
            yield from benchmark_recorder(arguments.size, arguments.seconds, Path(folder))


def _print_table(rows: list[dict[str, Any]]) -> None:
    columns = list(rows[0])
    cells = [
        [f"{value:.4g}" if isinstance(value := row.get(name, ""), float) else str(value) for name in columns]
        for row in rows
    ]
    lines = [[name.replace("_", " ") for name in columns], *cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    print(flush=True)


def run(arguments: Namespace) -> int:
    check_size(arguments.size[0], arguments.size[1], "--size")
    log.info("Frames of %d x %d, on %s cores.", *arguments.size, os.cpu_count())
    results = {}
    for name in BENCHMARKS if arguments.benchmark == "all" else [arguments.benchmark]:
        try:
            results[name] = list(_rows(name, arguments))
        except ModuleNotFoundError as error:
            extra = "torch" if name == "work" else "bench"
            raise PolarcamError(
                f'The benchmark needs {error.name}. Install it with: pip install ".[{extra}]"'
            ) from error
        if not arguments.json:
            _print_table(results[name])
    if arguments.json:
        print(json.dumps(results, indent=2))
    return 0
