"""The sizes and options of each kind of network, as `model.json` stores them. Needs no PyTorch."""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Live:
    graphs: ClassVar = ("unpack", "encode", "motion", "decode", "render", "shrink", "upsample")

    encoder: int = 64
    coarse: int = 128
    motion: int = 32
    decoder: int = 32
    upsampler: int = 32


@dataclass(frozen=True)
class PolarVsr:
    """The defaults are the published network."""

    graphs: ClassVar = ("embed", "lift", "move", "splat", "refine")

    features: int = 64
    """N in the paper."""
    front_blocks: int = 5
    trunk_blocks: int = 40
    polarization_blocks: int = 5
    deformable_groups: int = 8
    siren_width: int = 64
    siren_frequency: float = 30
    base: Literal["linear", "live"] = "linear"
    """The model whose frames the network corrects."""
    flow: Literal["dis", "base", "none"] = "dis"
    upsampler: int = Live.upsampler
    # What Tables V and VI take out or swap.
    spatial_function: Literal["convolutions", "siren"] = "convolutions"
    motion_function: Literal["siren", "convolutions"] = "siren"
    polarization_cues: bool = True
    imaging_operator: bool = True
    mcfr: bool = True


@dataclass(frozen=True)
class Restormer:
    graphs: ClassVar = ("demosaic",)

    width: int = 48
    blocks: tuple[int, int, int] = (4, 6, 6)


@dataclass(frozen=True)
class TaskUnet:
    graphs: ClassVar = ("estimate",)

    task: Literal["normals", "transmission"]
    widths: tuple[int, int, int, int] = (16, 32, 64, 96)
    working_side: int = 160


Architecture = Live | PolarVsr | Restormer | TaskUnet
ARCHITECTURES: dict[str, type[Architecture]] = {
    "live": Live,
    "polarvsr": PolarVsr,
    "restormer": Restormer,
    "task": TaskUnet,
}
