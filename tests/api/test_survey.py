"""The counts of a job, and its `detections.csv` and `detections.json`."""

import json
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from repro.api.counting import FrameDetections, ObjectCounter
from repro.api.detection_files import DetectionFiles
from repro.errors import ReproError


@pytest.fixture
def frames(draw_blocks):
    """Six frames of 9 still objects, of which the last 3 appear in the third frame."""
    image = draw_blocks(64, 64, 20)[0]
    first = image.copy()
    first[40:] = 0
    return [first] * 2 + [image] * 4


@pytest.fixture
def two_threads():
    thread_count = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        yield
    torch.set_num_threads(thread_count)


def read_files(directory):
    table = pd.read_csv(Path(directory, "detections.csv"), dtype={"name": str})
    return table, json.loads(Path(directory, "detections.json").read_text())


def test_both_files_hold_every_detection_of_a_directory(oracle, frames):
    oracle.model.names = {0: "car"}
    Path("images").mkdir()
    for stem, image in zip("abc", (frames[0], frames[0] * 0, frames[-1]), strict=True):
        cv2.imwrite(f"images/{stem}.png", image)
    results = oracle.predict("images", imgsz=64, save_txt=True, batch=2)
    table, document = read_files("runs/detect/predict")
    expected = torch.cat([result.boxes.data for result in results])
    np.testing.assert_allclose(table[["x1", "y1", "x2", "y2", "confidence", "class"]], expected, atol=1e-5)
    assert table.source.map(lambda path: Path(path).stem).tolist() == ["a"] * 6 + ["c"] * 9
    assert table[["frame", "track_id"]].isna().all(axis=None)
    for entry, result in zip(document["frames"], results, strict=True):
        assert (entry["source"], entry["width"], entry["height"]) == (result.path, 64, 64)
        assert entry["detections"] == [each | {"track_id": None} for each in result.summary()]
    assert (document["counted"], document["counts"], oracle.counts) == ("detections", {"car": 15}, {"car": 15})


@pytest.mark.parametrize("method", ["predict", "track"])
@pytest.mark.parametrize("settings", [{}, {"batch": 4}, {"vid_stride": 2}])
def test_each_video_counts_its_unique_tracks(oracle, frames, write_video, two_threads, method, settings):
    oracle.model.names = {0: "car"}
    videos = [write_video(name, frames, "FFV1") for name in ("a.avi", "b.avi")]
    cv2.imwrite("c.png", frames[0])
    getattr(oracle, method)([*videos, "c.png"], imgsz=64, save_txt=True, **settings)
    table, document = read_files(f"runs/detect/{method}")
    assert oracle.counts == document["counts"] == {"car": 6 + 2 * 9}
    assert document["counted"] == ("tracks" if method == "track" else "detections and tracks")
    numbers = list(range(1, 7))[settings.get("vid_stride", 1) - 1 :: settings.get("vid_stride", 1)]
    assert [entry["frame"] for entry in document["frames"]] == [None, *numbers, *numbers]
    assert table.dropna().groupby("source").track_id.nunique().tolist() == [9, 9]
    assert Path(f"runs/detect/{method}/labels/c.txt").exists()


def test_predict_tracks_a_video_only_on_request_and_keeps_its_boxes(oracle, frames, write_video):
    write_video("a.avi", frames, "FFV1")
    for count_tracks, expected_count in ((None, 2 * 6 + 4 * 9), (True, 9)):
        results = oracle.predict("a.avi", imgsz=64, count_tracks=count_tracks)
        assert [len(result) for result in results] == [6, 6, 9, 9, 9, 9]
        assert sum(oracle.counts.values()) == expected_count


@pytest.mark.parametrize(("persist", "expected_count", "file_count"), [(True, 9, 9), (False, 9, 48)])
def test_calls_that_share_a_directory_append_to_its_files(oracle, frames, persist, expected_count, file_count):
    for frame in frames:
        oracle.track(frame, imgsz=64, persist=persist, save_txt=True)
    _, document = read_files("runs/detect/track")
    assert len(document["frames"]) == 6
    assert (sum(oracle.counts.values()), sum(document["counts"].values())) == (expected_count, file_count)


def test_the_files_are_valid_while_a_job_runs_and_after_it_fails(oracle, frames, write_video, two_threads):
    video = write_video(Path("cut.avi"), frames * 20)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    frame_counts = []
    with pytest.raises(ReproError, match="truncated") as error:
        for _ in oracle.predict(video, stream=True, imgsz=64, save=True, count_tracks=False):
            frame_counts.append(len(json.loads(Path("runs/detect/predict/detections.json").read_text())["frames"]))
    assert frame_counts == list(range(1, len(frame_counts) + 1))
    assert f"decoded {len(frame_counts)} of 120" in str(error.value)


def test_a_track_counts_once_under_the_class_with_the_highest_total_score():
    counter = ObjectCounter({0: "car", 1: "van"})
    for score, label in ((0.9, 0), (0.5, 1), (0.5, 1), (0.05, 0)):
        counter.add_frame(FrameDetections("a.mp4", 1, (9, 9), [[0, 0, 1, 1, score, label]] * 2, [7, None]))
    assert counter.counts == {"car": 0, "van": 1}
    counter.add_frame(FrameDetections("b.mp4", 1, (9, 9), [[0, 0, 1, 1, 0.5, 0]], [7], stream_index=1))
    assert counter.counts == {"car": 1, "van": 1}


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        *((text, "'") for text in ("=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1")),
        ('a,"b"\nc', ""),
        ("007", ""),
        ("é", ""),
    ],
)
def test_text_stays_text(tmp_path, text, prefix):
    DetectionFiles(tmp_path, {0: text}).append_frame(FrameDetections(text, None, (9, 9), [[0, 0, 1, 1, 0.5, 0]]))
    table = pd.read_csv(tmp_path / "detections.csv", dtype=str)
    assert table[["source", "name"]].to_numpy().tolist() == [[prefix + text] * 2]
    assert read_files(tmp_path)[1]["counts"] == {text: 1}
    assert (tmp_path / "detections.csv").read_bytes().startswith(b"\xef\xbb\xbf") == (not text.isascii())
