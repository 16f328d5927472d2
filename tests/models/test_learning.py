"""Each family of models can learn: a small one overfits a few images, through the calls that the trainer makes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

from repro.config.recipe import Recipe
from repro.data import Sample, Split, open_split
from repro.engine.trainer import Trainer
from repro.models.detector import TrainingContext
from repro.models.registry import build, get_model_spec
from repro.runs.profile import load_profile
from repro.scoring import Detections, score

IMAGE_COUNT, IMAGE_SIZE = 4, 64
COLORS = torch.tensor([[0.9, 0.2, 0.1], [0.1, 0.4, 0.9]])


def make_scenes():
    """Noise with a rectangle of either class in three quarters of each image: images, and boxes and labels by image."""
    generator = torch.Generator().manual_seed(0)
    images = 0.3 + 0.2 * torch.rand(IMAGE_COUNT, 3, IMAGE_SIZE, IMAGE_SIZE, generator=generator)
    quarters = torch.stack([torch.randperm(4, generator=generator)[:3] for _ in images])
    corner = torch.stack([quarters % 2, quarters // 2], 2) * 32 + torch.randint(
        10, (IMAGE_COUNT, 3, 2), generator=generator
    )
    boxes = torch.cat([corner, corner + torch.randint(8, 22, (IMAGE_COUNT, 3, 2), generator=generator)], 2)
    labels = torch.randint(2, (IMAGE_COUNT, 3), generator=generator)
    for image, image_boxes, image_labels in zip(images, boxes, labels, strict=True):
        for (left, top, right, bottom), label in zip(image_boxes, image_labels, strict=True):
            image[:, top:bottom, left:right] = COLORS[label, :, None, None]
    return images, boxes.double(), labels


def compute_ap50(predictions, boxes, labels):
    attributes = np.zeros(3, np.int8), np.zeros((0, 4))
    samples = [
        Sample(str(n), Path(), str(n), IMAGE_SIZE, IMAGE_SIZE, boxes[n].numpy(), labels[n].numpy(), *attributes)
        for n in range(IMAGE_COUNT)
    ]
    detections = {
        str(n): Detections(rows[:, :4].numpy(), rows[:, 4].numpy(), rows[:, 5].long().numpy())
        for n, rows in enumerate(predictions)
    }
    return score(Split("custom", "train", ("red", "blue"), tuple(samples)), detections, "ultralytics")["ap50"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "steps", "learning_rate"),
    [
        ("dgf-yolo", {}, 300, 2e-3),
        ("kestrel", {}, 300, 4e-3),
        ("smff-yolo", {"width": 0.125}, 300, 4e-3),
        ("yolov5n", {}, 300, 4e-3),
        ("yolox-nano", {}, 500, 4e-3),
        ("faster-rcnn", {"width": 0.125}, 200, 2e-3),
        ("retinanet", {"width": 0.125}, 200, 2e-3),
    ],
)
def test_a_small_model_overfits_a_few_images(name, options, steps, learning_rate):
    images, boxes, labels = make_scenes()
    cxcywh_boxes = box_convert(boxes.view(-1, 4), "xyxy", "cxcywh")
    batch = {
        "img": images,
        "batch_idx": torch.arange(IMAGE_COUNT).repeat_interleave(3),
        "cls": labels,
        "bboxes": cxcywh_boxes / IMAGE_SIZE,
    }
    torch.manual_seed(0)
    network = build(name, 2, **options)
    # The images stand for crops of a larger one, as in the reduced profiles.
    network.prepare(
        TrainingContext(
            Recipe(**get_model_spec(name).recipe | {"imgsz": 640, "crop": IMAGE_SIZE}),
            cxcywh_boxes[:, 2:].numpy(),
            steps,
        )
    )
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        network.loss(batch)[0].backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        predictions = network.eval().detect(images, confidence=0.001, iou=0.6, max_detections=100)
    ap50 = compute_ap50(predictions, boxes, labels)
    print(f"{name}: AP50 {ap50:.1f}")
    assert ap50 > 90


@pytest.mark.slow
def test_the_full_size_smff_yolo_takes_a_step_at_1536_on_a_real_image(real_data):
    train = open_split(real_data, "train", "visdrone")
    changes = {"batch": 1, "nbs": 1, "epochs": 1, "epoch_steps": 1, "warmup_epochs": 0, "select": "last"}
    recipe, network = load_profile("paper").get_setup("smff").recipe.model_copy(update=changes), build("smff-yolo", 10)
    before = network.model[0].conv.weight.detach().clone()
    trainer = Trainer(network, train, None, recipe, seed=0, device=torch.device("cpu"))
    trainer.train()
    assert trainer.batches[0]["img"].shape == (1, 3, 1536, 1536)
    assert all(0 < term < 100 for term in trainer.progress.curve[0].values())
    assert not network.model[0].conv.weight.equal(before)
