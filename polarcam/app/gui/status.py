"""The words under the pictures."""

from polarcam.pipeline.crops import model_for
from polarcam.pipeline.viewing.drawing import Shown
from polarcam.pipeline.viewing.planning import SMALL_FRAME_PIXELS

NO_PICTURE_YET = "Waiting for a picture… The first start after an installation compiles for some seconds."


def _stand_in_words(shown: Shown, failed: bool) -> str:
    options = shown.wish.options
    model = model_for(options.model, shown.moment.raw)
    if not shown.standing_in:
        return "" if model == options.model else " (the network is for the colour sensor)"
    wanted = model if model != "linear" else "comparing" if shown.wish.compared else "this scale and interpolation"
    if failed:
        return f" ({wanted} failed)"
    if shown.standing_in != "slow":
        return f" (preparing {wanted}…)"
    advice = "zoom in" if shown.moment.raw.mosaic.size > SMALL_FRAME_PIXELS else "lower Scale"
    return f" (too slow here for {wanted}: {advice} or pause)"


def frame_words(shown: Shown, *, failed: bool) -> str:
    raw = shown.moment.raw
    models = " | ".join(f"{layer.model} on {layer.backend}" for layer in reversed(shown.layers))
    kind = "interpolated" if shown.interpolated else f"mean of {raw.averaged}" if raw.averaged > 1 else "captured"
    parts = (
        f"Drawn by {models}{_stand_in_words(shown, failed)}",
        f"{raw.mosaic.shape[1]} × {raw.mosaic.shape[0]} at {shown.scale:g}×",
        f"calibration: {raw.calibration.label}" if raw.calibration else "not calibrated",
        "stripes: clipped, grey: dark" if shown.wish.display.marks != "none" else "marks are off",
        f"frame id {shown.frame_id}, {kind}",
    )
    return "  |  ".join(parts)
