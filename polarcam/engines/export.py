"""Writes a model's ONNX graphs from its weights: any frame size, with 16-bit convolutions."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from polarcam.models import networks
from polarcam.models.files import ModelFiles
from polarcam.models.steering import FIELDS

OPSET = 18  # TensorRT 10.0 reads up to 20

# Each tensor's example shape and the axes that vary, by the last word of its name.
TENSORS = {
    "octets": ((1, 1, 136, 168, 2), (2, 3, 4)),
    "worth": ((2,), (0,)),
    "black": ((1,), ()),
    "mosaic": ((1, 1, 136, 168), (2, 3)),
    "mosaics": ((2, 1, 40, 56), (2, 3)),
    "stokes": ((1, 136, 168, 3, 3), (1, 2)),
    "bases": ((2, 40, 56, 3, 3), (1, 2)),
    "between": ((1, 40, 56, 3, 3), (1, 2)),
    "small": ((1, 48, 80, 3, 3), (1, 2)),
    "luma": ((1, 1, 68, 84), (2, 3)),
    "polarization": ((1, 2, 34, 42), (2, 3)),
    "sums": ((1, 4, 34, 42), (2, 3)),
    "flow": ((2, 2, 17, 21), (2, 3)),
    "flows": ((2, 2, 20, 28), (2, 3)),
    "steering": ((1, 17, 21, 2, FIELDS), (1, 2)),
    "taps": ((50, 3), (0, 1)),
    "shares": ((50, 3), (0, 1)),
    "time": ((1, 1, 1, 1), ()),
    "x": ((60,), (0,)),
    "y": ((44,), (0,)),
    "size": ((1,), ()),
}


def _example(tensor: str, made: dict[str, Tensor]) -> tuple[Tensor, list[int]]:
    """A tensor whose channels depend on the network's widths is taken from the earlier graph that gives it."""
    if (word := tensor.rpartition("_")[2]) not in TENSORS:
        return made[tensor], [2, 3]
    shape, axes = TENSORS[word]
    return torch.full(shape, 0.5).to(torch.uint8 if tensor == "octets" else torch.float32), list(axes)


def export_graphs(model: ModelFiles) -> None:
    network, made = networks.load(model).requires_grad_(False), dict[str, Tensor]()
    for name, graph in networks.graphs(networks.with_half_trunks(network), model.architecture).items():
        examples = {tensor: _example(tensor, made) for tensor in graph.inputs}
        hook = graph.register_forward_hook(lambda own, _, outputs: made.update(zip(own.outputs, outputs, strict=True)))  # type: ignore[arg-type]
        # The tracing exporter warns that it is old. Its successor takes minutes over the flow pyramid's shapes.
        with warnings.catch_warnings(), hook:
            warnings.simplefilter("ignore")
            torch.onnx.export(
                graph,
                tuple(tensor for tensor, _ in examples.values()),
                str(model.graph(name)),  # type: ignore[arg-type]
                dynamo=False,
                dynamic_axes={tensor: axes for tensor, (_, axes) in examples.items()},
                input_names=list(examples),
                output_names=list(graph.outputs),
                opset_version=OPSET,
            )


def write_model(network: nn.Module, model: ModelFiles, training: dict[str, Any]) -> None:
    model.folder.mkdir(parents=True, exist_ok=True)
    networks.save_weights(network, model)
    export_graphs(model)
    model.describe(training)
