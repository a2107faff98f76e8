"""Small graphs with known answers, for the runtimes' own tests."""

import tempfile
from functools import cache
from pathlib import Path
from typing import ClassVar

import torch

from polarcam.engines.definition import Example, GraphModule, export_graph
from polarcam.engines.runtime import Graph

_folder = tempfile.TemporaryDirectory(prefix="polarcam-toys-")
SHAPE = (1, 1, 5, 7)


class Gain(GraphModule):
    inputs: ClassVar = {
        "counts": Example(SHAPE, (2, 3), torch.uint8),
        "gain": Example((1,)),
        "ignored": Example((1,)),
    }
    outputs = ("values", "rounded")

    def forward(self, counts, gain, ignored):
        values = counts.float() * gain
        return values, values.floor().to(torch.uint8)


class Mixed(GraphModule):
    """A convolution in 16 bits that halves its input, and one in 32 bits that adds 1 / 4096 of it."""

    inputs: ClassVar = {"image": Example((1, 16, 8, 8), (2, 3))}
    outputs = ("narrow", "wide")

    def __init__(self, half):
        super().__init__()
        self.narrow, self.wide = (torch.nn.Conv2d(16, 16, 3, padding=1, bias=False) for _ in range(2))
        for layer, gain in ((self.narrow, 0.5), (self.wide, 1 + 2**-12)):
            layer.weight.data = torch.nn.init.dirac_(layer.weight.data) * gain
        self.narrow.to(torch.float16 if half else torch.float32)

    def forward(self, image):
        return self.narrow(image.to(self.narrow.weight.dtype)).float(), self.wide(image)


class Six(GraphModule):
    inputs: ClassVar = {"image": Example((1, 6, 8, 8))}
    outputs = ("same",)

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.nn.init.dirac_(torch.empty(8, 6, 3, 3)))

    def forward(self, image):
        return (torch.conv2d(image, self.weight, padding=1),)


class Double(GraphModule):
    inputs: ClassVar = {"values": Example(SHAPE, (2, 3))}
    outputs = ("doubled",)

    def forward(self, values):
        return (values + values,)


@cache
def toy(name):
    build = {"gain": lambda _: Gain(), "mixed": Mixed, "six": lambda _: Six(), "double": lambda _: Double()}[name]
    export_graph(module := build(True), path := Path(_folder.name, f"{name}.onnx"))
    return Graph(path, module.outputs, build)
