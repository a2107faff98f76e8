"""Capture, reconstruction and display for polarization cameras. See docs/python.md."""

from polarcam.api import open, process, reconstruct, stream
from polarcam.api_analysis import calibrate, histogram, measure, picture, profile, white_balance
from polarcam.api_camera import Camera, camera, record
from polarcam.calibration.file import Calibration
from polarcam.capture.clip import Clip
from polarcam.core.errors import BackendError, CameraError, DamagedFrameError, InputError, PolarcamError
from polarcam.core.version import VERSION
from polarcam.display.views import Display
from polarcam.polarimetry.frames import Layout, Losses, PolarFrame, RawFrame
from polarcam.polarimetry.shapes import Ellipse, Line, Rectangle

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
