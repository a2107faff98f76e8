"""Capture, reconstruction and display for polarization cameras. See docs/python.md."""

from polarcam.api import Camera, camera, open, reconstruct, record, stream
from polarcam.capture.clip import Clip
from polarcam.core.errors import BackendError, CameraError, DamagedFrameError, InputError, PolarcamError
from polarcam.core.frames import Layout, Losses, PolarFrame, RawFrame

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "Camera",
    "CameraError",
    "Clip",
    "DamagedFrameError",
    "InputError",
    "Layout",
    "Losses",
    "PolarFrame",
    "PolarcamError",
    "RawFrame",
    "camera",
    "open",
    "reconstruct",
    "record",
    "stream",
]
