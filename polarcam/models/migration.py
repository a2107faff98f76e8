"""Reads the networks of earlier format versions, which are special cases of today's."""

from typing import Any

import numpy as np

from polarcam.polarimetry.stokes import Floats

UP, INPUTS = "encoder.trunk.up.weight", "decoder.composer.layers.0.weight"
OUTPUTS, BIASES = "decoder.composer.layers.4.weight", "decoder.composer.layers.4.bias"


def current_sizes(version: int, network: str, description: dict[str, Any]) -> dict[str, Any]:
    sizes: dict[str, Any] = description["widths" if version == 1 else "architecture"]
    if network == "live" and version < 3:
        sizes |= {"middle_blocks": 0, "context": 0, "composer": 3 * sizes["decoder"] // 2}
    if network == "live" and version < 4:
        sizes |= {"smoothing": False, "retimings": (3, 2, 2, 1)}
    return sizes


def current_weights(version: int, network: str, weights: dict[str, Floats]) -> dict[str, Floats]:
    if network != "live" or version >= 3:
        return weights
    # The coarse level gave its four tiles one value. The composer had 64 fewer inputs and 6 fewer outputs.
    return weights | {
        UP: weights[UP].repeat(4, axis=0),
        INPUTS: np.pad(weights[INPUTS], ((0, 0), (0, 64), (0, 0), (0, 0))),
        OUTPUTS: np.pad(weights[OUTPUTS], ((0, 6), (0, 0), (0, 0), (0, 0))),
        BIASES: np.pad(weights[BIASES], (0, 6)),
    }
