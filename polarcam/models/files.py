"""A trained model on disk: a folder with its description, its weights and its ONNX graphs. Needs no PyTorch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from polarcam.core.errors import InputError

FORMAT_VERSION = 1
GRAPHS = ("unpack", "encode", "motion", "decode", "render", "shrink", "upsample")
# The CPU back end takes a graph's last, full-size step in a kernel. These are what it reads, and what it makes.
KERNEL_INPUTS = {"base_filters", "features", "local", "head", "head_biases", "shading", "x_weights", "y_weights"}
KERNEL_OUTPUTS = {"stokes", "resized"}
SHIPPED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Widths:
    encoder: int = 64
    coarse: int = 128
    motion: int = 32
    decoder: int = 32
    upsampler: int = 32


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    widths: Widths

    @property
    def weights(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def description(self) -> Path:
        return self.folder / "model.json"

    def graph(self, name: str) -> Path:
        return self.folder / f"{name}.onnx"

    def describe(self, training: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, "network": "live", "widths": asdict(self.widths)}
        self.description.write_text(json.dumps(content | {"training": training}, indent=2) + "\n", "utf-8")


def find_model(name: str) -> ModelFiles:
    """A shipped model by name, or a trained one by the path of its folder or of a file in it."""
    path = SHIPPED / name if name == "live" else Path(name)
    folder = path.parent if path.is_file() else path
    description = folder / "model.json"
    if not description.is_file():
        raise InputError(f"'{name}' is not a model. Use live, linear, or a folder made by `polarcam train`.")
    try:
        content = json.loads(description.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is a model of format version {content['format_version']}, "
                f"and this polarcam reads up to {FORMAT_VERSION}. Upgrade polarcam."
            )
        return ModelFiles(folder, Widths(**content["widths"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{description} is damaged ({error}). Restore it, or train again.") from error
