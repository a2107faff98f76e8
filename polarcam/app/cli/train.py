"""`polarcam train`: train or fine-tune a network."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from polarcam.app.cli.flags import (
    add_format_flags,
    given_hints,
)
from polarcam.errors import PolarcamError
from polarcam.extras import format_install_command
from polarcam.options import parse_count
from polarcam.training.config import load_config


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        metavar="CONFIG",
        help="a TOML file, or a preset: live, spots, preview, studio, paper, normals, transmission or restormer "
        "(default: that of --from, else live)",
    )
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="an interrupted run in it is resumed")
    add("--from", dest="start", metavar="MODEL", help="fine-tune live, studio or the folder of a trained model")
    add(
        "--data", nargs="+", metavar="INPUT", help="recordings, mosaic folders, four-angle sets or procedural (default)"
    )
    add("--validation", nargs="+", metavar="INPUT", help="default: 15%% of the scenes, held out")
    add("--textures", metavar="DIR", help="a folder of sRGB photographs to paint scenes with")
    add("--stage", nargs="+", default=[], metavar="NAME", help="default: all of the preset's, in order")
    add("--steps", type=parse_count, help="for each stage (default: the preset's)")
    add("--scenes", type=parse_count, help="procedural scenes, at 0.7 MB of memory each (default: the preset's)")
    add("--seed", type=int, help="default: 0")
    add("--compile", action="store_true", default=None, help="speed up live's encoders with torch.compile")
    add_format_flags(parser)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def run(arguments: Namespace) -> int:
    """Run the command, and return its exit status."""
    data = _given(train=arguments.data, validation=arguments.validation, files=given_hints(arguments))
    data |= _given(textures=arguments.textures, scenes=arguments.scenes)
    config = load_config(
        arguments.config,
        _given(start_from=arguments.start, seed=arguments.seed, compile=arguments.compile, data=data),
        arguments.steps,
    )
    try:
        import onnx  # noqa: F401  (the export needs it, hours from now)
        import tensorboard  # noqa: F401

        from polarcam.training.run import train
    except ModuleNotFoundError as error:
        raise PolarcamError(
            f"Training needs {error.name}. Install it with: {format_install_command('torch')}"
        ) from error
    train(config, arguments.output, arguments.stage)
    return 0
