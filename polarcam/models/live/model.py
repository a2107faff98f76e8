"""How the `live` model runs."""

import math
from dataclasses import dataclass, replace

from polarcam.engines.runtime import Graph, Runtime, Tensor, Tensors
from polarcam.models.architectures import Live
from polarcam.models.files import ModelFiles
from polarcam.models.live.expansion_kernel import expand
from polarcam.models.live.smoothing_kernel import smooth
from polarcam.models.model import declare_model_graph
from polarcam.models.tiles import CELL_PX, run_in_strips
from polarcam.models.upsampling.graphs import UPSAMPLER_OUTPUTS, upsample
from polarcam.polarimetry.mosaic import TILE, Sensor

# On the CPU: the largest that keep a full frame under 1 GB. Smaller strips overlap more, which takes time.
ENCODER_STRIP_PIXELS, DECODER_STRIP_PIXELS = 2_600_000, 650_000
CHANNELS_LAST = "features", "tiles", "detail", "slopes"


@dataclass
class State:
    """What is kept of a captured frame.

    Attributes:
        tiles: Its Stokes values at scale 0.25.
        decoder_inputs: The mosaic and the encoder's features, until the decoder has run.
        detail: The decoder's outputs, once a larger scale has been asked for.
    """

    tiles: Tensor
    decoder_inputs: Tensors
    detail: Tensors


class LiveModel:
    """A `Model` that runs the encoder once for a captured frame, and makes only the levels that are asked for."""

    def __init__(self, files: ModelFiles, runtime: Runtime, sensor: Sensor) -> None:
        sizes = files.architecture
        assert isinstance(sizes, Live)
        early, coarse, late = sizes.blocks
        # In tiles: one for each 3 x 3 filter or block, two for a coarse block, and one for the coarse grid's phase.
        self._encoder_reach, self._decoder_reach = 3 + early + 2 * coarse + late, 2 + sizes.decoder_blocks
        self._runtime, suffix = runtime, "_mono" if sensor == "mono" else ""
        self._encode = declare_model_graph(files, f"encode{suffix}", ("estimate", "gates", "means", "features"))
        self._smooth = replace(declare_model_graph(files, f"smooth{suffix}", ("stokes",)), kernel=smooth)
        self._decode = declare_model_graph(files, f"decode{suffix}", ("detail", "slopes"))
        self._preview = declare_model_graph(files, f"preview{suffix}", self._decode.outputs) if sizes.preview else None
        self._expansions = [
            replace(declare_model_graph(files, name, ("stokes",)), kernel=expand)
            for name in ("expand_half", "expand_full")
        ]
        self._upsample = declare_model_graph(files, "upsample", UPSAMPLER_OUTPUTS)
        self.motion_graph: Graph | None = declare_model_graph(files, "motion", ("paths", "weights"))

    def _run(self, graph: Graph, inputs: Tensors, strip_pixels: int, reach_tiles: int) -> Tensors:
        reach_px = CELL_PX * math.ceil(reach_tiles * TILE / CELL_PX)
        return run_in_strips(self._runtime, graph, inputs, strip_pixels, reach_px, CHANNELS_LAST)

    def _run_decoder(self, graph: Graph, state: State) -> Tensors:
        return self._run(
            graph, {"tiles": state.tiles, **state.decoder_inputs}, DECODER_STRIP_PIXELS, self._decoder_reach
        )

    def encode(self, mosaic: Tensor) -> State:
        """Demosaicks a (1, 1, H, W) mosaic to scale 0.25."""
        encoding = dict(self._run(self._encode, {"mosaic": mosaic}, ENCODER_STRIP_PIXELS, self._encoder_reach))
        decoder_inputs = {"mosaic": mosaic, "features": encoding.pop("features")}
        return State(self._runtime.run(self._smooth, **encoding)["stokes"], decoder_inputs, {})

    def stokes(self, state: State, side: int) -> Tensor:
        """Returns the frame with `side` pixels along each tile."""
        stokes = state.tiles
        if side > 1 and not state.detail:
            state.detail = self._run_decoder(self._decode, state)
            state.decoder_inputs = {}
        for graph in self._expansions[: side // 2]:
            stokes = self._runtime.run(graph, coarse=stokes, **state.detail)["stokes"]
        return stokes

    def preview(self, state: State) -> Tensor:
        """Returns the level of side 2, from the preview head if there is one and the decoder has not run."""
        if state.detail or not self._preview:
            return self.stokes(state, 2)
        detail = self._run_decoder(self._preview, state)
        return self._runtime.run(self._expansions[0], coarse=state.tiles, **detail)["stokes"]

    def upsample(self, stokes: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> Tensor:
        """Reads scale-1 Stokes values at the coordinates `x` and `y`, with the learned shading."""
        return upsample(self._runtime, self._upsample, stokes, x, y, pixel_size)
