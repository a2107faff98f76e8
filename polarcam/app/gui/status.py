"""The text that says how the frame on screen was made."""

from dataclasses import dataclass
from pathlib import Path

from polarcam.pipeline.viewing.planning import SMALL_FRAME_PIXELS
from polarcam.pipeline.viewing.rendering import DisplayFrame

NO_PICTURE_YET = "Waiting for a picture… The first start after an installation can take up to a minute."
SCALE_REASONS = {
    "screen": "The panes cannot show a finer scale at this zoom.",
    "slow": "A finer scale is too slow on this computer.",
    "preparing": "Upsampling starts when the model is ready.",
}
INTERPOLATION_REASONS = {
    "screen": "The screen cannot show more frames.",
    "slow": "More interpolation is too slow on this computer.",
}


@dataclass(frozen=True)
class ActiveValue:
    """The value that is in effect for one control.

    Attributes:
        text: The value.
        reason: Why it differs from the control's, if it does.
    """

    text: str
    reason: str = ""


def format_model_name(model: str) -> str:
    """Returns a model's short name. That of a trained model is its folder's."""
    return Path(model).name or model


def _explain_model(frame: DisplayFrame) -> str:
    options, layer = frame.request.options, frame.layers[0]
    subject = f"The {format_model_name(options.model)} model"
    if options.model == "linear":
        subject = "The compared model" if frame.request.compared else "The GPU"
    if frame.fallback_reason == "preparing":
        return f"{subject} is being prepared…"
    if frame.fallback_reason == "failed":
        return f"{subject} failed."
    if frame.fallback_reason == "slow":
        can_zoom = frame.raw.mosaic.size > SMALL_FRAME_PIXELS and layer.backend == "cpu"
        return f"{subject} cannot keep up on this computer. {'Zoom in or pause' if can_zoom else 'Pause'} to use it."
    if layer.model == "linear" != options.model:
        return f"{subject} does not support the mono sensor."
    return ""


def list_active_values(frame: DisplayFrame) -> tuple[ActiveValue, ...]:
    """Returns what is in effect for the controls Model, Scale and Interpolation."""
    choice = frame.choice
    scale_reason = "screen" if not choice.scale_reason and frame.scale < choice.plan.scale else choice.scale_reason
    return (
        ActiveValue(format_model_name(frame.layers[0].model), _explain_model(frame)),
        ActiveValue(f"{frame.scale:.2f}×", SCALE_REASONS.get(scale_reason, "")),
        ActiveValue(f"{choice.plan.interpolate}×", INTERPOLATION_REASONS.get(choice.interpolation_reason, "")),
    )


def describe_origin(*, interpolated: bool, averaged: int, fused: int) -> str:
    """Returns how a frame relates to the captured ones, such as "captured" or "interpolated, fused over 4"."""
    parts = ["interpolated" * interpolated, f"mean of {averaged}" * (averaged > 1), f"fused over {fused}" * (fused > 1)]
    return ", ".join(filter(None, parts)) or "captured"


def describe_frame(frame: DisplayFrame) -> str:
    """Returns the status line's text about a frame."""
    raw = frame.raw
    origin = describe_origin(interpolated=frame.interpolated, averaged=raw.averaged, fused=frame.layers[0].fused)
    parts = (
        raw.source,
        f"{raw.mosaic.shape[1]} × {raw.mosaic.shape[0]} {'mono' if raw.layout.sensor == 'mono' else 'colour'}",
        f"calibration: {raw.calibration.label}" if raw.calibration else "not calibrated",
        " and ".join(f"{format_model_name(layer.model)} on {layer.backend}" for layer in reversed(frame.layers)),
        f"frame id {raw.frame_id}, {origin}",
    )
    return "  |  ".join(filter(None, parts))
