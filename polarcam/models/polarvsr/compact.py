"""The compact PolarVSR of `studio`, which is fast enough for whole frames on a CPU.

It only interpolates. Features, motion, splatting and MCFR stay on the half-size grid, and a convolutional decoder
corrects the base model's frame at the sensor's size. The base model demosaicks captured frames, and enlarges.
Tensors of both frames hold all first frames, then all second ones.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.architectures import PolarVsr
from polarcam.models.layers import PlainTrunk, blur, constant, conv, upsample_bilinear, warp, zero_init
from polarcam.models.polarvsr.blocks import make_encoder, residual_blocks
from polarcam.models.polarvsr.decoder import FAINTEST_CONTRAST
from polarcam.models.polarvsr.encoders import PolarizationEncoder
from polarcam.models.polarvsr.initialization import DARKEST_S0, PLANES, half_size_planes, to_stokes
from polarcam.models.polarvsr.mcfr import MOTION_CUES, Mcfr, motion_cues
from polarcam.models.polarvsr.queries import LATENT_PX
from polarcam.models.polarvsr.splatting import Splatted, add_weights, side_by_side, splat, sum_frames
from polarcam.models.polarvsr.stinr import FLOW_UNIT, Stinr

CELL_PIXELS = LATENT_PX**2  # sensor pixels for each feature
TERMS = 3  # each warped frame's difference from the base's interpolation, and that interpolation's fine detail


def _to_cells(image: Tensor) -> Tensor:
    return functional.pixel_unshuffle(image, LATENT_PX)


def _multiply_planes(planes: Tensor, factors: Tensor) -> Tensor:
    """Multiplies each group of channels by the (N, channels in a group, H, W) factors."""
    count, channels, height, width = factors.shape
    return (planes.reshape(count, -1, channels, height, width) * factors[:, None]).reshape(planes.shape)


def _split_stokes(stokes: Tensor) -> list[Tensor]:
    """(N, H, W, 3, 3) Stokes values as the three planes of S0, and the three of S1 followed by those of S2."""
    # Picking by a convolution writes the planes in one pass. Transposing, splitting and joining takes three.
    picks = np.eye(9).reshape(3, 3, 9).swapaxes(0, 1).reshape(9, 9, 1, 1)
    values = stokes.flatten(3).permute(0, 3, 1, 2)
    return [functional.conv2d(values, constant(each, stokes)) for each in (picks[:3], picks[3:])]


class BlendDecoder(nn.Module):
    """D: for each sensor pixel, how much of each term to add to the base's interpolation, and a free correction.

    Both are proportional to local differences, so uniform light reads true whatever the weights.

    Args:
        features: The number of channels that come from MCFR.
        architecture: Gives the width and the number of blocks.
    """

    def __init__(self, features: int, architecture: PolarVsr) -> None:
        super().__init__()
        width = architecture.decoder_width
        self.trunk = PlainTrunk(
            conv(features + 9 * TERMS * CELL_PIXELS + 3, width, 1, bias=True),
            *residual_blocks(width, architecture.decoder_blocks),
            zero_init(conv(width, (2 * TERMS + 9) * CELL_PIXELS, 1, bias=True)),
        )

    def forward(self, features: Tensor, bases: Tensor, between: Tensor, flow: Tensor) -> Tensor:
        """Returns the corrected (N, H, W, 3, 3) Stokes values.

        Args:
            features: (N, channels, H / 2, W / 2).
            bases: The base's (2 N, H, W, 3, 3) captured frames.
            between: Its (N, H, W, 3, 3) interpolation.
            flow: (2 N, 2, H, W): from each pixel of the result to its place in each captured frame.
        """
        starts, terms, contrasts, inputs = [], [], [], [features]
        for captured, start in zip(_split_stokes(bases), _split_stokes(between), strict=True):
            # Splatting blurs, so the pictures are read backwards along the splatted flow, with a cubic kernel.
            (first, second), cells = _to_cells(warp(captured, flow, "bicubic")).chunk(2), _to_cells(start)
            terms.append([first - cells, second - cells, cells - _to_cells(blur(start))])
            stacked = torch.cat(terms[-1], dim=1).detach()
            contrasts.append(blur((stacked * stacked).mean(dim=1, keepdim=True)).sqrt())
            inputs += [stacked / (contrasts[-1] + FAINTEST_CONTRAST), (contrasts[-1] + FAINTEST_CONTRAST).log() / 2 + 2]
            starts.append(cells)
        level = starts[0].abs() + DARKEST_S0
        inputs.append(level.mean(dim=1, keepdim=True).log() / 2 + 1)

        outputs = self.trunk(torch.cat(inputs, dim=1)) / 2
        shared, own, *corrections = outputs.split(
            [TERMS * CELL_PIXELS, TERMS * CELL_PIXELS, 3 * CELL_PIXELS, 6 * CELL_PIXELS], dim=1
        )
        changes = [contrast * correction / 2 for contrast, correction in zip(contrasts, corrections, strict=True)]
        # A change of S0 takes S1 and S2 along, so that sharpening a picture leaves its DoLP alone.
        changes[1] = changes[1] + _multiply_planes(starts[1], changes[0] / level)
        planes = []
        for start, change, parts, weights in zip(starts, changes, terms, (shared, shared + own), strict=True):
            for part, weight in zip(parts, weights.chunk(TERMS, dim=1), strict=True):
                change = change + _multiply_planes(part, weight)
            planes.append(start + change)
        result = functional.pixel_shuffle(torch.cat(planes, dim=1), LATENT_PX)
        return result.unflatten(1, (3, 3)).permute(0, 3, 4, 2, 1)


class CompactNetwork(nn.Module):
    """E for each frame alone, PE, STINR, softmax splatting, MCFR and D."""

    def __init__(self, architecture: PolarVsr) -> None:
        super().__init__()
        width = self.width = architecture.features
        conditions = 2 * (width // 2 + MOTION_CUES + 1) + 2  # both frames' cues and coverage, their shares, the time
        self.encoder = make_encoder(PLANES, width, architecture.front_blocks)
        self.polarization_encoder = PolarizationEncoder(architecture)
        self.stinr = Stinr(architecture)
        self.sharpness = nn.Parameter(torch.tensor(20.0))  # of the softmax
        self.mcfr = Mcfr(conditions, width) if architecture.mcfr else None
        self.decoder = BlendDecoder(2 * width + conditions, architecture)

    def embed(self, mosaics: Tensor, flows: Tensor) -> tuple[Tensor, Tensor]:
        """Returns both frames' features [F, P] and their encoded motion. The arguments are those of `forward`."""
        planes = half_size_planes(mosaics)
        latent = torch.cat([self.encoder(2 * (planes.relu() + 1e-3).sqrt() - 1), self.polarization_encoder(planes)], 1)
        return latent, self.stinr.encode(to_stokes(planes)[:, 0::3] / 2, flows)

    def move(self, latent: Tensor, motion: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Returns both frames' weighted [F, P, M'], and their flows to `time` in half-size pixels."""
        flow, doubt = self.stinr(motion, None, torch.cat([time, time - 1]))
        return add_weights(torch.cat([latent, motion_cues(flow, 1)], dim=1), self.sharpness * doubt.relu()), flow

    def decode(self, carried: Tensor, sums: Tensor, bases: Tensor, between: Tensor, time: Tensor) -> Tensor:
        """Returns the frame at `time`, from what `move` gave and from its splatted `sums`."""
        warped = Splatted.from_sums(sums, carried, time)
        features, cues = warped.values[:, : self.width], warped.values[:, self.width :]
        share = 2 * warped.shares.chunk(2)[1] - 2 * time
        when = 2 * time - 1 + torch.zeros_like(share)
        conditions = torch.cat([side_by_side(cues), side_by_side(warped.coverage) - 1, share, when], dim=1)
        blended, (first, second) = sum_frames(warped.shares * features), features.chunk(2)
        blended = self.mcfr(blended, conditions) if self.mcfr else blended
        flow = upsample_bilinear(cues[:, -MOTION_CUES:-2] * (-FLOW_UNIT * LATENT_PX), LATENT_PX)
        result: Tensor = self.decoder(torch.cat([blended, second - first, conditions], dim=1), bases, between, flow)
        return result

    def forward(
        self, mosaics: Tensor, flows: Tensor, bases: Tensor, between: Tensor, _queries: object, time: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `PolarVsrNetwork.forward`, at scale 1. The flows that it returns are on the half-size grid."""
        carried, flow = self.move(*self.embed(mosaics, flows), time)
        return self.decode(carried, splat(carried, flow), bases, between, time), flow
