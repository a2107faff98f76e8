"""Video files of a mosaic."""

import av
import numpy as np
import pytest
from input_files import BYTES, picture, read, write_video

import polarcam


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "a.avi"])
def test_lossy_files_open_in_any_order_and_are_called_lossy(tmp_path, caplog, name):
    mosaics = [np.roll(BYTES[0], 4 * index, axis=0) for index in range(1 if name == "a.jpg" else 32)]
    if name == "a.jpg":
        picture(tmp_path / name, mosaics[0])
    else:
        write_video(tmp_path / name, mosaics, "libx264", "yuv420p", {"crf": "8", "g": "10"})
    with polarcam.open(tmp_path / name) as clip:
        assert len(clip) == len(mosaics)
        for index in np.random.default_rng(0).permutation(len(clip)):
            assert np.abs(clip[index].mosaic.astype(int) - mosaics[index]).mean() < 3
        assert clip.lossy
    assert "loss" in caplog.text


def write_with_sound(path, sound_s):
    with av.open(str(path), "w") as container:
        video = container.add_stream("png" if path.suffix == ".mov" else "ffv1", 25)
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        context = video.codec_context
        context.height, context.width, context.pix_fmt = *BYTES[0].shape, "gray"
        for index in range(round(25 * sound_s)):
            if index < 50:
                container.mux(video.encode(av.VideoFrame.from_ndarray(BYTES[index % 3], "gray")))
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 320), np.int16), layout="mono")
            samples.sample_rate, samples.pts = 8000, 320 * index
            container.mux(sound.encode(samples))
        container.mux(video.encode(None))


def test_a_sound_track_may_outlast_the_video(tmp_path):
    write_with_sound(tmp_path / "a.mkv", sound_s=4)
    assert len(read(tmp_path / "a.mkv")) == 50


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mov"])
@pytest.mark.parametrize("padded", [False, True], ids=["cut", "ends in zeros"])
def test_a_half_copied_video_with_sound_is_refused(tmp_path, name, padded):
    write_with_sound(tmp_path / name, sound_s=2)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2].ljust(padded * len(whole), b"\0"))
    with pytest.raises(polarcam.InputError, match="cut short"):
        polarcam.open(tmp_path / name)
