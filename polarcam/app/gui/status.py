"""The words that say what is on screen: beside the controls, and under the pictures."""

from dataclasses import dataclass
from pathlib import Path

from polarcam.pipeline.viewing.planning import SMALL_FRAME_PIXELS
from polarcam.pipeline.viewing.rendering import DisplayFrame

NO_PICTURE_YET = "Waiting for a picture… The first start after an installation compiles for some seconds."


@dataclass(frozen=True)
class Effect:
    """What one control really does now."""

    value: str
    reason: str = ""
    """Why that is not what the control says, if it is not."""


def model_name(model: str) -> str:
    """A trained model goes by its folder's name."""
    return Path(model).name or model


def _model_reason(frame: DisplayFrame) -> str:
    options, layer = frame.request.options, frame.layers[0]
    name = model_name(options.model)
    if options.model == "linear":
        name = "Compare" if frame.request.compared else "The GPU"
    if frame.fallback_reason == "preparing":
        return f"{name} is being prepared…"
    if frame.fallback_reason == "failed":
        return f"{name} failed."
    if frame.fallback_reason == "slow":
        can_zoom = frame.moment.raw.mosaic.size > SMALL_FRAME_PIXELS and layer.backend == "cpu"
        return f"{name} is too slow here: {'zoom in or pause' if can_zoom else 'pause'} to use it."
    if layer.model == "linear" != options.model:
        return f"{name} cannot read the mono sensor."
    return ""


def effects(frame: DisplayFrame) -> tuple[Effect, Effect, Effect]:
    """Of the controls Model, Scale and Interpolation."""
    layer, choice = frame.layers[0], frame.choice
    scale_reason = "screen" if not choice.scale_reason and frame.scale < choice.plan.scale else choice.scale_reason
    scale_words = {
        "screen": "The panes show no finer scale at this zoom.",
        "slow": "A finer scale is too slow here.",
        "preparing": "Upsampling waits for it.",
    }
    count_words = {"screen": "The screen shows no more frames.", "slow": "There is no time to interpolate more."}
    return (
        Effect(model_name(layer.model), _model_reason(frame)),
        Effect(f"{frame.scale:.2f}×", scale_words.get(scale_reason, "")),
        Effect(f"{choice.plan.interpolate}×", count_words.get(choice.interpolation_reason, "")),
    )


def frame_words(frame: DisplayFrame) -> str:
    raw = frame.moment.raw
    models = " | ".join(f"{layer.model} on {layer.backend}" for layer in reversed(frame.layers))
    kind = "interpolated" if frame.interpolated else f"mean of {raw.averaged}" if raw.averaged > 1 else "captured"
    parts = (
        f"Drawn by {models}",
        f"{raw.mosaic.shape[1]} × {raw.mosaic.shape[0]} at {frame.scale:.3g}×",
        f"calibration: {raw.calibration.label}" if raw.calibration else "not calibrated",
        "stripes: clipped, grey: dark" if frame.request.display.marks != "none" else "marks are off",
        f"frame id {frame.frame_id}, {kind}",
    )
    return "  |  ".join(parts)
