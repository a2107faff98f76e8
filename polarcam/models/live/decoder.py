"""The decode graph, in time: the frame at any moment between two encoded frames."""

import torch
from torch import Tensor, nn

from polarcam.core.mosaic import TILE
from polarcam.models.layers import blur, enlarge, gradients, halve, warp
from polarcam.models.live.flow_step import CENTRE, FlowStep, Pair, meet, on_grid

WEAKEST_POLARIZATION = 0.01


def _doubled_aop_change(first: Tensor, second: Tensor) -> Tensor:
    """The angle from one (S1, S2) / S0 to the other. It fades to 0 where either has no direction."""
    cross = first[:, :1] * second[:, 1:] - first[:, 1:] * second[:, :1]
    dot = (first * second).sum(dim=1, keepdim=True)
    return 2 * torch.atan(cross / (dot + (cross * cross + dot * dot + WEAKEST_POLARIZATION**4).sqrt() + 1e-5))


class Decoder(nn.Module):
    """Steers the warp, on the packed grid. `render` then moves the Stokes values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.retime = FlowStep(width, proposals=2)
        self.refine = FlowStep(width, conditions=10, extras=3, thorough=False)

    def forward(self, lumas: Pair, polarizations: Pair, flow: Tensor, time: Tensor) -> Pair:
        """The steering map, and the coarse velocity it grew from.

        The map is (N, 7, H / 4, W / 4): the (x, y) velocity in pixels per frame, the second frame's
        share, and for each frame the cosine and sine that turn its (S1, S2).
        """
        greys = halve(lumas[0]), halve(lumas[1])
        at_first, at_second = flow.chunk(2)
        proposals = warp(at_first, -time * at_first.detach()), warp(at_second, (1 - time) * at_second.detach())
        coarse, _ = self.retime(greys, (1 - time) * proposals[0] + time * proposals[1], time, proposals)

        with torch.no_grad():
            # Eq. 11. With y down, a positive curl turns clockwise on screen.
            along_x, along_y = gradients(coarse)
            cues = [along_x[:, :1] + along_y[:, 1:], along_x[:, 1:] - along_y[:, :1]]
            # A frame whose own flow disagrees with the path shows something else there: an occlusion.
            for own_flow in meet((at_first, at_second), [coarse], time, CENTRE):
                cues.append(((on_grid(own_flow, coarse) - coarse).abs().sum(dim=1, keepdim=True) + 0.01).sqrt())
        fields = enlarge(torch.cat([2 * coarse, *cues], dim=1), 2)
        velocity, divergence, curl = fields[:, :2], fields[:, 2:3].detach(), fields[:, 3:4].detach()

        with torch.no_grad():
            sources = [
                torch.cat([blur(polarization) / (blur(grey * grey) + 0.01), _frame_marker(grey)], dim=1)
                for polarization, grey in zip(polarizations, greys, strict=True)
            ]
            met = [on_grid(side, velocity) for side in meet((sources[0], sources[1]), [velocity], time, CENTRE)]
            change = _doubled_aop_change(met[0][:, :2], met[1][:, :2])
            conditions = [4 * divergence, 4 * curl, change, (change + curl).abs(), 1.5 * fields[:, 4:]]
            for side in met:
                conditions += [(side[:, :1] ** 2 + side[:, 1:2] ** 2 + 1e-6).sqrt().sqrt(), side[:, 2:]]
        velocity, extras = self.refine(lumas, velocity, time, conditions=conditions)

        # Eq. 12, as a turn of the polarization: one that was measured, or one that the motion implies.
        turn = extras[:, 1:2].sigmoid() * change - extras[:, 2:3].tanh() * curl
        visibility = (2 * extras[:, :1]).clamp(-9, 9).exp()
        share = time * visibility / (1 - time + time * visibility)
        turns = time * turn, (time - 1) * turn
        steering = [TILE * velocity, share, turns[0].cos(), turns[0].sin(), turns[1].cos(), turns[1].sin()]
        return torch.cat(steering, dim=1), coarse


def _frame_marker(image: Tensor) -> Tensor:
    """One inside the frame and zero on its rim, which is all that a path leaving the frame sees."""
    return nn.functional.pad(torch.ones_like(image)[..., 1:-1, 1:-1], (1, 1, 1, 1))


def render(frames: Pair, steering: Tensor, time: Tensor) -> Tensor:
    """Eq. 10 as two backward warps of (N, H, W, colour, 3) Stokes values, turned and blended."""
    fields = enlarge(steering, TILE)
    velocity, share = fields[:, :2], fields[:, 2:3]
    parts = []
    for stokes, reach, weight, turn in (
        (frames[0], -time, 1 - share, fields[:, 3:5]),
        (frames[1], 1 - time, share, fields[:, 5:7]),
    ):
        moved = warp(stokes.flatten(3).permute(0, 3, 1, 2), reach * velocity, "bicubic")
        s0, s1, s2 = (weight * moved).unflatten(1, (-1, 3)).unbind(2)
        cos, sin = turn[:, :1], turn[:, 1:]
        parts.append(torch.stack([s0, cos * s1 - sin * s2, sin * s1 + cos * s2], dim=2))
    return (parts[0] + parts[1]).permute(0, 3, 4, 1, 2)
