import json
from argparse import Namespace
from typing import Any

from polarcam.app.shared_options import open_input
from polarcam.pipeline.summary import summarize


def _print(values: dict[str, Any], indent: str = "") -> None:
    for name, value in values.items():
        label = indent + name.replace("_", " ")
        if isinstance(value, dict) and value:
            print(label)
            _print(value, indent + "  ")
        elif name == "damaged_frames" and value is None:
            print(f"{label:34}not checked; use --verify")
        elif name == "lost_frames" and value is None:
            print(f"{label:34}unknown; only a recording counts them")
        elif value not in (None, "", [], {}):
            print(f"{label:34}{f'{value:.6g}' if isinstance(value, float) else value}")


def run(arguments: Namespace) -> int:
    with open_input(arguments) as clip:
        summary = summarize(clip, verify=arguments.verify)
    if arguments.json:
        print(json.dumps(summary, indent=2))
    else:
        _print(summary)
    return 1 if arguments.verify and (summary["damaged_frames"] or clip.cut_off_frames) else 0
