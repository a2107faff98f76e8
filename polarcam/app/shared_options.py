"""From the flags that several commands share to the objects that they describe."""

import logging
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import fields

import polarcam
from polarcam.capture.cameras import open_camera
from polarcam.capture.clip import Clip, Hints
from polarcam.capture.source import CameraSettings, Source

log = logging.getLogger(__name__)


def open_input(arguments: Namespace) -> Clip:
    return polarcam.open(arguments.input, **{field.name: getattr(arguments, field.name) for field in fields(Hints)})


def camera_settings(arguments: Namespace) -> CameraSettings:
    values = {field.name: getattr(arguments, field.name) for field in fields(CameraSettings)}
    if arguments.exposure_us == "auto":
        del values["exposure_us"]
    return CameraSettings(**values)


def open_source(arguments: Namespace, name: str) -> Source:
    settings = camera_settings(arguments)
    if arguments.exposure_us != "auto":
        return open_camera(name, settings)
    with ExitStack() as on_failure:
        camera = on_failure.enter_context(polarcam.Camera(open_camera(name, settings)))
        camera.meter()
        on_failure.pop_all()
    log.info("Metered an exposure of %.0f us.", camera.info.exposure_us)
    return camera.source
