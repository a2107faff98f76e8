"""Writes a model's ONNX graphs from its weights: any frame size, with 16-bit convolutions."""

import warnings

import torch

from polarcam.core.steering import FIELDS
from polarcam.models.files import ModelFiles
from polarcam.models.live.graphs import graphs
from polarcam.models.live.network import LiveNetwork

OPSET = 18  # TensorRT 10.0 reads up to 20

# Each tensor's example shape and the axes that vary, by the last word of its name.
TENSORS = {
    "octets": ((1, 1, 136, 168, 2), (2, 3, 4)),
    "worth": ((2,), (0,)),
    "black": ((1,), ()),
    "mosaic": ((1, 1, 136, 168), (2, 3)),
    "stokes": ((1, 136, 168, 3, 3), (1, 2)),
    "luma": ((1, 1, 68, 84), (2, 3)),
    "polarization": ((1, 2, 34, 42), (2, 3)),
    "sums": ((1, 4, 34, 42), (2, 3)),
    "flow": ((2, 2, 17, 21), (2, 3)),
    "steering": ((1, 17, 21, 2, FIELDS), (1, 2)),
    "taps": ((50, 3), (0, 1)),
    "shares": ((50, 3), (0, 1)),
    "time": ((1, 1, 1, 1), ()),
    "x": ((200,), (0,)),
    "y": ((150,), (0,)),
    "size": ((1,), ()),
}


def _example(tensor: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.full(shape, 0.5).to(torch.uint8 if tensor == "octets" else torch.float32)


def export_graphs(model: ModelFiles) -> None:
    for name, graph in graphs(LiveNetwork.load(model).with_half_trunks().requires_grad_(False)).items():
        examples = {tensor: TENSORS[tensor.rpartition("_")[2]] for tensor in graph.inputs}
        # The tracing exporter warns that it is old. Its successor takes minutes over the flow pyramid's shapes.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                graph,
                tuple(_example(tensor, shape) for tensor, (shape, _) in examples.items()),
                str(model.graph(name)),  # type: ignore[arg-type]
                dynamo=False,
                dynamic_axes={tensor: list(axes) for tensor, (_, axes) in examples.items()},
                input_names=list(examples),
                output_names=list(graph.outputs),
                opset_version=OPSET,
            )
