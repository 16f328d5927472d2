"""`predict(visualize=True)` with each kind of head."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import repro
from repro.api.activation_maps import save_activation_maps
from repro.engine.inference import copy_for_inference


@pytest.mark.parametrize("weights", ["dgf-yolo-visdrone", "kestrel-visdrone"])
def test_the_map_is_high_inside_the_detections_and_does_not_change_them(real_image, workspace, weights):
    model, frame = repro.load(weights), cv2.imread(real_image)[-256:, 600:920]
    (expected,), (actual,) = (model.predict(frame, imgsz=320, visualize=visualize) for visualize in (False, True))
    torch.testing.assert_close(actual.boxes.data, expected.boxes.data, atol=0.01, rtol=0)
    (path,) = Path(actual.save_dir).glob("*_cam.jpg")
    colors = 2 * cv2.imread(str(path)).astype(float) - frame  # the overlay is the mean of the frame and a JET map
    distances = np.linalg.norm(colors - cv2.applyColorMap(np.zeros((1, 1), np.uint8), cv2.COLORMAP_JET), axis=2)
    left, top, right, bottom = actual.boxes.xyxy[0].int().tolist()
    assert distances[top:bottom, left:right].mean() > 3 * np.median(distances)


@pytest.mark.parametrize(
    ("name", "options"), [("smff-yolo", {"width": 0.125}), ("tph-yolov5n", {}), ("yolox-nano", {}), ("yolo26n", {})]
)
def test_each_head_gives_one_map_per_image(tmp_path, name, options):
    network = copy_for_inference(repro.build(name, 2, **options))
    save_activation_maps(network, torch.rand(2, 3, 64, 96), ["a.png", "b.png"], tmp_path, 0.99, None)
    shapes = {path.name: cv2.imread(str(path)).shape for path in tmp_path.glob("*.jpg")}
    assert shapes == {"a_cam.jpg": (64, 96, 3), "b_cam.jpg": (64, 96, 3)}
