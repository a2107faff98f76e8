"""Runs fusion's graphs in order. Everything stays on the runtime's device, and nothing waits for it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from polarcam.engines.constants import Constants
from polarcam.engines.runtime import Runtime, Tensor, Tensors
from polarcam.models.fusion import graphs
from polarcam.models.fusion.rules import BLOCK_PX, SOFTENING
from polarcam.models.linear.graphs import DEMOSAIC
from polarcam.models.motion.graphs import FLOW
from polarcam.polarimetry.frames import RawFrame
from polarcam.polarimetry.mosaic import Sensor


@dataclass(frozen=True)
class MosaicHistory:
    """The running mean of the mosaics where the picture stands still, and the new mosaic elsewhere.

    Attributes:
        counts: The (1, 1, H, W) mean, in the sensor's counts.
        state: See `weighing.py`.
        weight: Each block's weight on the earlier mosaics.
        gain: The factor on them that follows the flicker of the light.
        noise: A site's variance for each unit of light.
        changed: 1 where something changed although nothing moves.
        picture: If the mosaics were binned, `linear`'s level at scale 0.25 of the mean of the whole ones.
    """

    counts: Tensor
    state: Tensor
    weight: Tensor
    gain: Tensor
    noise: Tensor
    changed: Tensor
    picture: Tensor | None = None


@dataclass(frozen=True)
class LevelHistory:
    """The running mean of a model's results, aligned with the newest.

    Attributes:
        stokes: The (1, h, w, colour, 3) fused level.
        luma: The image that the next frame's motion is found from.
        state: See `weighing.py`.
    """

    stokes: Tensor
    luma: Tensor
    state: Tensor


def _pick(tensors: Tensors, names: str) -> Tensors:
    return {name: tensors[name] for name in names.split()}


class Fuser:
    """Fuses the frames of one sensor. The caller holds the histories, so one fuser serves any number of streams."""

    def __init__(self, runtime: Runtime, sensor: Sensor) -> None:
        self._runtime, self._sensor, self._constants = runtime, sensor, Constants(runtime)
        self._zeros = lru_cache(maxsize=4)(lambda *shape: runtime.upload(np.zeros(shape, np.float32)))

    def fuse_mosaic(
        self, counts: Tensor, raw: RawFrame, flags: Tensor, faulty: Tensor, history: MosaicHistory | None, limit: int
    ) -> MosaicHistory:
        """Adds a frame to the mean of the mosaics.

        Args:
            counts: The (1, 1, H, W) raw mosaic, with sides that are multiples of 8.
            raw: The frame that it comes from, for its levels and its depth.
            flags: Its (1, H / 4, W / 4, colour) quality flags.
            faulty: (1, 1, H / 4, W / 4), 1 for the tiles near a faulty site.
            history: What this returned for the previous frame, or None to start anew.
            limit: The most frames to fuse. With 1, the mean is the new mosaic.
        """
        run, layout = self._runtime.run, raw.layout
        levels, span = self._constants(layout.black_level, layout.white_level), layout.white_level - layout.black_level
        # A site that flips between two counts has twice the usual 1/12 of a count squared, or more.
        rounding = (layout.white_level / (2**layout.bits - 1) / span) ** 2 / 6 / raw.averaged
        blocks = counts.shape[2] // BLOCK_PX, counts.shape[3] // BLOCK_PX
        earlier, state = (history.counts, history.state) if history else (counts, self._zeros(1, 3, *blocks))
        compared = run(graphs.COMPARE_MOSAICS[self._sensor], counts=counts, history=earlier, levels=levels)
        found = run(
            graphs.WEIGH_MOSAICS[self._sensor],
            state=state,
            flags=flags,
            faulty=faulty,
            rounding=self._constants(rounding),
            limit=self._constants(limit),
            **_pick(compared, "means history_means peaks power noise_root grey history_grey"),
        )
        weight, gain = found["weight"], found["gain"]
        mean = run(graphs.BLEND_MOSAICS, counts=counts, history=earlier, weight=weight, gain=gain, levels=levels)
        return MosaicHistory(mean["mean"], found["new_state"], weight, gain, found["noise"], found["changed"])

    def fuse_level(
        self,
        stokes: Tensor,
        source: MosaicHistory,
        history: LevelHistory | None,
        limit: int,
        cell_px: int,
        mosaic: Tensor | None = None,
    ) -> tuple[Tensor, LevelHistory]:
        """Adds a model's result to the aligned mean of the earlier ones.

        Args:
            stokes: The (1, h, w, colour, 3) level that the model made of `source.counts`. It may be overwritten.
            source: What `fuse_mosaic` returned for this frame.
            history: What this returned for the previous frame at the same level, or None to start anew.
            limit: The most frames to fuse.
            cell_px: The side of the cells that have one velocity: `rules.FINE_CELL_PX` or `COARSE_CELL_PX`.
            mosaic: For a level at the sensor's size, the calibrated mosaic that the model read. It adds detail.

        Returns:
            The fused level, and the history for the next frame, which may hold that very tensor.
        """
        run, side = self._runtime.run, stokes.shape[1] // source.state.shape[2] // 2
        current = run(graphs.SUMMARIZE[side, cell_px], stokes=stokes)
        if history is None:
            return stokes, LevelHistory(stokes, current["luma"], source.state)

        flow = run(FLOW[cell_px], first=history.luma, second=current["luma"], time=self._constants(1))
        motion = run(
            graphs.REFINE_PATHS[cell_px],
            luma=current["luma"],
            history_luma=history.luma,
            **_pick(flow, "velocity match cut"),
        )
        moving = {"history": history.stokes, "paths": motion["paths"], "gain": motion["gain"]}
        if mosaic is None:
            aligned = run(graphs.ALIGN[side, cell_px], **moving)
        else:
            aligned = run(graphs.ALIGN_FULL[self._sensor], mosaic=mosaic, **moving)
        compared = run(graphs.COMPARE_LEVELS[self._sensor], tiles=current["tiles"], history_tiles=aligned["tiles"])
        found = run(
            graphs.WEIGH_LEVELS[self._sensor, cell_px],
            luma=current["luma"],
            history_luma=aligned["luma"],
            state=history.state,
            mosaic_state=source.state,
            mosaic_weight=source.weight,
            noise=source.noise,
            changed=source.changed,
            softening=self._constants(SOFTENING[side, cell_px]),
            limit=self._constants(limit),
            **_pick(compared, "means history_means peaks contrast history_contrast"),
            **_pick(motion, "paths edges is_related"),
        )
        blending = {"stokes": stokes, "aligned": aligned["aligned"], "weight": found["weight"]}
        if mosaic is None:
            fused = run(graphs.MERGE[side], **blending)
        else:
            tiles = run(DEMOSAIC[self._sensor, 1], mosaic=aligned["residual"])["stokes"]
            residuals = {"mosaic": mosaic, "residual": aligned["residual"], "residual_tiles": tiles}
            fused = run(graphs.MERGE_FULL, detail=found["detail"], **blending, **residuals)
        return fused["fused"], LevelHistory(fused.get("history", fused["fused"]), found["new_luma"], found["new_state"])

    def halve(self, stokes: Tensor) -> Tensor:
        """Returns the next smaller level of (1, h, w, colour, 3) Stokes values."""
        return self._runtime.run(graphs.HALVE, stokes=stokes)["halved"]
