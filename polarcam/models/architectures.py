"""The sizes and options of each kind of network, as `model.json` stores them. Needs no PyTorch."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

Size = Annotated[int, Meta(ge=1, le=4096)]
Count = Annotated[int, Meta(ge=0, le=4096)]


@dataclass(frozen=True)
class Live:
    """The widths of the `live` network's parts, in channels."""

    encoder: Size = 48
    coarse: Size = 64
    blocks: tuple[Size, Size, Size] = (1, 2, 1)
    """The encoder's residual blocks: before its coarse level, in it, and after it."""
    gating: Size = 32
    latent: Size = 32
    """The features that the encoder passes to the decoder."""
    decoder: Size = 48
    decoder_blocks: Size = 1
    preview: Count = 0
    """Of the preview head, a small decoder for moving frames at scale 0.25. With 0, the decoder serves."""
    motion: Size = 32
    upsampler: Size = 48

    @property
    def graphs(self) -> tuple[str, ...]:
        """The names of the ONNX files."""
        by_sensor = "encode", "smooth", "decode", *["preview"] * bool(self.preview)
        return *by_sensor, *(f"{name}_mono" for name in by_sensor), "expand_half", "expand_full", "motion", "upsample"


@dataclass(frozen=True)
class PolarVsr:
    """The sizes and options of a PolarVSR network. The defaults are the published one."""

    features: Size = 64
    """N in the paper."""
    front_blocks: Size = 5
    trunk_blocks: Size = 40
    polarization_blocks: Size = 5
    deformable_groups: Size = 8
    siren_width: Size = 64
    siren_frequency: Annotated[float, Meta(gt=0)] = 30
    base: Literal["linear", "live"] = "linear"
    """The model whose frames the network corrects."""
    flow: Literal["dis", "base", "none"] = "dis"
    upsampler: Size = Live.upsampler
    # What Tables V and VI take out or swap.
    spatial_function: Literal["convolutions", "siren"] = "convolutions"
    motion_function: Literal["siren", "convolutions"] = "siren"
    polarization_cues: bool = True
    imaging_operator: bool = True
    mcfr: bool = True
    compact: bool = False
    """The variant that only interpolates, with features at half size and a convolutional decoder."""
    decoder_width: Size = 48
    decoder_blocks: Size = 3
    """Both are the compact decoder's."""
    self_ensemble: bool = False
    """Whether the base model demosaicks several flipped and shifted copies of each frame, and takes the mean."""
    ensemble_size: Literal[2, 4, 8] = 2
    bias_correction: Annotated[float, Meta(ge=0, le=1)] = 0
    """The share of the base model's error that is subtracted, as found by demosaicking its own result again."""

    @property
    def graphs(self) -> tuple[str, ...]:
        """The names of the ONNX files."""
        if self.compact:
            return "compact_embed", "compact_move", "compact_decode"
        return "embed", "lift", "move", "refine"


@dataclass(frozen=True)
class Restormer:
    """PolarAPP's demosaicker: its width in channels, and its transformer blocks on each of three levels."""

    graphs: ClassVar = ("demosaic",)

    width: Size = 48
    blocks: tuple[Size, Size, Size] = (4, 6, 6)


@dataclass(frozen=True)
class TaskUnet:
    """A task's U-Net: its widths on each level, and the side in pixels of the copy of the frame that it reads."""

    graphs: ClassVar = ("estimate",)

    task: Literal["normals", "transmission"]
    widths: tuple[Size, Size, Size, Size] = (16, 32, 64, 96)
    working_side: Annotated[int, Meta(ge=32, le=4096, multiple_of=16)] = 160
    refiner_widths: tuple[Size, Size, Size, Size] | None = None
    """Of a second U-Net, which corrects the first one's result. It enlarges normals, or decides if there is glass."""

    @property
    def zoom(self) -> int:
        """How many times larger than `working_side` the network's input and its maps are."""
        return 2 if self.task == "normals" and self.refiner_widths else 1


Architecture = Live | PolarVsr | Restormer | TaskUnet
ARCHITECTURES: dict[str, type[Architecture]] = {
    "live": Live,
    "polarvsr": PolarVsr,
    "restormer": Restormer,
    "task": TaskUnet,
}
