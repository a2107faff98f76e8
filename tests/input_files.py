"""Frames, and ways to save them as users do, for the tests of the readers."""

import av
import cv2
import numpy as np
from mcap_ros2.writer import Writer as RosWriter
from support import aop_error_deg, synthetic_frames

import polarcam
from polarcam.io.recording import ros

TOP = np.stack([frame.mosaic for frame in synthetic_frames(3, (160, 128), bits=12)[1]])
BOTTOM, BYTES = TOP >> 4, (TOP >> 8).astype(np.uint8)
ANGLES, RGB = (0, 45, 90, 135), (1.2, 0.9, 0.4)
SITES = {90: (0, 0), 45: (0, 1), 135: (1, 0), 0: (1, 1)}


def read(path, **overrides):
    with polarcam.open(path, **overrides) as clip:
        frames = list(clip)
    assert frames[0].layout.sensor == "color"
    return np.stack([frame.mosaic / frame.layout.white_level for frame in frames])


def picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())


def write_video(path, mosaics, codec, form, options=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *mosaics[0].shape, form
        for each in mosaics:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(each, "gray")))
        container.mux(stream.encode(None))


def write_bag(path, mosaics, topics, **options):
    with path.open("wb") as file, RosWriter(file, **options) as writer:
        schema = writer.register_msgdef(ros.IMAGE_TYPE, ros.IMAGE_SCHEMA)
        for index, each in enumerate(mosaics):
            rows = np.pad(each.reshape(len(each), -1), ((0, 0), (0, 6))).astype(each.dtype)
            for topic, encoding in topics.items():
                header = {"stamp": {"sec": 9, "nanosec": index * 20_000_000}, "frame_id": "camera"}
                image = {"header": header, "encoding": encoding, "step": rows.strides[0]}
                image["height"], image["width"] = each.shape[:2]
                writer.write_message(
                    topic, schema, image | {"is_bigendian": int(each.dtype == ">u2"), "data": rows.tobytes()}, index
                )


def through_polarizer(angle, *, dolp=0.3, aop=30, rgb=None, side=128, contrast=0.3, noise=1.0, seed=0):
    """A textured scene of one polarization in 8-bit counts: (side, side), or (side, side, 3) with `rgb`."""
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(side, side)), (0, 0), 4)
    light = 100 * (1 + contrast * np.tanh(texture / texture.std())) * (1 + dolp * np.cos(np.radians(2 * (angle - aop))))
    light = light if rgb is None else light[..., None] * rgb
    light += np.random.default_rng([seed, int(angle + 360)]).normal(0, noise, light.shape)
    return np.rint(light).clip(0, 255).astype(np.uint8)


def mosaic_of(**scene):
    """What the sensor gives of `through_polarizer`'s scene."""
    planes = {angle: np.atleast_3d(through_polarizer(angle, **scene)) for angle in ANGLES}
    mosaic = np.empty(planes[0].shape[:2], np.uint8)
    for angle, (y, x) in SITES.items():
        for row, column in np.ndindex(2, 2):
            site = np.s_[2 * row + y :: 4, 2 * column + x :: 4]
            mosaic[site] = planes[angle][..., (row + column) % planes[angle].shape[2]][site]
    return mosaic


def split_by_angle(mosaic):
    return {angle: mosaic[SITES[angle][0] :: 2, SITES[angle][1] :: 2] for angle in ANGLES}


def encode_srgb(counts):
    light = counts / 255
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype("u1")


def polarization(raw):
    """The DoLP and the AoP in degrees of a frame's mean, as a value that equals any pair close to it."""
    s0, s1, s2 = polarcam.reconstruct(raw, model="linear").stokes.mean(axis=(0, 1, 2), dtype=float)
    return _Polarization(np.hypot(s1, s2) / s0, np.degrees(np.arctan2(s2, s1)) / 2)


class _Polarization(tuple):
    def __new__(cls, dolp, aop_deg):
        return super().__new__(cls, (float(dolp), float(aop_deg)))

    def __eq__(self, other):
        return abs(self[0] - other[0]) < 0.006 and aop_error_deg(np.radians(self[1]), other[1]) < 0.6


def read_polarization(path, **overrides):
    with polarcam.open(path, **overrides) as clip:
        return [polarization(raw) for raw in clip]
