import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repro.config.recipe import InputSettings
from repro.data import Sample, Split
from repro.data.training import image_loading as cache
from repro.data.training.batches import BatchDataset
from repro.data.training.geometry import RandomWarp
from repro.data.training.views import build_views, compute_tile_starts
from repro.losses import Targets

PLAIN = {"imgsz": 128, "batch": 4, "epochs": 2, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "close_mosaic": 1}


def make_split(directory, boxes, count=4):
    """Black 256 x 192 images with white boxes."""
    samples = []
    for index in range(count):
        image = np.zeros((192, 256, 3), np.uint8)
        for left, top, right, bottom in boxes:
            image[top:bottom, left:right] = 255
        cv2.imwrite(path := directory / f"{index}.png", image)
        zeros = np.zeros(len(boxes), np.int64)
        samples.append(Sample(f"{index}", path, "s", 256, 192, np.array(boxes, float), zeros, zeros, np.zeros((0, 4))))
    return Split("custom", "train", ("box",), tuple(samples))


@pytest.mark.parametrize(
    "changes",
    [
        *({}, {"crop": 64}, {"crop": 128, "patches": 2}, {"sliced": True}, {"sliced": True, "crop": 64}),
        *({"flipud": 0.5}, {"flipud": 0.5, "crop": 64}),
    ],
    ids=str,
)
def test_boxes_cover_the_objects_and_nothing_else(tmp_path, changes):
    batches = BatchDataset(
        make_split(tmp_path, [(40, 30, 80, 90), (150, 100, 200, 140)]), InputSettings(**PLAIN | changes), 0
    )
    both = either = 0
    for step in (0, len(batches) - 1):
        batch = batches[step]
        boxed = torch.zeros_like(batch["img"][:, 0], dtype=torch.bool)
        targets = Targets.from_batch(batch)
        for image, (left, top, right, bottom) in zip(targets.image, targets.boxes.round().long(), strict=True):
            boxed[image, top:bottom, left:right] = True
        white = batch["img"][:, 0] > 150
        both, either = both + (boxed & white).sum(), either + (boxed | white).sum()
    assert both / either > 0.9


@pytest.mark.parametrize("changes", [{}, {"degrees": 5, "shear": 2, "perspective": 0.0005}], ids=str)
def test_a_crop_puts_a_box_on_its_object_to_a_fraction_of_a_pixel(tmp_path, changes):
    inputs = InputSettings(**PLAIN | {"imgsz": 640, "scale": 0.2, "crop": 128, "near": 1, "batch": 16} | changes)
    batch = BatchDataset(make_split(tmp_path, [(126, 94, 130, 98)]), inputs, 0)[0]
    light, centers = batch["img"][:, 0].float(), torch.arange(128) + 0.5
    actual = torch.stack([light.sum(axis) @ centers / light.sum((1, 2)) for axis in (1, 2)], 1)
    assert (actual - batch["bboxes"][:, :2] * 128).abs().mean() < 0.06


@pytest.mark.parametrize("crop", [None, 64])
@pytest.mark.parametrize(("min_side", "kept"), [(0, True), (2, False)])
def test_thin_boxes_survive_unless_the_recipe_drops_them(tmp_path, crop, min_side, kept):
    inputs = InputSettings(**PLAIN | {"scale": 0, "min_side": min_side, "crop": crop})
    assert bool(len(BatchDataset(make_split(tmp_path, [(127, 80, 130, 110)]), inputs, 0)[1]["cls"])) == kept


@pytest.mark.parametrize("crop", [None, 128])
@pytest.mark.parametrize("changes", [{"degrees": 180}, {"shear": 20}, {"perspective": 0.001}], ids=str)
def test_a_warped_box_is_the_hull_of_its_warped_object(tmp_path, crop, changes):
    settings = PLAIN | {"imgsz": 256, "crop": crop, "mosaic": 0, "scale": 0, "near": 1, "batch": 12}
    split = make_split(tmp_path, [(100, 80, 150, 110)])
    batch, unwarped = (BatchDataset(split, InputSettings(**settings | each), 0)[0] for each in (changes, {}))
    assert not torch.equal(batch["img"], unwarped["img"])
    targets, checked_count = Targets.from_batch(batch), 0
    for image, box in zip(batch["img"][targets.image, 0], targets.boxes, strict=True):
        if box.min() > 0 and box.max() < len(image):  # a truncated object's hull is smaller than its clipped box
            rows, columns = (image > 150).numpy().nonzero()
            assert box.tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)
            checked_count += 1
    assert checked_count >= 3


def test_a_box_that_crosses_the_vanishing_line_becomes_empty():
    warp = RandomWarp(InputSettings(perspective=0.001), 0, 0, 64)
    boxes = np.array([[990.0, -5, 1010, 5], [0, 0, 500, 5]])
    actual = warp.apply_bboxes(boxes, np.array([[1, 0, 0], [0, 1, 0], [-0.001, 0, 1]]))
    assert actual.tolist() == [[0, 0, 0, 0], [0, 0, 1000, 10]]


@pytest.mark.parametrize("crop", [None, 64])
def test_flipud_mirrors_pixels_and_boxes(tmp_path, crop):
    split = make_split(tmp_path, [(40, 30, 80, 90)])
    plain, flipped = (BatchDataset(split, InputSettings(**PLAIN, crop=crop, flipud=p), 0)[0] for p in (0, 1))
    assert torch.equal(flipped["img"], plain["img"].flip(2))
    torch.testing.assert_close(flipped["bboxes"][:, 1], 1 - plain["bboxes"][:, 1])


@pytest.mark.parametrize("crop", [None, 64])
def test_mixup_blends_two_inputs_and_keeps_the_boxes_of_both_until_mosaics_close(tmp_path, crop):
    split, settings = make_split(tmp_path, [(100, 70, 150, 120)]), PLAIN | {"crop": crop, "near": 1, "mosaic": 0}
    plain, mixed = (BatchDataset(split, InputSettings(**settings, mixup=p), 0) for p in (0, 1))
    assert len(mixed[0]["cls"]) == 2 * len(plain[0]["cls"]) == 8
    white_counts = [(batches[0]["img"] > 250).sum() for batches in (plain, mixed)]
    assert white_counts[1] < 0.9 * white_counts[0]
    assert torch.equal(mixed[1]["img"], plain[1]["img"])


def test_a_batch_depends_on_the_seed_and_step_alone_and_ranks_share_it(tmp_path):
    split, inputs = make_split(tmp_path, [(40, 30, 80, 90)]), InputSettings(imgsz=64, batch=4, epochs=20)
    whole = BatchDataset(split, inputs, 0)[3]["img"]
    assert torch.equal(whole[1::2], BatchDataset(split, inputs, 0).shard(1, 2)[3]["img"])
    assert not torch.equal(whole, BatchDataset(split, inputs, 1)[3]["img"])
    assert not torch.equal(whole, BatchDataset(split, inputs, 0)[2]["img"])


def test_each_image_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    split, decoded, read = make_split(tmp_path, [(0, 0, 9, 9)]), [], cache.read_image
    monkeypatch.setattr("repro.data.pixel_cache.MIN_FREE_BYTES", 0)
    monkeypatch.setattr(cache, "read_image", lambda sample: decoded.append(sample.name) or read(sample))
    for seed in (0, 1):
        BatchDataset(split, InputSettings(**PLAIN), seed)[0]
    assert sorted(decoded) == ["0", "1", "2", "3"]
    assert cache.load_pixels(build_views(make_split(tmp_path, [(0, 0, 256, 192)]))[0], 128).min() == 255


@given(st.integers(1, 6000), st.sampled_from([64, 640]))
def test_tiles_cover_an_image_with_20_percent_overlap(length, side):
    starts = compute_tile_starts(length, side)
    assert (starts[0], starts[-1]) == (0, max(length - side, 0))
    assert all(0 < step <= 0.8 * side for step in np.diff(starts))
