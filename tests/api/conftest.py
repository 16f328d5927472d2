import json

import cv2
import numpy as np
import pytest
import torch

import repro
from repro.bench.upstream import write_yolo
from repro.data import open_split
from repro.models.detector import Detector


@pytest.fixture(scope="session")
def data(scenes, tmp_path_factory):
    """A user's own YOLO-format dataset."""
    directory = tmp_path_factory.mktemp("own données")
    for name in ("train", "val"):
        write_yolo(open_split(scenes, name, "visdrone"), directory / name)
    names = [f"kind {index}" for index in range(10)]
    (directory / "data.yaml").write_text(json.dumps({"train": "train/images", "val": "val/images", "names": names}))
    return directory / "data.yaml"


@pytest.fixture(scope="session")
def real_image(real_data):
    """The VisDrone val image with the most cars."""
    samples = open_split(real_data, "val", "visdrone").samples
    return max(samples, key=lambda sample: (sample.labels == 3).sum()).path


@pytest.fixture(scope="session")
def write_video():
    def write(path, frames, codec="MJPG"):
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 10, frames[0].shape[1::-1])
        for frame in frames:
            writer.write(frame)
        writer.release()
        return path

    return write


class WhiteBlockHead(torch.nn.Module):
    """A perfect head: a 4 x 4 box with score 0.9 for each white 4 x 4 block of the input."""

    def __init__(self):
        super().__init__()
        self.i, self.f, self.scale = 0, [-1], torch.nn.Parameter(torch.ones(()))

    def forward(self, maps):
        white = torch.nn.functional.avg_pool2d(maps[0][:, :1], 4)[:, 0] > 0.99
        rows, columns = torch.meshgrid(*(torch.arange(side) * 4 + 2.0 for side in white.shape[1:]), indexing="ij")
        planes = torch.broadcast_tensors(columns, rows, 4 * self.scale, 4 * self.scale, white * 0.9)
        return torch.stack(planes, 1).flatten(2)


@pytest.fixture
def oracle(workspace):
    """A model that detects exactly the blocks of `draw_blocks`, at imgsz=640."""
    model = repro.load("kestrel")
    model.model.model, model.model.__class__ = torch.nn.Sequential(WhiteBlockHead()), Detector
    model.overrides["imgsz"] = 640
    return model


@pytest.fixture(scope="session")
def draw_blocks():
    def draw(height, width, step):
        """Return a black image with a grid of white 4 x 4 blocks, and their top left corners."""
        image = np.zeros((height, width, 3), np.uint8)
        corners = [(x, y) for x in range(8, width - 8, step) for y in range(8, height - 8, step)]
        for x, y in corners:
            image[y : y + 4, x : x + 4] = 255
        return image, corners

    return draw
