"""What the fake cameras send. It needs only NumPy, so that the GigE server starts quickly."""

import numpy as np


def pack(values, bits):
    """The camera's bit stream, bit by bit."""
    stream = (values.reshape(-1, 1).astype(np.uint32) >> np.arange(bits)) & 1
    return np.packbits(stream.astype(np.uint8), bitorder="little")


def numbered_pixels(frame_id, shape, bits):
    """Values that depend on the frame and the place."""
    return (np.arange(shape[0] * shape[1]).reshape(shape) * 7 + frame_id * 13) % 2 ** min(bits, 12)


def numbered_payload(frame_id, shape, bits):
    return pack(numbered_pixels(frame_id, shape, bits) << (4 if bits == 16 else 0), bits)
