"""The sparse assigner against `TaskAlignedAssigner`, on a batch of four 640 x 640 inputs with a stride-4 level."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils.tal import TaskAlignedAssigner, make_anchors

from repro.bench.comparison import compare_timings
from repro.data import open_split
from repro.losses.assigners.task_aligned import ALPHA, BETA, TOP_K, Assignment, assign_task_aligned
from repro.losses.targets import Targets
from repro.utils import environment

STRIDES = [4, 8, 16, 32]
IMAGE_SIZE = 640
BATCH_SIZE = 4


class AssignmentProblem:
    """Random predictions and randomly positioned ground truth, as input to both assigners.

    Args:
        sizes: (B, N, 2) widths and heights of the ground-truth boxes, in pixels.
        image_size: The side of the square input, in pixels.
        class_count: The number of classes.
    """

    def __init__(self, sizes: Tensor, image_size: int, class_count: int) -> None:
        batch_size, box_count, _ = sizes.shape
        self.shape = torch.tensor([[image_size // stride] * 2 for stride in STRIDES])
        points, stride = make_anchors([torch.empty(1, 1, *grid) for grid in self.shape.tolist()], STRIDES)
        self.points, self.strides = points * stride, stride.flatten()
        distances = torch.rand(batch_size, len(points), 4) * 3 * stride
        self.predicted = torch.cat((self.points - distances[..., :2], self.points + distances[..., 2:]), 2)
        self.scores = torch.rand(batch_size, len(points), class_count)
        corner = torch.rand(batch_size, box_count, 2) * (image_size - sizes)
        self.boxes, self.labels = (
            torch.cat((corner, corner + sizes), 2),
            torch.randint(class_count, (batch_size, box_count)),
        )
        self.upstream_assigner = TaskAlignedAssigner(TOP_K, class_count, ALPHA, BETA, STRIDES)

    def assign_sparse(self) -> Assignment:
        image = torch.arange(len(self.boxes)).repeat_interleave(self.boxes.shape[1])
        return assign_task_aligned(
            Targets(image, self.labels.flatten(), self.boxes.flatten(0, 1)),
            lambda image, cell, label: (self.scores[image, cell, label], self.predicted[image, cell]),
            torch.tensor(STRIDES),
            self.shape,
            enlarge=self.upstream_assigner.stride_val,
        )

    def assign_upstream(self) -> tuple[Tensor, ...]:
        labels = self.labels[..., None]
        return self.upstream_assigner(
            self.scores, self.predicted, self.points, labels, self.boxes, torch.ones(labels.shape), self.strides
        )


def run(data: Path, box_counts: tuple[int, ...] = (100, 500, 2000)) -> list[dict[str, Any]]:
    """Return one row for each number of boxes per image. Box sizes are sampled from the training split."""
    torch.set_num_threads(environment.get_thread_count())
    torch.manual_seed(0)
    split = open_split(data, "train")
    dataset_sizes = np.concatenate(
        [
            (sample.boxes[:, 2:] - sample.boxes[:, :2]) * IMAGE_SIZE / max(sample.width, sample.height)
            for sample in split.samples
        ]
    )
    cases = []
    for count in box_counts:
        sizes = torch.from_numpy(dataset_sizes).float()[torch.randint(len(dataset_sizes), (BATCH_SIZE, count))]
        problem = AssignmentProblem(sizes, IMAGE_SIZE, len(split.classes))
        cases.append(
            compare_timings(
                f"{count} boxes an image", "TaskAlignedAssigner", problem.assign_sparse, problem.assign_upstream, 3
            )
        )
    return cases
