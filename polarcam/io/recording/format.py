"""The bytes of a recording, as docs/recording-format.md defines them.

It is plain MCAP, laid out so that every frame's block has the same size. A frame's place then follows from its
number: seeking needs no index, an unfinished file needs no scan, and damage to one block cannot hide the next.
"""

import json
import struct
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Attachment, Channel, Header, McapRecord, Metadata, Schema
from zlib_ng.zlib_ng import crc32

from polarcam.calibration.file import Calibration, read_calibration
from polarcam.errors import InputError
from polarcam.io.recording import ros
from polarcam.polarimetry.frames import Layout, Losses, RawFrame

FORMAT_VERSION = 1
MAGIC = b"\x89MCAP0\r\n"
ENDING_AT, FRAMES_AT = 7168, 8192
DESCRIPTION, ENDING = "polarcam", "polarcam.ending"
CALIBRATION, CALIBRATION_TYPE = "polarcam.calibration.npz", "application/zip"
IMAGE_TOPIC, INFO_TOPIC = "/polarcam/image_raw", "/polarcam/frame_info"
IMAGE_CHANNEL, INFO_CHANNEL = 1, 2
INFO_CHARACTERS = 399
ATTACHMENT_HEAD = 64  # bytes: enough for a calibration's name, or for a chunk's header

# Opcode, length, first and last time, size, CRC, an empty compression name, and the size again.
CHUNK = struct.Struct("<BQQQQIIQ")
# Opcode, length, channel, sequence, log time and publish time.
MESSAGE = struct.Struct("<BQHIQQ")
# Opcode, length, channel, and a list of one time and offset.
MESSAGE_INDEX = struct.Struct("<BQHIQQ")
RECORD = struct.Struct("<BQ")

DECLARATIONS: list[McapRecord] = [
    Schema(IMAGE_CHANNEL, ros.IMAGE_SCHEMA.encode(), "ros2msg", ros.IMAGE_TYPE),
    Schema(INFO_CHANNEL, ros.STRING_SCHEMA.encode(), "ros2msg", ros.STRING_TYPE),
    Channel(IMAGE_CHANNEL, IMAGE_TOPIC, "cdr", {"offered_qos_profiles": ""}, IMAGE_CHANNEL),
    Channel(INFO_CHANNEL, INFO_TOPIC, "cdr", {"offered_qos_profiles": ""}, INFO_CHANNEL),
]


def serialize(*records: McapRecord) -> bytes:
    """Returns the bytes of MCAP records."""
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())


def encode_header() -> bytes:
    """Returns what every recording starts with: the magic, the header, the schemas and the channels."""
    return MAGIC + serialize(Header("ros2", "polarcam"), *DECLARATIONS)


def encode_metadata(name: str, content: dict[str, Any], size: int) -> bytes:
    """Returns a Metadata record of exactly `size` bytes. MCAP gives these no checksum, so it carries its own."""
    text = json.dumps(content)
    fields = {
        "format_version": str(FORMAT_VERSION),
        "json": text,
        "crc32": f"{crc32(text.encode()):08x}",
        "padding": "",
    }
    spare = size - len(serialize(Metadata(name, fields)))
    assert spare >= 0
    return serialize(Metadata(name, fields | {"padding": " " * spare}))


def decode_metadata(fields: dict[str, str], path: object) -> dict[str, Any] | None:
    """Returns the JSON content of a Metadata record of the recording `path`, or None if it is damaged."""
    text = fields.get("json", "")
    if fields.get("crc32") != f"{crc32(text.encode()):08x}":
        return None
    content: dict[str, Any] = json.loads(text)
    check_version(content, path)
    return content


def encode_attachment(data: bytes) -> list[bytes]:
    """Returns the Attachment record of a calibration file, in parts: copying 40 MB would hold up the camera."""
    fields = serialize(Attachment(0, 0, CALIBRATION, CALIBRATION_TYPE, b""))[RECORD.size : -struct.calcsize("<QI")]
    fields += struct.pack("<Q", len(data))
    checksum = struct.pack("<I", crc32(data, crc32(fields)))
    return [RECORD.pack(Opcode.ATTACHMENT, len(fields) + len(data) + len(checksum)) + fields, data, checksum]


def read_attachment_size(head: bytes) -> int:
    """Returns the size of the calibration's record that starts with these bytes, or 0 if they start another."""
    named = len(head) >= RECORD.size and head[0] == Opcode.ATTACHMENT and CALIBRATION.encode() in head
    return RECORD.size + RECORD.unpack_from(head)[1] if named else 0


def decode_calibration(record: bytes, path: object) -> Calibration:
    """Returns the calibration in an Attachment record of the recording `path`, or raises InputError."""
    try:
        data = Attachment.read(ReadDataStream(BytesIO(record[RECORD.size :]))).data
    except (McapError, struct.error, ValueError, OverflowError):
        data = b""
    try:
        return read_calibration(BytesIO(data), f"The calibration in {path}")
    except InputError as error:
        raise InputError(f"{error} The frames can be read with --calibration none, or with another file.") from error


def check_version(content: dict[str, Any], path: object) -> None:
    """Raises InputError if JSON from the recording `path` is of a newer format."""
    if (version := content.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(
            f"{path} is a recording of format version {version}, and this polarcam reads up to {FORMAT_VERSION}. "
            "Upgrade polarcam."
        )


def _encode_frame_info(frame: RawFrame, losses: Losses) -> str:
    content = {
        "format_version": FORMAT_VERSION,
        "frame_id": int(frame.frame_id),
        "timestamp_ns": int(frame.timestamp_ns),
        "exposure_us": frame.exposure_us,
        "gain_db": frame.gain_db,
        "layout": vars(frame.layout),
        "lost": vars(losses),
    }
    return json.dumps(content, separators=(",", ":")).ljust(INFO_CHARACTERS)


def decode_frame(mosaic: np.ndarray, info: dict[str, Any], host_time_ns: int) -> RawFrame:
    """Returns the frame of an (H, W) mosaic, the JSON of its info message, and its Unix time of arrival."""
    layout = Layout(**info["layout"] | {"origin": tuple(info["layout"]["origin"])})
    return RawFrame(
        mosaic, layout, info["frame_id"], info["timestamp_ns"], host_time_ns, info["exposure_us"], info["gain_db"]
    )


@dataclass(frozen=True)
class FrameBlock:
    """The sizes of one frame's block: a chunk with the image and its info, then their two message indexes.

    Attributes:
        pixel_bytes: The size of the mosaic.
    """

    pixel_bytes: int

    HEAD = CHUNK.size + MESSAGE.size + len(ros.encode_image_header(0, (0, 0), 1))
    INFO = MESSAGE.size + len(ros.encode_string(" " * INFO_CHARACTERS))
    INDEXES = 2 * MESSAGE_INDEX.size

    @property
    def records(self) -> int:
        """The size of the chunk's two messages."""
        return self.HEAD - CHUNK.size + self.pixel_bytes + self.INFO

    @property
    def size(self) -> int:
        """The size of the whole block."""
        return CHUNK.size + self.records + self.INDEXES

    def encode_framing(self, frame: RawFrame, pixels: memoryview, losses: Losses) -> tuple[bytes, bytes]:
        """Returns the bytes that go before and after a frame's pixels, which are never copied."""

        def message(channel: int, start: bytes, more: int = 0) -> bytes:
            length = MESSAGE.size - RECORD.size + len(start) + more
            return (
                MESSAGE.pack(Opcode.MESSAGE, length, channel, frame.frame_id % 2**32, time, frame.timestamp_ns) + start
            )

        time = frame.host_time_ns
        prefix = ros.encode_image_header(frame.timestamp_ns, frame.mosaic.shape, frame.mosaic.itemsize)
        image = message(IMAGE_CHANNEL, prefix, len(pixels))
        info = message(INFO_CHANNEL, ros.encode_string(_encode_frame_info(frame, losses)))
        assert len(info) == self.INFO
        checksum = crc32(info, crc32(pixels, crc32(image)))
        length = CHUNK.size - RECORD.size + self.records
        chunk = CHUNK.pack(Opcode.CHUNK, length, time, time, self.records, checksum, 0, self.records)
        indexes = b"".join(
            MESSAGE_INDEX.pack(Opcode.MESSAGE_INDEX, MESSAGE_INDEX.size - RECORD.size, channel, 16, time, offset)
            for channel, offset in ((IMAGE_CHANNEL, 0), (INFO_CHANNEL, self.records - self.INFO))
        )
        return chunk + image, info + indexes

    def is_start(self, head: bytes) -> bool:
        """Returns whether a block starts with these bytes. It states its size three times, so one may be damaged."""
        if len(head) < CHUNK.size:
            return False
        _, length, _, _, size, _, _, again = CHUNK.unpack_from(head)
        return [length - CHUNK.size + RECORD.size, size, again].count(self.records) >= 2

    @classmethod
    def from_head(cls, head: bytes) -> "FrameBlock | None":
        """Returns the sizes of the block that starts with these bytes, or None if none does."""
        if len(head) < CHUNK.size:
            return None
        _, _, _, _, size, _, _, again = CHUNK.unpack_from(head)
        blocks = (cls(records - cls(0).records) for records in (size, again))
        return next((block for block in blocks if block.pixel_bytes > 0 and block.is_start(head)), None)
