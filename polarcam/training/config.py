"""A training run's settings: a preset, then the user's TOML file, then the command's flags."""

import glob
import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from polarcam.errors import InputError
from polarcam.io.readers.images import READERS
from polarcam.io.readers.video import CONTAINERS
from polarcam.models.architectures import PolarVsr, Restormer
from polarcam.models.files import SHIPPED_MODELS, find_model

PRESETS = Path(__file__).parent / "presets"
PROCEDURAL = "procedural"
DATA_SUFFIXES = (".mcap", *READERS, *CONTAINERS)
MAX_CONFIG_BYTES = 1_000_000

Count = Annotated[int, Meta(ge=1)]
Weight = Annotated[float, Meta(ge=0)]
Built = TypeVar("Built")


class StageSettings(Struct, forbid_unknown_fields=True):
    """One entry of `[stages]`. `crop` is the side of a sample in pixels."""

    steps: Annotated[int, Meta(ge=0)]
    batch: Count
    """Samples a step, in each process."""
    crop: Annotated[int, Meta(ge=32, le=2048, multiple_of=32)]
    learning_rate: Annotated[float, Meta(gt=0, le=1)]
    scales: Annotated[list[Literal[1, 2, 4]], Meta(min_length=1)] = field(default_factory=lambda: [1])
    """PolarVSR's m."""
    examples: Annotated[int, Meta(ge=0)] = 0
    """How many examples `live`'s stages make once and hold on the device. With 0, every batch is new."""


class DataSettings(Struct, forbid_unknown_fields=True):
    """The table `[data]`: what to train and validate on. docs/training.md describes each key."""

    train: Annotated[list[str], Meta(min_length=1)] = field(default_factory=lambda: [PROCEDURAL])
    validation: list[str] = []
    textures: str | None = None
    scenes: Count = 3000
    denoiser: Literal["guided", "gaussian", "pca", "bm3d", "none"] = "guided"
    aligned: bool = True
    resense: bool = True
    downsampling: Literal["bicubic", "area"] = "bicubic"
    files: dict[str, Any] = {}
    """Format overrides, for files that do not state their own format."""


class LossSettings(Struct, forbid_unknown_fields=True):
    """The table `[loss]`: the weights of some loss terms."""

    flow: Weight = 0.1
    polarization: Weight = 0.2
    masks: bool = True
    stokes: Weight = 0
    spots: Weight = 1
    task: Weight = 20
    flicker: Weight = 0
    alignment: Weight = 100
    equivariance: Weight = 1


class MetaSettings(Struct, forbid_unknown_fields=True):
    """Each round of the joint stage first trains the feature transforms, and then the networks."""

    steps: Annotated[int, Meta(ge=0)] = 200
    joint_steps: Count = 1000
    inner_rate: Annotated[float, Meta(gt=0)] = 5e-5


class Config(Struct, forbid_unknown_fields=True):
    """All settings of a training run. docs/training.md describes each key."""

    method: Literal["live", "polarvsr", "polarapp"]
    stages: dict[str, StageSettings]
    start_from: str | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    optimizer: Literal["soap", "muon", "adam"] = "muon"
    mixed_precision: bool | Literal["auto"] = "auto"
    validate_every: Count = 500
    keep_best: bool = True
    workers: Count = 1
    compile: bool = False
    architecture: dict[str, Any] = {}
    restormer: dict[str, Any] | None = None
    keep_demosaicker: bool = False
    preview_only: bool = False
    data: DataSettings = field(default_factory=DataSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    meta: MetaSettings = field(default_factory=MetaSettings)

    @property
    def active_stages(self) -> list[str]:
        """The names of the stages that have any steps, in order."""
        return [name for name, settings in self.stages.items() if settings.steps]

    def recipe(self, stage: str) -> dict[str, Any]:
        """Returns all that a stage's weights depend on. Files are named without their paths, so a run can be moved."""
        recipe = msgspec.to_builtins(self)
        recipe |= recipe.pop("stages")[stage]
        for holder, key in ((recipe, "start_from"), (recipe["data"], "textures")):
            holder[key] = holder[key] and Path(holder[key]).name
        for key in ("train", "validation"):
            recipe["data"][key] = [Path(each).name for each in recipe["data"][key]]
        recipe = {key: value for key, value in recipe.items() if key not in ("validate_every", "workers", "compile")}
        return dict(msgspec.json.decode(msgspec.json.encode(recipe | {"inputs": self._fingerprint()})))

    def _fingerprint(self) -> str:
        """Returns a hash of the starting weights, and of the data files' names and sizes."""
        digest, data = hashlib.sha256(), self.data
        for weights in sorted(find_model(self.start_from).folder.rglob("weights.*")) if self.start_from else ():
            digest.update(weights.read_bytes())
        for name in filter(None, [*data.train, *data.validation, data.textures]):
            for root in sorted([name] if Path(name).exists() else glob.glob(name)):
                files = [each for each in (Path(root), *Path(root).rglob("*")) if each.suffix.lower() in DATA_SUFFIXES]
                digest.update(repr(sorted((each.name, each.stat().st_size) for each in files)).encode())
        return digest.hexdigest()[:16]


def parse_section(values: dict[str, Any], kind: type[Built], section: str) -> Built:
    """Converts the config's table `section` to the dataclass `kind`, or raises `InputError`."""
    known = list(kind.__dataclass_fields__)  # type: ignore[attr-defined]
    if unknown := set(values) - set(known):
        raise InputError(f"[{section}] has no setting '{min(unknown)}'. It has {', '.join(known)}.")
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"A setting in [{section}] is wrong: {error}.") from error


def preset_names() -> list[str]:
    """Returns the names of the shipped presets."""
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def _merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {key for key, value in over.items() if isinstance(value, dict) and isinstance(under.get(key), dict)}
    return under | over | {key: _merge(under[key], over[key]) for key in both}


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"'{path}' is neither a file nor a preset. The presets are {', '.join(preset_names())}.")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over {MAX_CONFIG_BYTES // 10**6} MB, so it is no config.")
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return dict(msgspec.toml.decode(text))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text. Save it as UTF-8.") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Put Windows paths in single quotes.") from error


def _resolve_paths(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Makes the paths in a config file's values start from that file's folder."""

    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve(each) for each in value]
        is_path = isinstance(value, str) and value not in (PROCEDURAL, *SHIPPED_MODELS)
        return str(folder / Path(value).expanduser()) if is_path else value

    for holder, keys in ((values, ["start_from"]), (values.get("data"), ["train", "validation", "textures"])):
        if isinstance(holder, dict):
            holder.update({key: resolve(holder[key]) for key in keys if key in holder})
    return values


def _find_preset(model: str) -> str:
    architecture = find_model(model).architecture
    if isinstance(architecture, PolarVsr):
        return "studio" if architecture.base == "live" else "paper"
    return "restormer" if isinstance(architecture, Restormer) else "live"


def load_config(name: str | None, flags: dict[str, Any], steps: int | None = None) -> Config:
    """Merges a preset, a config file and the command's flags, in that order.

    Args:
        name: A preset or a TOML file. The default is the preset of the model to start from, or `live`.
        flags: Settings in the layout of a config file.
        steps: Replaces the steps of every stage that has any.

    Raises:
        InputError: If a setting is unknown or invalid.
    """
    own: dict[str, Any] = {} if name is None else {"preset": name}
    if name is not None and name not in preset_names():
        own = _resolve_paths(Path(name).parent, _read(Path(name)))
    own = _merge(own, flags)
    start = own.get("start_from")
    preset = own.pop("preset", None) or (_find_preset(str(start)) if start else "live")
    if preset not in preset_names():
        raise InputError(f"'{preset}' is not a preset. Use {', '.join(preset_names())}.")
    values = _read(PRESETS / f"{preset}.toml")
    stages, fine_tuning = list(values["stages"]), values.pop("fine_tuning", {})
    values = _merge(_merge(values, fine_tuning if start else {}), own)
    if isinstance(values["stages"], dict) and (unknown := set(values["stages"]) - set(stages)):
        raise InputError(f"The preset {preset} has no stage '{min(unknown)}'. It has {', '.join(stages)}.")
    try:
        config = msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        raise InputError(f"A setting of {name or preset} is wrong: {error}.") from error
    for settings in config.stages.values():
        settings.steps = steps if steps and settings.steps else settings.steps
    return config
