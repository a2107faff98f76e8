"""A trained model on disk: a folder with its description, its weights and its ONNX graphs. Needs no PyTorch."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from polarcam.errors import InputError
from polarcam.models.architectures import ARCHITECTURES, Architecture, TaskUnet
from polarcam.polarimetry.estimates import TASKS, working_shape

FORMAT_VERSION = 5
SHIPPED = Path(__file__).parent / "weights"
SHIPPED_MODELS = ("live", "studio")
DESCRIPTION = "model.json"
BASE = "base"


@dataclass(frozen=True)
class ModelFiles:
    """A trained model's folder.

    Attributes:
        folder: Where it is.
        architecture: The network's kind and sizes.
        format_version: The version of the format that it was written in.
    """

    folder: Path
    architecture: Architecture
    format_version: int = FORMAT_VERSION
    has_definition: bool = True
    """Whether this release's PyTorch code defines the network. If not, it runs from its ONNX graphs alone."""

    @property
    def network(self) -> str:
        """The name of its kind of network, as `model.json` stores it."""
        return next(name for name, kind in ARCHITECTURES.items() if isinstance(self.architecture, kind))

    @property
    def weights(self) -> Path:
        """The file of its PyTorch weights."""
        return self.folder / "weights.safetensors"

    @property
    def description(self) -> Path:
        """Its `model.json`."""
        return self.folder / DESCRIPTION

    def graph(self, name: str) -> Path:
        """Returns the path of one ONNX graph."""
        return self.folder / f"{name}.onnx"

    @property
    def graphs(self) -> list[Path]:
        """The paths of all ONNX graphs that its architecture has."""
        return [self.graph(name) for name in self.architecture.graphs]

    @property
    def base(self) -> "ModelFiles":
        """The `live` model that it corrects. A trained one keeps its own copy, so that no later release changes it."""
        is_shared = self.folder.parent == SHIPPED and not (self.folder / BASE).is_dir()
        return _read(SHIPPED / "live" if is_shared else self.folder / BASE)

    def copy_to(self, folder: Path, *, graphs: bool = True) -> None:
        """Copies the description, the weights and the graphs, whose names depend on the format."""
        folder.mkdir(parents=True, exist_ok=True)
        for path in (self.description, self.weights, *(self.folder.glob("*.onnx") if graphs else ())):
            shutil.copyfile(path, folder / path.name)

    def describe(self, training: dict[str, Any]) -> None:
        """Writes `model.json`. `training` says how it was trained."""
        content = {"format_version": FORMAT_VERSION, "network": self.network, "architecture": asdict(self.architecture)}
        self.description.write_text(json.dumps(content | {"training": training}, indent=2) + "\n", "utf-8")


@dataclass(frozen=True)
class TaskFiles(ModelFiles):
    """The folder of a network that estimates normals or transmission."""

    architecture: TaskUnet

    def working_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        """Returns the (height, width) at which the network reads a frame of this shape."""
        height, width = working_shape(shape, self.architecture.working_side)
        return self.architecture.zoom * height, self.architecture.zoom * width


def _read(folder: Path) -> ModelFiles:
    description = folder / DESCRIPTION
    try:
        content = json.loads(description.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is a model of format version {content['format_version']}, "
                f"and this polarcam reads up to {FORMAT_VERSION}. Upgrade polarcam."
            )
        version, network = content["format_version"], content["network"]
        # An earlier `live` network runs from its graphs alone, so its sizes do not matter.
        has_definition = network != "live" or (version >= 5 and "decoder" in content["architecture"])
        sizes = content["architecture"] if has_definition else {}
        return ModelFiles(folder, msgspec.convert(sizes, ARCHITECTURES[network]), version, has_definition)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{description} is missing or damaged ({error}). Restore it, or train again.") from error


def find_model(name: str) -> ModelFiles:
    """Finds a shipped model by its name, or a trained one by the path of its folder or of a file in it."""
    path = SHIPPED / name if name in SHIPPED_MODELS else Path(name)
    folder = path.parent if path.is_file() else path
    if not (folder / DESCRIPTION).is_file():
        if (folder / "checkpoints").is_dir():
            raise InputError(
                f"{folder} holds a training run that has not finished all its stages, so it has no model yet. "
                "Run the same `polarcam train` command without --stage to finish it."
            )
        raise InputError(f"'{name}' is not a model. Use live, linear, studio, or a folder made by `polarcam train`.")
    if (model := _read(folder)).network == "task":
        raise InputError(f"{folder} is only a task's network. Name the model's folder, which holds it.")
    return model


def copy_tasks(model: str | None, folder: Path) -> None:
    """Copies a model's own task networks, if it has any, into the folder of a model that is made from it."""
    for task in TASKS:
        if model and (own := find_model(model).folder / task).is_dir():
            shutil.copytree(own, folder / task, dirs_exist_ok=True)


def find_task(model: str, task: str) -> TaskFiles:
    """Finds the task's network that was trained together with this model, or else the shipped one."""
    own = SHIPPED / task if model == "linear" else find_model(model).folder / task
    found = _read(own if own.is_dir() else SHIPPED / task)
    if not isinstance(found.architecture, TaskUnet) or found.architecture.task != task:
        raise InputError(f"{found.folder} is not a network for {task}. Remove it, or train again.")
    return TaskFiles(found.folder, found.architecture, found.format_version)
