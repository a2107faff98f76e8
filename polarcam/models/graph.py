"""A part of a network that back ends run as one piece."""

import inspect
from typing import Generic, TypeVar

from torch import nn

Network = TypeVar("Network", bound=nn.Module)


class Graph(nn.Module, Generic[Network]):
    """The class's name is the graph's, and the parameters of `forward` name its inputs."""

    outputs: tuple[str, ...]

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.inputs = tuple(inspect.signature(self.forward).parameters)
