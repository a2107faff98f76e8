"""E in Fig. 3: the features F of both frames, and of one between them."""

import torch
from torch import Tensor, nn

from polarcam.models.architectures import PolarVsr
from polarcam.models.layers import PlainTrunk, conv
from polarcam.models.polarvsr.alignment import Alignment
from polarcam.models.polarvsr.blocks import encoder, residual_blocks
from polarcam.models.polarvsr.initialization import PLANES


class DeformableLstm(nn.Module):
    """A ConvLSTM that aligns its state with each input. It runs forwards and backwards with the same weights."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.hidden_alignment, self.cell_alignment = Alignment(width, groups), Alignment(width, groups)
        self.gates = PlainTrunk(conv(2 * width, 4 * width, bias=True))
        self.fusion = conv(2 * width, width, 1, bias=True)

    def forward(self, sequence: list[Tensor]) -> list[Tensor]:
        both_ways = [torch.cat(pair) for pair in zip(sequence, reversed(sequence), strict=True)]
        hidden = cell = torch.zeros_like(both_ways[0])
        outputs: list[tuple[Tensor, ...]] = []
        for features in both_ways:
            if outputs:  # before that there is no state to align
                hidden, cell = self.hidden_alignment(features, hidden), self.cell_alignment(features, cell)
            admit, forget, emit, news = self.gates(torch.cat([features, hidden], dim=1)).chunk(4, dim=1)
            cell = forget.sigmoid() * cell + admit.sigmoid() * news.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            outputs.append(hidden.chunk(2))
        return [
            self.fusion(torch.cat([ahead[0], back[1]], dim=1))
            for ahead, back in zip(outputs, reversed(outputs), strict=True)
        ]


class PairEncoder(nn.Module):
    def __init__(self, architecture: PolarVsr) -> None:
        super().__init__()
        width, groups = architecture.features, architecture.deformable_groups
        self.front = encoder(PLANES, width, architecture.front_blocks)
        self.middle = Alignment(width, groups)
        self.recurrence = DeformableLstm(width, groups)
        self.trunk = PlainTrunk(*residual_blocks(width, architecture.trunk_blocks))

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """From all first frames followed by all second ones: their features, and those between each pair."""
        first, second = self.front(planes).chunk(2)
        first, middle, second = self.recurrence([first, self.middle(first, second), second])
        first, second, middle = self.trunk(torch.cat([first, second, middle])).chunk(3)
        return torch.cat([first, second]), middle
