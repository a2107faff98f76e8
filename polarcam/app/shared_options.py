"""From the flags that several commands share to the objects that they describe."""

from argparse import Namespace
from dataclasses import fields

import polarcam
from polarcam.capture.clip import Clip, Hints
from polarcam.capture.source import CameraSettings, Source


def open_input(arguments: Namespace) -> Clip:
    return polarcam.open(arguments.input, **{field.name: getattr(arguments, field.name) for field in fields(Hints)})


def camera_settings(arguments: Namespace) -> CameraSettings:
    values = {field.name: getattr(arguments, field.name) for field in fields(CameraSettings)}
    if arguments.exposure_us == "auto":
        del values["exposure_us"]
    return CameraSettings(**values)


def open_source(arguments: Namespace, name: str) -> Source:
    return polarcam.camera(
        name, **{field.name: getattr(arguments, field.name) for field in fields(CameraSettings)}
    ).source
