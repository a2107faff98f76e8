"""Reads `live` networks of format versions 1 and 2, which are special cases of today's."""

from torch import Tensor
from torch.nn import functional

UP, INPUTS = "encoder.trunk.up.weight", "decoder.composer.layers.0.weight"
OUTPUTS, BIASES = "decoder.composer.layers.4.weight", "decoder.composer.layers.4.bias"


def weights_of_version_3(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The coarse level gave its four tiles one value. The composer had 64 fewer inputs and 6 fewer outputs."""
    return weights | {
        UP: weights[UP].repeat_interleave(4, dim=0),
        INPUTS: functional.pad(weights[INPUTS], (0, 0, 0, 0, 0, 64)),
        OUTPUTS: functional.pad(weights[OUTPUTS], (0, 0, 0, 0, 0, 0, 0, 6)),
        BIASES: functional.pad(weights[BIASES], (0, 6)),
    }
