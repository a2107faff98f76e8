"""Capture, reconstruction and display for polarization cameras. See docs/python.md."""

from polarcam.api import open, process, reconstruct, stream
from polarcam.api_analysis import calibrate, histogram, measure, picture, profile, white_balance
from polarcam.api_camera import Camera, camera, record
from polarcam.capture.clip import Clip
from polarcam.core.calibration import Calibration
from polarcam.core.errors import BackendError, CameraError, DamagedFrameError, InputError, PolarcamError
from polarcam.core.frames import Layout, Losses, PolarFrame, RawFrame
from polarcam.core.shapes import Ellipse, Line, Rectangle
from polarcam.core.version import VERSION
from polarcam.core.views import Display

__version__ = VERSION
__all__ = [
    "BackendError",
    "Calibration",
    "Camera",
    "CameraError",
    "Clip",
    "DamagedFrameError",
    "Display",
    "Ellipse",
    "InputError",
    "Layout",
    "Line",
    "Losses",
    "PolarFrame",
    "PolarcamError",
    "RawFrame",
    "Rectangle",
    "calibrate",
    "camera",
    "histogram",
    "measure",
    "open",
    "picture",
    "process",
    "profile",
    "reconstruct",
    "record",
    "stream",
    "white_balance",
]
