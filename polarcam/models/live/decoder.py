"""The decode graph, in time: steers the frame at any moment between two encoded frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from polarcam.models.architectures import Live
from polarcam.models.layers import blurred_half, warp
from polarcam.models.live.composer import SIDE, Composer, gather_evidence, with_rival
from polarcam.models.live.flow_step import FlowStep, with_slopes
from polarcam.models.live.matching import Pair, equally_exposed


def _with_frame_marker(image: Tensor) -> Tensor:
    """Adds a channel that is zero on the rim, which is all that a path leaving the frame sees."""
    return torch.cat([image, functional.pad(torch.ones_like(image[:, :1, 1:-1, 1:-1]), (1, 1, 1, 1))], dim=1)


class Decoder(nn.Module):
    def __init__(self, widths: Live) -> None:
        super().__init__()
        self._reaches = widths.retimings
        self.retime = FlowStep(widths.decoder, proposals=2)
        self.composer = Composer(widths.composer)

    def forward(self, lumas: Pair, polarizations: Pair, flow: Tensor, time: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The (N, rows, columns, 2, FIELDS) steering map, and the velocities that it grew from."""
        balanced = equally_exposed(*lumas)
        sloped = with_slopes(blurred_half(balanced[0])), with_slopes(blurred_half(balanced[1]))
        at_first, at_second = flow.chunk(2)
        proposals = warp(at_first, -time * at_first.detach()), warp(at_second, (1 - time) * at_second.detach())
        velocities = [(1 - time) * proposals[0] + time * proposals[1]]
        for reach in self._reaches:
            velocities.append(self.retime(sloped, balanced, velocities[-1], time, torch.cat(proposals, dim=1), reach))

        paths = with_rival(velocities[-1])
        with torch.no_grad():
            # Per cell and frame: (S1, S2) / S0, root intensity, the frame's own flow, and whether it is in view.
            levels = [functional.avg_pool2d(luma * luma, SIDE) for luma in lumas]
            first, second = (
                _with_frame_marker(torch.cat([blurred_half(polarization) / (level + 0.01), level.sqrt(), own], dim=1))
                for polarization, level, own in zip(polarizations, levels, (at_first, at_second), strict=True)
            )
            evidence = gather_evidence(balanced, (first, second), paths, time)
        return self.composer.steering(paths, evidence, time), velocities[1:]
