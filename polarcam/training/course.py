"""What the training loop needs to know about a kind of network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from polarcam.polarimetry.stokes import Floats

Arrays = dict[str, Floats]
Batch = Mapping[str, Tensor]


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, Tensor]
    """Already weighted."""
    estimate: Tensor
    truth: Tensor
    """For pictures: (N, H, W, colour, 3) Stokes values, or (N, H, W, 3) colours."""


@dataclass(frozen=True)
class Stage:
    parts: tuple[str, ...]
    """The children of the network that it trains."""
    draw: Callable[[Any, np.random.Generator], Arrays]
    """A batch from the training or the validation data. It runs on other threads."""
    judge: Callable[[Batch, int], Outcome]
    """At a step of the stage, or at VALIDATING."""
    needs: tuple[str, ...] = ()
    """The stages whose weights it starts from."""
    dormancy: float = 0
    """The weight of a loss on channels that never fire. It must grow with the stage's other losses."""


VALIDATING = -1


class Course(Protocol):
    network: nn.Module
    stages: dict[str, Stage]

    def data(self, cache: Path) -> tuple[Any, Any]:
        """For training and for validation. What takes minutes to make may be kept in the folder `cache`."""

    def save(self, folder: Path, training: dict[str, Any]) -> None:
        """Writes a model that `--model` takes. Its description comes last, so a folder that has one is whole."""
