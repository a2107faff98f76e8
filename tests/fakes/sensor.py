"""An imperfect sensor on an optical bench, written apart from polarcam's own model of one."""

import time
from dataclasses import replace

import numpy as np

from polarcam import InputError, Layout, RawFrame
from polarcam.capture.source import CameraInfo

POLARIZERS_DEG = np.array([[90, 45], [135, 0]])
COLORS = np.array([[0, 1], [1, 2]]).repeat(2, axis=0).repeat(2, axis=1)


class FlawedSensor:
    """Also a source, which films whatever `light` is set to."""

    def __init__(self, shape=(64, 96), sensor="color", bits=12, gain_spread=0.02, spread_deg=1, extinction=100, seed=0):
        self.random, tiles = np.random.default_rng(seed), np.floor_divide(shape, 4)
        self.gain = 1 + gain_spread * self.random.standard_normal(shape)
        self.angle_deg = np.tile(POLARIZERS_DEG, 2 * tiles) + spread_deg * self.random.standard_normal(shape)
        self.leak, self.dark = 1 / extinction, 0.01 + 0.001 * self.random.standard_normal(shape)
        self.tint = np.tile(np.array([0.8, 1, 0.6])[COLORS], tiles) if sensor == "color" else 1
        layout = Layout(sensor, bits, 255 if bits == 8 else 65520)
        self.info = CameraInfo("fake", "Bench", "777", *shape[::-1], layout, 500, 1000, 0, (1, 2000), (0, 9))
        self.light, self.count = {"level": 0.4}, 0

    def frame(self, level=0.4, dolp=0, aop_deg=0, noise=True):
        crossed = np.sin(np.radians(aop_deg - self.angle_deg)) ** 2
        passed = 2 * (1 - crossed + self.leak * crossed) / (1 + self.leak)
        signal = level * self.tint * self.gain * (1 - dolp + dolp * passed)
        signal += noise * np.sqrt(signal * 10_500 + 9) / 10_500 * self.random.standard_normal(signal.shape)
        layout = self.info.layout
        top, step, dtype = (255, 1, np.uint8) if layout.bits == 8 else (4095, 16, np.uint16)
        mosaic = (np.rint((signal + self.dark).clip(0, 1) * top) * step).astype(dtype)
        self.count += 1
        return RawFrame(mosaic, layout, self.count, self.count * 2_000_000, 10**18 + self.count, 1000.0, 0.0)

    def frames(self, count, **light):
        return [self.frame(**light) for _ in range(count)]

    def grab(self, timeout_s):
        time.sleep(0.002)
        return self.frame(**self.light)

    def adjust(self, exposure_us=None, gain_db=None):
        raise InputError("The bench has no controls.")

    trigger = adjust

    def close(self):
        pass

    flush = close


def cropped(raw, x, y, width, height):
    return replace(raw, mosaic=raw.mosaic[y : y + height, x : x + width], layout=replace(raw.layout, origin=(x, y)))
