"""The CPU back end: OpenVINO for the networks, and fused kernels for the full-size steps after them."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from polarcam.core.smoothing import GATES, LEVELS
from polarcam.engines.cpu.graphs import Graphs
from polarcam.engines.kernels.filtering import MosaicFilter
from polarcam.engines.kernels.head import correct
from polarcam.engines.kernels.rendering import render
from polarcam.engines.kernels.resizing import magnify
from polarcam.engines.kernels.smoothing import smooth
from polarcam.engines.network import Pending, Tensors
from polarcam.engines.tiles import strips
from polarcam.models.architectures import Live
from polarcam.models.files import ModelFiles
from polarcam.polarimetry.frames import NORMALIZED
from polarcam.polarimetry.mosaic import TILE
from polarcam.polarimetry.stokes import Floats

MOST_STRIP_PIXELS = 3_000_000  # the encoder takes 100 bytes for each


def _finished(tensor: Floats | Future[Floats]) -> Floats:
    return tensor.result() if isinstance(tensor, Future) else tensor


class CpuRunner:
    """Encodes beside its caller, who meanwhile finds the motion. Alone, either leaves cores idle between its steps."""

    name, on_gpu, identity = "cpu", False, None

    def __init__(self, model: ModelFiles) -> None:
        self._architecture, self._graphs = model.architecture, Graphs(model)
        self._encoding = ThreadPoolExecutor(1, "encode")

    def _encode(self, mosaic: Floats) -> Floats:
        live = self._architecture
        assert isinstance(live, Live)
        gates = np.empty((*np.floor_divide(mosaic.shape, TILE), LEVELS * GATES * live.smoothing), np.float32)
        for read, own in strips(len(mosaic), math.ceil(mosaic.size / MOST_STRIP_PIXELS), live.reach_px):
            outputs = self._graphs.infer("encode", {"mosaic": mosaic[None, None, read]})
            if not own.start:
                stokes = MosaicFilter(outputs["base_filters"])(mosaic, NORMALIZED)
            tiles, kept = (slice((own.start - top) // TILE, (own.stop - top) // TILE) for top in (0, read.start))
            if live.smoothing:
                gates[tiles] = outputs["gates"][0, kept]
            features, local = outputs["features"][0, kept], outputs["local"][0, kept]
            correct(stokes[own], gates[tiles], features, local, outputs["head"], outputs["head_biases"])
        if live.smoothing:
            smooth(stokes, gates)
        return stokes[None]

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        if graph == "encode":
            stokes = self._encoding.submit(self._encode, inputs["mosaic"][0, 0])
            return {"stokes": stokes, **self._graphs.infer(graph, inputs, guides=True)}
        inputs = {name: _finished(tensor) for name, tensor in inputs.items()}
        if graph == "render":
            frames = inputs["first_stokes"][0], inputs["second_stokes"][0]
            return {"stokes": render(*frames, inputs["steering"][0], inputs["time"].item())[None]}
        outputs = self._graphs.infer(graph, inputs)
        if graph == "upsample":
            shading = outputs["shading"][0], outputs["x_weights"], outputs["y_weights"]
            outputs["resized"] = magnify(inputs["stokes"][0], inputs["x"], inputs["y"], *shading)[None]
        return outputs

    def upload(self, array: Floats) -> Floats:
        return array

    def download(self, tensor: Floats | Future[Floats]) -> Pending:
        return lambda: _finished(tensor)

    def close(self) -> None:
        self._encoding.shutdown(cancel_futures=True)
        self._graphs.close()
