import logging
from argparse import Namespace
from dataclasses import replace

from polarcam.app.gui.launch import check_display, show, starting_options
from polarcam.app.shared_options import camera_settings, open_source
from polarcam.capture.cameras import open_camera
from polarcam.capture.source import Source
from polarcam.core.errors import NoCameraError
from polarcam.pipeline.grabber import Grabber

log = logging.getLogger(__name__)

# What `live` turns into 30 frames a second at twice the size, on two cores.
DEMO_SOURCE, DEMO_FPS = "synthetic:320x256", 15.0


def _open(arguments: Namespace, name: str) -> Source:
    if name == "synthetic" and not arguments.roi:
        name = DEMO_SOURCE
        if arguments.trigger == "off" and not arguments.fps and arguments.exposure_us in (None, "auto"):
            arguments.fps = DEMO_FPS
    return open_source(arguments, name)


def run(arguments: Namespace) -> int:
    check_display()
    notice = ""
    try:
        source = _open(arguments, arguments.source)
    except NoCameraError:
        if arguments.source != "auto":
            raise
        log.warning("No camera was found, so the synthetic one is shown. `polarcam doctor` tells why.")
        source, notice = _open(arguments, "synthetic"), "No camera was found. "

    def reopen() -> Source:
        info, settings = grabber.info, camera_settings(arguments)
        name = arguments.source if ":" in arguments.source else f"{info.driver}:{info.serial}"
        settings = replace(settings, exposure_us=info.exposure_us or None, gain_db=info.gain_db)
        return open_camera(name, settings, usb_only=arguments.source == "auto")

    grabber = Grabber(source, [], reopen)
    try:
        from polarcam.app.gui.camera_bar import CameraBar

        options = starting_options(arguments, source.info.width * source.info.height)
        return show(options, lambda viewer: CameraBar(grabber, viewer, notice))
    finally:
        grabber.stop()
