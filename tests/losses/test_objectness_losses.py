"""The assignments and losses of the anchor-based and YOLOX heads, against dense versions written with loops."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, one_hot
from torch.overrides import TorchFunctionMode
from torchvision.ops import box_iou

from repro.losses.anchor_based_loss import YOLOV5_GAINS, YOLOV7_GAINS, AnchorBasedLoss
from repro.losses.assigners.anchor_matching import find_anchor_candidates, fit_anchors
from repro.losses.assigners.sim_ota import assign_sim_ota, find_overlapping_pairs
from repro.losses.iou import build_box_loss
from repro.losses.targets import Targets
from repro.losses.yolox_loss import YoloxLoss, find_center_candidates
from repro.models.heads.anchor_head import AnchorHead
from repro.models.heads.decoupled_head import DecoupledHead

seeds = st.integers(0, 10_000)
integer_boxes = st.lists(st.tuples(st.integers(0, 2), *[st.integers(-8, 8)] * 2, *[st.integers(1, 9)] * 2), max_size=12)


def make_predictions(head_type, fill, shape=(64, 96), strides=(8, 16, 32), classes=3, images=2):
    head = head_type([8] * len(strides), strides, classes)
    head.branches = nn.ModuleList(nn.Identity() for _ in strides)
    channels = head.anchors.shape[1] * (5 + classes)
    return head([fill(images, channels, shape[0] // stride, shape[1] // stride) for stride in strides])


def make_random_targets(count, shape=(64, 96), images=2, classes=3):
    center, size = torch.rand(count, 2) * torch.tensor(shape[::-1]), 2 + 40 * torch.rand(count, 2) ** 2
    boxes = torch.cat([center - size / 2, center + size / 2], 1)
    return Targets(torch.randint(images, (count,)), torch.randint(classes, (count,)), boxes)


def make_single_target(*corners):
    return Targets(torch.tensor([0]), torch.tensor([1]), torch.tensor([corners], dtype=torch.float32))


def sort_pairs(first, second):
    return sorted(zip(first.tolist(), second.tolist(), strict=True))


def assign_dense_ota(predictions, targets, candidates, share_candidates):
    positives = []
    for image in range(len(predictions.logits)):
        boxes = (targets.image == image).nonzero()[:, 0].tolist()
        anchors = sorted({anchor for box, anchor in candidates if box in boxes})
        if not anchors:
            continue
        predicted, logits = predictions.gather(torch.tensor(image), torch.tensor(anchors))
        iou = box_iou(targets.boxes[boxes], predicted)  # (boxes, anchors)
        p = (logits[:, :1].sigmoid() * logits[:, 1:].sigmoid()).sqrt()
        p, labels = torch.broadcast_tensors(p, one_hot(targets.labels[boxes], p.shape[1])[:, None].float())
        cost = binary_cross_entropy(p, labels, reduction="none").sum(2) - 3 * (iou + 1e-8).log()
        allowed = torch.tensor([[(box, anchor) in candidates for anchor in anchors] for box in boxes]) | (
            share_candidates & (iou > 0)
        )
        cost[~allowed] = math.inf
        selected = torch.zeros_like(allowed)
        for row in range(len(boxes)):
            k = max(int(iou[row].topk(min(10, len(anchors))).values.sum()), 1)
            selected[row, cost[row].argsort()[:k]] = True
        for column, rows in enumerate((selected & allowed).T):
            if rows.any():
                row = cost[:, column].argmin() if rows.sum() > 1 else rows.nonzero().item()
                positives.append((boxes[row], anchors[column]))
    return sorted(positives)


@given(integer_boxes, integer_boxes)
def test_the_sweep_finds_each_overlapping_pair_once(first, second):
    a, b = (torch.tensor(rows).view(-1, 5) for rows in (first, second))
    a_boxes, b_boxes = (torch.cat([t[:, 1:3], t[:, 1:3] + t[:, 3:]], 1) / 2 for t in (a, b))
    expected = (box_iou(a_boxes, b_boxes) > 0) & (a[:, :1] == b[:, 0])
    assert sort_pairs(*find_overlapping_pairs(a_boxes, a[:, 0].long(), b_boxes, b[:, 0].long())) == sort_pairs(
        *expected.nonzero().T
    )


@given(seeds)
def test_anchor_candidates_are_the_fitting_anchors_of_three_cells(seed):
    torch.manual_seed(seed)
    predictions, boxes = make_predictions(AnchorHead, torch.zeros), make_random_targets(4).boxes
    expected = []
    for (box, (x1, y1, x2, y2)), (anchor, (column, row, stride, w, h)) in itertools.product(
        enumerate(boxes.tolist()), enumerate(predictions.priors.tolist())
    ):
        near, far = sorted([abs((x1 + x2) / 2 / stride - column - 0.5), abs((y1 + y2) / 2 / stride - row - 0.5)])
        if near < 0.5 and far < 1 and 1 / 4 < (x2 - x1) / w < 4 and 1 / 4 < (y2 - y1) / h < 4:
            expected.append((box, anchor))
    assert sort_pairs(*find_anchor_candidates(boxes, predictions)) == expected


@given(seeds)
def test_yolox_candidates_are_the_cells_near_the_center(seed):
    torch.manual_seed(seed)
    predictions, boxes = make_predictions(DecoupledHead, torch.zeros), make_random_targets(4).boxes
    offset = (
        (boxes[:, None, :2] + boxes[:, None, 2:]) / 2 / predictions.priors[:, 2:3] - predictions.priors[:, :2] - 0.5
    )
    assert sort_pairs(*find_center_candidates(boxes, predictions)) == sort_pairs(
        *(offset.abs().amax(2) < 1.5).nonzero().T
    )


@pytest.mark.parametrize(
    ("head", "find_candidates", "share_candidates"),
    [(AnchorHead, find_anchor_candidates, True), (DecoupledHead, find_center_candidates, False)],
)
@settings(max_examples=20)
@given(seed=seeds, count=st.integers(0, 40))
def test_sparse_ota_equals_dense_ota(head, find_candidates, share_candidates, seed, count):
    torch.manual_seed(seed)
    predictions, targets = make_predictions(head, torch.randn), make_random_targets(count)
    candidates = find_candidates(targets.boxes, predictions)
    expected = assign_dense_ota(predictions, targets, set(sort_pairs(*candidates)), share_candidates)
    assert sort_pairs(*assign_sim_ota(predictions, targets, *candidates, share_candidates)) == expected


class LargestTensorTracker(TorchFunctionMode):
    elements = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result._base is None:
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize(
    ("head", "loss"),
    [(AnchorHead, AnchorBasedLoss(build_box_loss("wiou"), YOLOV7_GAINS, True)), (DecoupledHead, YoloxLoss())],
)
def test_900_boxes_at_1536_need_nothing_as_large_as_the_heads_output(head, loss):
    torch.manual_seed(0)
    predictions = make_predictions(head, torch.zeros, (1536, 1536), (4, 8, 16, 32), classes=10)
    with LargestTensorTracker() as largest:
        terms = loss(predictions, make_random_targets(900, (1536, 1536), images=1, classes=10))
    assert terms["box"] > 0
    assert 0 < largest.elements < predictions.logits.numel()


def test_the_anchor_based_loss_of_a_known_case():
    # With logits of 1 for objectness and 0 elsewhere, each predicted box is its anchor, centered on its cell.
    predictions = make_predictions(AnchorHead, torch.zeros, (32, 32), (8, 16), classes=2, images=1)
    predictions.logits[..., 4] = 1
    predictions.priors[:, 3:] = predictions.anchors[:] = 100
    predictions.priors[0:48:3, 3:] = predictions.anchors[0, 0] = 8
    loss = AnchorBasedLoss(build_box_loss("ciou"), YOLOV5_GAINS, ota=False)
    loss.prepare(image_size=1280, steps=1)
    terms = loss(
        predictions, make_single_target(10, 10, 14, 14)
    )  # a quarter of the one fitting anchor, in the middle of a cell
    empty = math.log(1 + math.e)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "box": 0.05 * 3 / 2 * 0.75,
            "objectness": 1.0 * 3 / 2 * 2**2 * (4 * (empty - 0.25 / 48) + 1 * empty),
            "class": 0.5 * 3 / 2 * 2 / 80 * math.log(2),
        },
        rel=1e-5,
    )


def test_each_level_of_the_anchor_based_loss_is_a_mean_of_its_own():
    torch.manual_seed(0)
    predictions, targets, ciou = (
        make_predictions(AnchorHead, torch.randn),
        make_random_targets(20),
        build_box_loss("ciou"),
    )
    box, anchor = find_anchor_candidates(targets.boxes, predictions)
    pair_losses = ciou(predictions.gather(targets.image[box], anchor)[0], targets.boxes[box])
    expected = sum(pair_losses[predictions.priors[anchor, 2] == stride].mean() for stride in (8, 16, 32))
    torch.testing.assert_close(
        AnchorBasedLoss(ciou, YOLOV5_GAINS, ota=False)(predictions, targets)["box"], 0.05 * expected
    )


@pytest.mark.parametrize("count", [0, 20])
def test_the_pooled_loss_counts_every_positive_equally(count):
    torch.manual_seed(0)
    predictions, targets, ciou = (
        make_predictions(AnchorHead, torch.randn),
        make_random_targets(count),
        build_box_loss("ciou"),
    )
    box, anchor = find_anchor_candidates(targets.boxes, predictions)
    pair_losses = ciou(predictions.gather(targets.image[box], anchor)[0], targets.boxes[box])
    loss = AnchorBasedLoss(ciou, YOLOV5_GAINS, ota=False)
    loss.prepare(image_size=640, steps=1, pooled=True)
    torch.testing.assert_close(loss(predictions, targets)["box"], 0.05 * 3 * pair_losses.mean().nan_to_num())


def test_the_yolox_loss_of_a_known_case():
    # Only the cell that predicts (4, 4, 12, 12) overlaps the box, with an IoU of 1/2.
    predictions = make_predictions(DecoupledHead, torch.zeros, (32, 32), (8,), classes=2, images=1)
    predictions.logits[..., 4:] = 1
    terms = YoloxLoss()(predictions, make_single_target(4, 4, 12, 8))
    classes = binary_cross_entropy_with_logits(torch.ones(2), torch.tensor([0, 0.5]), reduction="sum").item()
    objectness = 15 * math.log(1 + math.e) + math.log(1 + 1 / math.e)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {"box": 5 * (1 - 0.5**2), "objectness": objectness, "class": classes}, rel=1e-5
    )


def test_anchors_find_the_clusters_whatever_the_order_of_the_boxes():
    torch.manual_seed(0)
    clusters = torch.tensor([[3.0, 8], [20, 10], [40, 90]])
    sizes = clusters.repeat(300, 1) * (0.05 * torch.randn(900, 2)).exp()
    torch.testing.assert_close(fit_anchors(sizes, 3), clusters, rtol=0.02, atol=0)
    assert torch.equal(fit_anchors(sizes[torch.randperm(900)], 3), fit_anchors(sizes, 3))


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 500)), min_size=1, max_size=20), st.integers(1, 12))
def test_anchors_are_ordered_and_within_the_range_of_the_boxes(sizes, count):
    sizes = torch.tensor(sizes, dtype=torch.float32).clamp(min=1)
    anchors = fit_anchors(sizes, count)
    assert anchors.shape == (count, 2)
    assert (anchors.prod(1).log().diff() > -1e-5).all()
    assert ((anchors > 0.999 * sizes.amin(0)) & (anchors < 1.001 * sizes.amax(0))).all()
