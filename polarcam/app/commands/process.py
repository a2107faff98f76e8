import logging
from argparse import Namespace

from polarcam.app.shared_options import open_input
from polarcam.core.errors import InputError
from polarcam.pipeline.offline import process
from polarcam.pipeline.reconstruction import Options

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    scale, interpolate = (1 if value is None else value for value in (arguments.scale, arguments.interpolate))
    options, out = Options(arguments.model, arguments.backend, scale, interpolate), arguments.output
    names_a_video = out.suffix.lower() == ".mp4"
    form = arguments.format or ("mp4" if names_a_video else "png")
    if names_a_video and form != "mp4":
        raise InputError(f"{out} names a video, but --format is {form}. Drop --format, or name a folder.")
    if out.suffix.lower() in (".avi", ".mov", ".mkv", ".png", ".npy", ".tif", ".tiff") and not out.is_dir():
        raise InputError(
            f"{out} names a file, but results go into a folder or an .mp4. Choose the files with --format."
        )
    if form == "mp4" and not names_a_video:
        out /= "video.mp4"
    outputs = [name for word in arguments.outputs or () for name in word.split(",") if name]
    with open_input(arguments) as clip:
        if clip.losses.total:
            log.warning(
                "%d frames were lost while %s was recorded. The gaps keep their time.", clip.losses.total, clip.path
            )
        count = process(clip, out, options, form=form, outputs=outputs, part=arguments.frames, force=arguments.force)
    log.info("Wrote %d frame%s to %s.", count, "" if count == 1 else "s", out)
    return 0
