"""SMFF-YOLO, and the compared detectors that have objectness or come from torchvision."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.detection import fasterrcnn_resnet50_fpn, retinanet_resnet50_fpn, retinanet_resnet50_fpn_v2
from ultralytics.engine.exporter import Exporter
from ultralytics.models.yolo.detect import DetectionPredictor

from repro.config.recipe import Recipe
from repro.errors import ReproError
from repro.models.complexity import count_gflops, measure_complexity
from repro.models.detector import TrainingContext
from repro.models.registry import build

NARROW = {"width": 0.125}
YOLOS = [
    ("smff-yolo", NARROW),
    ("yolov7", NARROW),
    ("yolov5n", {}),
    ("tph-yolov5n", {}),
    ("yolox-nano", {}),
]
ALL_MODELS = [*YOLOS, ("faster-rcnn", NARROW), ("retinanet", NARROW)]
VARIANTS = [
    {"heads": [1], "pyramid": "spp"},
    {"heads": [2], "pyramid": "sppf", "bffp": False, "width": 0.25},
    {"heads": [3, 4], "pyramid": "aspp", "swin": False, "box_loss": "ciou"},
    {"heads": [4], "pyramid": "sppcspc", "backbone": "yolov5m"},
    {"heads": [2, 3, 4], "pyramid": "sppfcspc", "backbone": "yolov5x"},
    {"heads": [3], "rates": [3, 6, 9, 12], "backbone": "yolov5l"},
]


def build_seeded(name, options):
    torch.manual_seed(0)
    return build(name, 2, **options)


def make_batch(boxes=3, shape=(64, 96)):
    """Two images, of which the second is empty."""
    bboxes = torch.tensor([[0.3, 0.4, 0.1, 0.2], [0.7, 0.5, 0.4, 0.6], [0.5, 0.5, 0.0, 0.1]])
    return {
        "img": torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(1)),
        "batch_idx": torch.zeros(boxes),
        "cls": torch.tensor([[0.0], [1.0], [0.0]])[:boxes],
        "bboxes": bboxes[:boxes],
    }


def make_training_context(sizes):
    return TrainingContext(Recipe(imgsz=1280, crop=128), np.array(sizes, dtype=np.float64).reshape(-1, 2), steps=100)


def build_calibrated(name, options, shape=(64, 96)):
    """Build a network with one batch's BatchNorm statistics, so that its outputs depend on its input."""
    network = build_seeded(name, options)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.2, 0.6)
            nn.init.normal_(module.bias, std=0.2)
    with torch.no_grad():
        network.loss(make_batch(shape=shape))
    return network.eval()


def assert_trains(network, training_batch):
    network.zero_grad()
    loss, _ = network.loss(training_batch)
    loss.backward()
    assert loss.dtype == torch.float32 and loss.isfinite() and loss > 0
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize(
    ("name", "classes", "millions", "published_gflops", "tolerance"),
    [
        ("smff-yolo", 10, 99.1, 257.7, 0.03),
        ("yolov7", 80, 36.9, 104.7, 0.01),
        ("yolov5l", 10, 46.2, 107.8, 0.01),
        ("yolov5n", 1, 1.8, 4.1, 0.05),
        ("yolox-nano", 80, 0.9, 2.6, 0.05),
    ],
)
def test_sizes_are_the_published_ones(name, classes, millions, published_gflops, tolerance):
    network = build(name, classes)
    params, small = measure_complexity(network, (32, 32))
    assert params / 1e6 == pytest.approx(millions, rel=tolerance)
    assert small * 20**2 == pytest.approx(published_gflops, rel=tolerance)


def test_gflops_grow_with_the_area_even_where_windows_are_padded():
    network = build_seeded("smff-yolo", NARROW).eval().fuse(verbose=False)
    small, large = (count_gflops(network, torch.zeros(1, 3, side, side)) for side in (32, 320))
    assert small * 10**2 == pytest.approx(large, rel=1e-3)


def build_retinanet_with_group_norm(**options):
    network = retinanet_resnet50_fpn(**options)
    network.head = retinanet_resnet50_fpn_v2(**options).head
    return network


@pytest.mark.parametrize(
    ("name", "build_reference", "classes"),
    [("faster-rcnn", fasterrcnn_resnet50_fpn, 11), ("retinanet", build_retinanet_with_group_norm, 10)],
)
def test_full_width_has_the_parameters_of_torchvisions_model(name, build_reference, classes):
    with torch.device("meta"):
        networks = build(name, 10), build_reference(weights=None, weights_backbone=None, num_classes=classes)
    actual, expected = ([parameter.shape for parameter in network.parameters()] for network in networks)
    assert actual == expected


@pytest.mark.parametrize(("name", "options"), [*ALL_MODELS, *(("smff-yolo", NARROW | variant) for variant in VARIANTS)])
def test_every_parameter_gets_a_gradient_with_boxes_and_without(name, options):
    network = build_seeded(name, options)
    network.prepare(make_training_context([[8, 12], [30, 40]]))
    assert_trains(network, make_batch())
    assert_trains(network, make_batch(boxes=0, shape=(64, 64)))


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_channels_last_gives_the_same_loss_and_trains_under_autocast(name, options):
    expected, _ = build_seeded(name, options).loss(make_batch())
    network = build_seeded(name, options).to(memory_format=torch.channels_last)
    last = make_batch() | {"img": make_batch()["img"].contiguous(memory_format=torch.channels_last)}
    assert network.loss(last)[0].item() == pytest.approx(expected.item(), rel=1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains(network, last)
        assert network.eval().detect(last["img"], confidence=1e-4, iou=0.6, max_detections=1)[0].dtype == torch.float32


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_a_copy_and_a_network_loaded_from_the_state_take_the_same_step(name, options):
    network = build_seeded(name, options)
    network.prepare(make_training_context([[8, 12], [30, 40]]))
    network.loss(make_batch())
    loaded = build(name, 2, **options)
    loaded.load_state_dict(dict(network.state_dict()))
    gradients = []
    for item in (copy.deepcopy(network), loaded, network):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(item.loss(make_batch())[0], list(item.parameters())))
    torch.testing.assert_close(gradients[:2], [gradients[2]] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_validation_gives_a_loss_and_detections_and_changes_no_state(name, options):
    network = build_calibrated(name, options)
    before = copy.deepcopy(network.state_dict())
    with torch.no_grad():
        assert network.loss(make_batch())[0] > 0
        detections = network.detect(make_batch()["img"], confidence=1e-4, iou=0.6, max_detections=7)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert [item.shape for item in detections] == [(7, 6)] * 2
    assert (detections[0][:, 4].diff() <= 0).all() and set(detections[0][:, 5].tolist()) <= {0, 1}


@pytest.mark.parametrize(("name", "options"), ALL_MODELS)
def test_fused_equals_unfused(name, options):
    network, images = build_calibrated(name, options).double(), make_batch()["img"].double()
    fused = copy.deepcopy(network).fuse(verbose=False)
    assert fused.is_fused() and not any(isinstance(module, nn.BatchNorm2d) for module in fused.modules())
    with torch.no_grad():
        actual, expected = (
            item(images)[0] if (name, options) in YOLOS else item.model[0](images) for item in (fused, network)
        )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((384, 672), torch.float32), ((32, 64), torch.float32), ((96, 160), torch.float16)]
)
def test_swin_heads_validate_at_any_shape_and_in_half_precision(shape, dtype):
    network = build_seeded("smff-yolo", NARROW).eval().to(dtype)
    with torch.no_grad():
        decoded, _ = network(torch.rand(1, 3, *shape, dtype=dtype))
    assert decoded.shape == (1, 6, sum(3 * shape[0] * shape[1] // stride**2 for stride in (4, 8, 16, 32)))
    assert decoded.isfinite().all()


def test_anchors_are_fitted_to_the_kept_heads_once():
    network = build_seeded("smff-yolo", NARROW | {"heads": [3, 1]})
    sizes = [[side, 2 * side] for side in (2, 4, 8, 16, 32, 64)]
    network.prepare(make_training_context([]))
    network.prepare(make_training_context(sizes[::-1]))
    network.prepare(make_training_context([[5, 5]]))
    assert network.stride.tolist() == [4, 16]
    torch.testing.assert_close(network.model[-1].anchors, torch.tensor(sizes).float().view(2, 3, 2))


def test_bffp_adds_the_backbones_middle_maps_to_the_bottom_up_path():
    with torch.device("meta"):
        counts = [sum(p.numel() for p in build("smff-yolo", bffp=bffp).parameters()) for bffp in (True, False)]
    assert counts[0] - counts[1] == 512 * 256 + 1024 * 512  # I_2 into F_2's first 1x1, and I_3 into F_3's


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        *(("smff-yolo", "heads", value) for value in ([], [5], [1, 1], 2, ["1"])),
        *(("smff-yolo", "rates", value) for value in ([], [0], [1.5], None)),
        *(
            (name, "width", value)
            for name in ("yolov7", "retinanet", "faster-rcnn")
            for value in (0, "1", float("nan"))
        ),
        ("smff-yolo", "pyramid", "fpn"),
        ("smff-yolo", "backbone", ["yolov7"]),
        ("smff-yolo", "swin", "no"),
        ("yolov5l", "scale", "xl"),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(ReproError, match=option):
        build(name, **{option: value})


@pytest.mark.parametrize(("name", "options"), [("smff-yolo", NARROW), ("yolox-nano", {})])
def test_ultralytics_predicts_what_detect_finds(name, options, tmp_path):
    network, images = build_calibrated(name, options), make_batch()["img"]
    with torch.no_grad():
        best = network.detect(images, confidence=1e-4, iou=0.6, max_detections=1)[0]
    predictor = DetectionPredictor(overrides={"conf": 1e-4, "save": False, "project": tmp_path, "verbose": False})
    predictor.setup_model(network, verbose=False)
    torch.testing.assert_close(predictor(images)[0].boxes.data[0, 4:], best[0, 4:], rtol=1e-3, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Constant folding")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("name", "options"), [("smff-yolo", NARROW | {"heads": [1, 2]}), ("yolox-nano", {})])
def test_the_onnx_export_matches(name, options, dynamic, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    network, image = build_calibrated(name, options, (96, 160)), make_batch(shape=(96, 160))["img"][: 1 + dynamic]
    network.args, network.pt_path = {"data": ""}, tmp_path / "model.pt"
    shape = {"dynamic": True, "imgsz": 128} if dynamic else {"imgsz": [96, 160]}
    path = Exporter(overrides={"format": "onnx", "batch": 1, "simplify": False, **shape})(network)
    (actual,) = onnxruntime.InferenceSession(path).run(None, {"images": image.numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), network(image)[0], rtol=1e-3, atol=1e-3)
