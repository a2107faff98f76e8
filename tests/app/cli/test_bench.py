import json

import pytest
from support import synthetic_frames, write_recording

from polarcam.pipeline.benchmarks import export, frames, recording


@pytest.mark.slow
def test_bench_reports_ratios_from_one_run(cli, tmp_path, monkeypatch):
    for name, least in (("MIN_SECONDS", 0), ("WARM_UP_ROUNDS", 1), ("MIN_ROUNDS", 1)):
        monkeypatch.setattr(frames, name, least)
    for name, value in (("FULL_FRAMES", 2), ("SMALL_FRAMES", 3), ("SMALL_SIZE", (64, 64))):
        monkeypatch.setattr(export, name, value)
    monkeypatch.setattr(recording, "SEEK_FRAMES", 50)
    assert cli("bench", "all", "--size", "64x64", "--seconds", 0.2, "--folder", tmp_path, "--json") == 0
    results = json.loads(cli.out)
    peer, *paths = results["models"]
    assert [row["x_polanalyser"] for row in paths] == pytest.approx([row["fps"] / peer["fps"] for row in paths])
    assert [(row["writer"], row["lost"]) for row in results["recorder"]] == [("polarcam", 0), ("plain append", 0)]
    assert [row["backend"] for row in results["display"]] == ["cpu", "instant"] * 2
    for row in results["process"]:
        slowest = min(row["read_fps"], row["inference_fps"], row["write_fps"])
        assert row["x_slowest_stage"] == pytest.approx(row["process_fps"] / slowest)
    work = {row["step"]: row for row in results["work"]}
    assert work["uploads"]["mb"] == pytest.approx(64 * 64 / 1e6, rel=0.01)
    assert work["downloads"]["mb"] == pytest.approx(16 * 16 * (2 * 36 + 3) / 1e6)  # two outputs, and one's flags
    assert work["total, as four views"]["operators"] > work["total"]["operators"] > work["encode"]["operators"] > 0
    assert work["total"]["gflop"] > work["encode"]["gflop"] > 0
    assert [row["gflop"] for row in results["sizes"]] == pytest.approx([542.5, 3.78], rel=1e-3)
    assert list(tmp_path.iterdir()) == []


def test_bench_moves_a_single_picture_by_a_tile_and_repeats_it_to_size(tmp_path):
    raw = synthetic_frames(1, (64, 64))[1][0]
    first, second = frames.benchmark_frames((96, 48), write_recording(tmp_path / "one.mcap", [raw]))
    assert (first.mosaic == raw.mosaic.take(range(96), axis=1, mode="wrap")[:48]).all()
    assert (second.mosaic[4:, 4:] == first.mosaic[:-4, :-4]).all()
