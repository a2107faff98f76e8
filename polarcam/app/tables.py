"""Rows of results as a table for people."""

from typing import Any


def print_table(rows: list[dict[str, Any]]) -> None:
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
