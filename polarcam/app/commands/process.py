import logging
from argparse import Namespace
from dataclasses import fields

from tqdm import tqdm

import polarcam
from polarcam.app.shared_options import open_input
from polarcam.display.views import Display
from polarcam.polarimetry.shapes import Line

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    scale, interpolate = (1 if value is None else value for value in (arguments.scale, arguments.interpolate))
    display = Display(**{field.name: getattr(arguments, field.name) for field in fields(Display)})
    with open_input(arguments) as clip, tqdm(unit="frame", mininterval=0.5, delay=0.5) as bar:
        if clip.losses.total:
            log.warning(
                "%d frames were lost while %s was recorded. The gaps keep their time.", clip.losses.total, clip.path
            )

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        count = polarcam.process(
            clip,
            arguments.output,
            format=arguments.format,
            outputs=arguments.outputs or (),
            frames=arguments.frames,
            model=arguments.model,
            backend=arguments.backend,
            scale=scale,
            interpolate=interpolate,
            average=arguments.average,
            slow=arguments.slow,
            display=display,
            compare=arguments.compare,
            regions=[shape(*numbers) for shape, numbers in arguments.regions],
            line=arguments.line and Line(*arguments.line),
            progress=progress,
            force=arguments.force,
        )
    log.info("Wrote %d frame%s to %s.", count, "" if count == 1 else "s", arguments.output)
    return 0
