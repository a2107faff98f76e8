"""The network cut into the graphs that back ends run. Only `splat` needs a TensorRT plugin."""

from torch import Tensor

from polarcam.models.graph import Graph
from polarcam.models.polarvsr.network import PolarVsrNetwork
from polarcam.models.polarvsr.queries import Queries
from polarcam.models.polarvsr.splatting import splat


class Embed(Graph[PolarVsrNetwork]):
    outputs = ("latent", "middle", "motion")

    def forward(self, mosaics: Tensor, flows: Tensor) -> tuple[Tensor, ...]:
        return self.network.embed(mosaics, flows)


class Lift(Graph[PolarVsrNetwork]):
    outputs = ("lifted", "pictures")

    def forward(self, latent: Tensor, bases: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor) -> tuple[Tensor, ...]:
        return self.network.lift(latent, bases, Queries(x, y, pixel_size))


class Move(Graph[PolarVsrNetwork]):
    outputs = ("carried", "shifts")

    def forward(
        self, lifted: Tensor, motion: Tensor, x: Tensor, y: Tensor, pixel_size: Tensor, time: Tensor
    ) -> tuple[Tensor, ...]:
        return self.network.move(lifted, motion, Queries(x, y, pixel_size), time)


class Splat(Graph[PolarVsrNetwork]):
    outputs = ("splatted",)

    def forward(self, carried: Tensor, shifts: Tensor) -> tuple[Tensor, ...]:
        return (splat(carried, shifts),)


class Refine(Graph[PolarVsrNetwork]):
    outputs = ("refined",)

    def forward(
        self,
        carried: Tensor,
        splatted: Tensor,
        pictures: Tensor,
        middle: Tensor,
        between: Tensor,
        x: Tensor,
        y: Tensor,
        pixel_size: Tensor,
        time: Tensor,
    ) -> tuple[Tensor, ...]:
        return (self.network.refine(carried, splatted, pictures, middle, between, Queries(x, y, pixel_size), time),)
