"""`predict` and `track`: their sources, results and output files."""

import json
import resource
import socket
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import repro
from repro.acceleration.cuda.graphed_inference import GraphedNetwork
from repro.api import outputs, predictor
from repro.api.settings import ULTRALYTICS_TRACKERS
from repro.api.tracking import get_track_ids
from repro.api.video import count_video_packets, is_container_truncated
from repro.data.images import decode_image
from repro.errors import ReproError


def generate_noise(count, height=64, width=64):
    return list(np.random.default_rng(0).integers(200, size=(count, height, width, 3), dtype=np.uint8))


@contextmanager
def limit_file_size(max_bytes):
    """Make writes fail as on a full disk."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def test_a_crowd_of_over_600_is_fully_recalled(oracle, draw_blocks):
    image, corners = draw_blocks(640, 640, 24)
    assert len(oracle.predict(image)[0]) == len(corners) > 600


def test_reaching_the_default_max_det_logs_a_warning(oracle, draw_blocks, caplog):
    assert len(oracle.predict(draw_blocks(640, 640, 8)[0])[0]) == 3000
    assert "max_det=3000" in caplog.text


def test_tiles_detect_each_of_over_3000_small_objects_once(oracle, draw_blocks):
    image, corners = draw_blocks(2180, 2692, 36)
    (result,) = oracle.predict(image, tile=True)
    assert len(corners) > 3000
    assert sorted(map(tuple, result.boxes.xyxy[:, :2].round().int().tolist())) == sorted(corners)
    assert len(oracle.predict(image, tile=True, max_det=1000)[0]) == 1000
    assert len(oracle.predict(image, tile="no")[0]) == 0


@pytest.mark.parametrize("overlap", [0, 0.5])
def test_a_tile_of_another_size_is_resized_to_imgsz(oracle, overlap):
    image, corners = np.zeros((256, 384, 3), np.uint8), [(16, 16), (120, 64), (200, 128), (368, 240)]
    for x, y in corners:
        image[y : y + 8, x : x + 8] = 255
    (result,) = oracle.predict(image, imgsz=64, tile=128, tile_overlap=overlap)
    assert sorted(result.boxes.xyxy.round().tolist()) == [[x, y, x + 8, y + 8] for x, y in corners]


def test_val_with_tiles_scores_objects_that_the_whole_image_misses(oracle, draw_blocks):
    image, corners = draw_blocks(640, 768, 28)
    for kind in ("images", "labels"):
        Path(kind, "val").mkdir(parents=True)
    cv2.imwrite("images/val/a.png", image)
    np.savetxt("labels/val/a.txt", [(0, (x + 2) / 768, (y + 2) / 640, 4 / 768, 4 / 640) for x, y in corners], "%.7g")
    Path("data.yaml").write_text("val: images/val\nnames: [block]\n")
    oracle.model.names, oracle.model.nc = {0: "block"}, 1
    assert len(corners) > 500
    assert oracle.val("data.yaml", imgsz=320, iou=0.5).box.map50 == 0
    assert oracle.val("data.yaml", imgsz=320, tile=True).scores["protocols"]["ultralytics"]["recall"] == 100
    assert set(oracle.val("data.yaml", imgsz=320, tile=320, max_det=50).scores["effective_caps"].values()) == {50}


def test_classes_are_selected_by_name_or_index(oracle, draw_blocks):
    oracle.model.names = {0: "car", 1: "bus"}
    image, corners = draw_blocks(64, 64, 24)
    counts = [len(oracle.predict(image, imgsz=64, classes=each)[0]) for each in ("car", 0, "bus", [1, "car"])]
    assert counts == [len(corners), len(corners), 0, len(corners)]


@pytest.mark.parametrize("method", ["predict", "track"])
def test_an_untrained_network_is_rejected(workspace, method):
    repro.load("kestrel").save("untrained.safetensors")
    partly_trained = repro.load("kestrel", classes=2).load("kestrel-visdrone")
    for model in (repro.load("kestrel"), repro.load("untrained.safetensors"), partly_trained):
        with pytest.raises(ReproError, match="untrained"):
            getattr(model, method)(generate_noise(1))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_deep_images_keep_their_contrast_as_in_training(oracle, draw_blocks, dtype):
    image, corners = draw_blocks(64, 64, 12)
    thermal = (image[..., 0] / 255 * 300 + 7000).astype(dtype)
    cv2.imwrite("thermal.tif", thermal)
    for source in ("thermal.tif", ["thermal.tif"], thermal, Image.fromarray(thermal)):
        (result,) = oracle.predict(source, imgsz=64)
        assert len(result) == len(corners)
        assert (result.orig_img == decode_image(Path("thermal.tif"))).all()


def test_a_list_of_paths_keeps_its_order_and_a_numeric_name_is_a_directory(oracle):
    Path("2026").mkdir()
    for stem in "ab":
        cv2.imwrite(f"2026/{stem}.png", generate_noise(1)[0])
    for source, expected in ((["2026/b.png", "2026/a.png"], "ba"), ("2026", "ab"), ("2026/*.png", "ab")):
        assert "".join(Path(result.path).stem for result in oracle.predict(source, imgsz=64)) == expected


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mp4", "mp4v"), ("a.mkv", "MJPG")])
def test_a_whole_video_gives_every_frame(oracle, write_video, name, codec):
    write_video(name, generate_noise(7), codec)
    assert len(oracle.predict(name, imgsz=64, batch=3)) == 7
    assert len(oracle.predict(name, imgsz=64, vid_stride=2)) == 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "MJPG"), ("a.mp4", "mp4v"), ("a.mkv", "MJPG"), ("a.wmv", "WMV2")]
)
def test_a_container_is_truncated_only_if_it_lacks_declared_bytes(tmp_path, write_video, name, codec):
    content = write_video(video := tmp_path / name, generate_noise(20), codec).read_bytes()
    assert not is_container_truncated(video)
    for fraction in (0.3, 0.6, 0.9):
        video.write_bytes(content[: int(len(content) * fraction)])
        assert is_container_truncated(video)


@pytest.mark.parametrize("name", ["cut.avi", "cut.mkv"])
def test_a_truncated_video_raises_after_its_decoded_frames_are_saved(oracle, write_video, name):
    video = write_video(Path(name), generate_noise(40))
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    results = []
    with pytest.raises(ReproError, match=name) as error:
        results.extend(oracle.predict(video, stream=True, imgsz=64, save=True))
    assert f"decoded {len(results)} of 40 frames" in str(error.value)
    assert 10 < count_video_packets("runs/detect/predict/cut.avi") == len(results) < 30


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent.jpg", "no image, directory"), ("empty", "No images"), ("bad.mp4", "corrupt"), (None, "missing")],
)
def test_an_unreadable_source_is_named(oracle, source, message):
    Path("empty").mkdir()
    Path("bad.mp4").write_text("not a video")
    with pytest.raises(ReproError, match=message):
        oracle.predict(source)


def test_output_goes_under_the_current_directory_and_overwrites_nothing(oracle, workspace, monkeypatch):
    (image,) = generate_noise(1)
    oracle.predict(image, imgsz=64)
    assert not Path("runs").exists()
    for _ in range(2):
        oracle.predict(image, imgsz=64, save=True, save_txt=True)
    oracle.predict(image, imgsz=64, save=True, conf=0.5)
    (other := workspace / "other").mkdir()
    monkeypatch.chdir(other)
    oracle.predict(image, imgsz=64, save=True, conf=0.5, project="out", name=1)
    saved = {str(path.relative_to(workspace)) for path in workspace.rglob("image0*")}
    first = ["image0.jpg", "image0-2.jpg", "labels/image0.txt", "labels/image0-2.txt"]
    others = {"runs/detect/predict-2/image0.jpg", "other/out/1/image0.jpg"}
    assert saved == {f"runs/detect/predict/{name}" for name in first} | others
    assert json.loads((workspace / "runs/detect/predict/settings.json").read_text())["conf"] == 0.25


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("a.png", {"save": True}, "Cannot write the results of .*a.png"),
        ("a.avi", {"save": True}, r"a.avi has only \d+ of 8 frames"),
        ("a.avi", {"save_frames": True}, "Cannot write the results of .*a.avi"),
    ],
)
def test_a_failed_write_raises(oracle, write_video, name, settings, message):
    frames = generate_noise(8, 640, 640)
    write_video("a.avi", frames)
    cv2.imwrite("a.png", frames[0])
    oracle.predict("a.png", imgsz=64)  # so that any compiled kernel is cached before the limit applies
    with pytest.raises(ReproError, match=message), limit_file_size(100_000):
        oracle.predict(name, imgsz=64, **settings)


def test_non_ascii_class_names_are_drawn_without_downloading_a_font(oracle, draw_blocks, monkeypatch):
    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: lookups.append(arguments) or [])
    oracle.model.names = {0: "piéton"}
    image = draw_blocks(64, 64, 24)[0]
    (result,) = oracle.predict(image, imgsz=64)
    assert (result.plot() != image).any()
    with pytest.raises(ReproError, match=r"absent\.ttf is not a font file"):
        result.plot(font="absent.ttf")
    assert lookups == []


def test_a_list_of_results_raises_before_memory_runs_out_but_a_stream_does_not(oracle, write_video, monkeypatch):
    frames = generate_noise(20)
    monkeypatch.setattr(outputs, "MEMORY_CHECK_BYTES", 0)
    monkeypatch.setattr(outputs, "get_available_memory", lambda: 20 * frames[0].nbytes)
    write_video("flight.avi", frames)
    with pytest.raises(ReproError, match=r"11 frames.*stream=True"):
        oracle.track("flight.avi", imgsz=64)
    assert sum(1 for _ in oracle.track("flight.avi", stream=True, imgsz=64)) == 20


@pytest.mark.skipif(not Path("/proc/self/cgroup").exists(), reason="cgroups are specific to Linux")
def test_available_memory_respects_a_cgroup_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "CGROUP_ROOT", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert outputs.get_available_memory() > 0
    (tmp_path / "memory.max").write_text("1000\n")
    assert outputs.get_available_memory() == 0


@pytest.mark.parametrize(("settings", "is_video"), [({}, True), ({"imgsz": 320}, False)])
def test_tracking_a_pan_keeps_what_predict_detects_with_stable_ids(
    real_image, workspace, write_video, settings, is_video
):
    image, source = cv2.imread(real_image), workspace / "frames"
    frames = [image[:, shift : shift - 64] for shift in range(0, 24, 4)]
    if is_video:
        source = write_video(workspace / "pan.avi", frames)
    else:
        source.mkdir()
        for number, frame in enumerate(frames, 7):
            cv2.imwrite(source / f"{number}.png", frame)
    model = repro.load()
    results = model.track(source, **settings)
    detection_count = len(model.predict(results[-1].orig_img, **settings)[0])
    assert len(results[-1]) >= 0.8 * detection_count > 0
    first, last = ({int(row[4]): row[:4] for row in result.boxes.data} for result in (results[0], results[-1]))
    shifts = torch.stack([last[track_id] - first[track_id] for track_id in first.keys() & last.keys()])
    assert len(shifts) >= 0.7 * len(first)
    assert (shifts - torch.tensor([-20, 0, -20, 0])).abs().median() < 4


def test_tracks_continue_across_calls_only_with_persist(oracle, draw_blocks):
    first, second = draw_blocks(64, 64, 64)[0], np.roll(draw_blocks(64, 64, 64)[0], 32, 0)
    for persist, expected in ((False, 1), (True, 2)):
        oracle.track(first, imgsz=64)
        for _ in range(2):
            (result,) = oracle.track(second, imgsz=64, persist=persist)
        assert result.boxes.id.tolist() == [expected]


@pytest.mark.parametrize("weights", ["kestrel-visdrone", "dgf-yolo-visdrone"])
def test_a_tracker_gets_reid_features_from_the_network_but_not_with_tiles(real_image, workspace, weights):
    config = Path(predictor.DEFAULT_TRACKER).read_text()
    Path("reid.yaml").write_text(config.replace("with_reid: false", "with_reid: true"))
    model, frame = repro.load(weights), cv2.imread(real_image)[-256:, 600:920]
    first, second = model.track([frame, frame], tracker="reid.yaml", imgsz=160, conf=0.05)
    assert set(second.boxes.id.tolist()) == set(first.boxes.id.tolist()) != set()
    assert all(track.smooth_feat is not None for track in model.predictor.trackers[0].tracked_stracks)
    with pytest.raises(ReproError, match="with_reid"):
        model.track(frame, tracker="reid.yaml", imgsz=160, tile=True)


def test_embeddings_come_from_the_requested_layer():
    model = repro.load()
    (embedding,) = model.embed(generate_noise(1), imgsz=64, embed=[0])
    assert embedding.shape == (model.model.model[0].conv.out_channels,)
    with pytest.raises(ReproError, match="tile"):
        model.embed(generate_noise(1), imgsz=64, tile=True)


@pytest.mark.parametrize("is_graphed", [False, True])
def test_the_uint8_pipeline_of_a_gpu_gives_the_same_boxes(real_image, monkeypatch, is_graphed):
    model, settings = repro.load(), {"imgsz": 320, "device": "cpu"}
    (expected,) = model.predict(real_image, **settings)
    monkeypatch.setattr(predictor, "stack_images", lambda images: torch.from_numpy(np.stack(images)))
    if is_graphed:
        model.predictor.graphed_network = GraphedNetwork(model.predictor.model.model, torch.float32)
    (actual,) = model.predict(real_image, **settings)
    assert len(expected) > 0
    torch.testing.assert_close(actual.boxes.data, expected.boxes.data, atol=0.01, rtol=0)


def test_concurrent_streams_keep_their_own_settings_tracks_and_outputs(oracle, draw_blocks, write_video, workspace):
    frame = draw_blocks(64, 64, 64)[0]
    write_video("flight.avi", [frame] * 3, "FFV1")
    streams = [
        oracle.track("flight.avi", stream=True, imgsz=64, save_txt=True, project=".", name="first"),
        oracle.predict("flight.avi", stream=True, imgsz=64, save_txt=True, project=".", name="second"),
        oracle.track("flight.avi", stream=True, imgsz=64),
    ]
    for first, second, third in zip(*streams, strict=True):
        assert len(first.boxes.id) == len(second) == len(third.boxes.id) == 1
        assert second.boxes.id is None
    assert sum(oracle.counts.values()) == 1
    assert [len(list(workspace.glob(f"**/{name}/labels/*.txt"))) for name in ("first", "second")] == [3, 3]


@pytest.mark.parametrize("with_reid", [True, False])
def test_ultralytics_own_tracker_keeps_and_counts_the_objects_of_a_still_video(
    real_image, workspace, write_video, with_reid
):
    config = (ULTRALYTICS_TRACKERS / "ultralytics-tracker.yaml").read_text()
    Path("own.yaml").write_text(config.replace("with_reid: True", f"with_reid: {with_reid}"))
    model, video = repro.load(), write_video("still.avi", [cv2.imread(real_image)[-256:, 600:920]] * 4)
    results = model.track(video, tracker="own.yaml", imgsz=256)
    assert set(results[-1].boxes.id.tolist()) == set(results[-2].boxes.id.tolist()) != set()
    track_ids = {track_id for result in results for track_id in get_track_ids(result)}
    assert sum(model.counts.values()) == len(track_ids - {None})


def test_each_call_writes_to_its_own_directory_whatever_the_previous_call_set(oracle, draw_blocks, workspace):
    frame = draw_blocks(64, 64, 64)[0]
    for name, exist_ok in (("first", False), ("second", True), ("third", False)):
        oracle.predict(frame, imgsz=64, save_txt=True, save_dir=name, exist_ok=exist_ok)
    assert sorted(path.parts[-3] for path in workspace.glob("**/labels/*.txt")) == ["first", "second", "third"]
