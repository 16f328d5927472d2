import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import repro
from repro.errors import ReproError


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The default weights with a non-default NMS threshold."""
    model = repro.load()
    model.recipe = model.recipe.model_copy(update={"iou": 0.4, "imgsz": 640})
    model.save(path := tmp_path_factory.mktemp("export") / "mine.safetensors")
    return repro.load(path)


@pytest.fixture(scope="module")
def default_export(checkpoint):
    return Path(checkpoint.export())


def test_onnx_runtime_accepts_one_frame(default_export):
    (output,) = onnxruntime.InferenceSession(default_export).run(None, {"images": np.zeros((1, 3, 64, 96), "float32")})
    assert output.shape[:2] == (1, 14)


def test_the_manuals_example_gives_the_checkpoints_boxes(checkpoint, default_export, real_image, workspace):
    manual = (Path(__file__).parents[2] / "book/library.md").read_text()
    (code,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "onnxruntime" in code)
    assert set(re.findall(r"(?:import|from) (\w+)", code)) == {"ast", "cv2", "numpy", "onnxruntime"}
    shutil.copy(default_export, "weights.onnx")
    shutil.copy(real_image, "frame.jpg")
    exec(code, variables := {})
    boxes, scores, classes = (variables[name][variables["kept"]] for name in ("boxes", "scores", "classes"))
    (expected,) = checkpoint.predict(real_image)
    corners = np.hstack((boxes[:, :2], boxes[:, :2] + boxes[:, 2:])).clip(0, expected.orig_shape[::-1] * 2)
    assert len(expected) > 10
    np.testing.assert_allclose(corners, expected.boxes.xyxy, atol=1)
    np.testing.assert_allclose(np.column_stack((scores, classes)), expected.boxes.data[:, 4:], atol=0.02)


def test_a_float16_export_is_valid_onnx_and_rejects_dnn(checkpoint, workspace):
    checkpoint.save("half.safetensors")
    path, image = repro.load("half.safetensors").export(quantize=16, imgsz=64), torch.rand(1, 3, 64, 64)
    onnx.checker.check_model(path)
    (output,) = onnxruntime.InferenceSession(path).run(None, {"images": image.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), checkpoint.model(image)[0], atol=0.5, rtol=0.05)
    with pytest.raises(ReproError, match="quantize=32"):
        repro.load(path).predict(image, dnn=True)


@pytest.mark.parametrize("settings", [{}, {"imgsz": 416}])
def test_an_export_predicts_the_checkpoints_boxes(checkpoint, default_export, real_image, settings):
    (expected,), (actual,) = (each.predict(real_image, **settings) for each in (checkpoint, repro.load(default_export)))
    assert 0 < len(expected) < len(checkpoint.predict(real_image, iou=0.7, **settings)[0])
    torch.testing.assert_close(actual.boxes.data, expected.boxes.data, atol=0.01, rtol=0)


def test_an_export_predicts_the_checkpoints_boxes_in_tiles(checkpoint, default_export, real_image):
    (expected,), (actual,) = (
        each.predict(real_image, imgsz=320, tile=800) for each in (checkpoint, repro.load(default_export))
    )
    assert len(expected) > 0
    torch.testing.assert_close(actual.boxes.data, expected.boxes.data, atol=0.01, rtol=0)


def test_a_fixed_export_keeps_the_first_one_and_rejects_what_it_would_ignore(checkpoint, default_export, real_image):
    content = default_export.read_bytes()
    path = Path(checkpoint.export(imgsz=[384, 640], nms=True))
    assert (path.name, default_export.read_bytes()) == ("mine-2.onnx", content)
    exported, session = repro.load(path), onnxruntime.InferenceSession(path)
    assert [(each.name, each.shape) for each in session.get_outputs()] == [("output0", [1, 3000, 6])]
    for conf in (0.25, 0.4):
        (expected,), (actual,) = (
            each.predict(real_image, imgsz=[384, 640], conf=conf) for each in (checkpoint, exported)
        )
        torch.testing.assert_close(actual.boxes.data, expected.boxes.data, atol=0.01, rtol=0)
    for settings, message in (({"imgsz": 320}, r"fixed input size \[384, 640\]"), ({"conf": 0.1}, "embeds NMS")):
        with pytest.raises(ReproError, match=message):
            exported.predict(real_image, **settings)


def test_an_openvino_export_takes_its_options_and_keeps_an_onnx_file(checkpoint, default_export):
    content, images = default_export.read_bytes(), torch.rand(2, 3, 96, 128)
    directory = Path(checkpoint.export(format="openvino", imgsz=64, batch=2, quantize=16))
    parameter_count = sum(parameter.numel() for parameter in checkpoint.model.parameters())
    assert (directory / "mine.bin").stat().st_size < 2.5 * parameter_count
    assert default_export.read_bytes() == content
    (exported := repro.load(directory)).predict(images)
    assert exported.predictor.args.iou == 0.4
    torch.testing.assert_close(exported.predictor.model(images), checkpoint.model(images)[0], atol=0.5, rtol=0.05)


@pytest.mark.parametrize("damage", ["empty", "truncated", "graph"])
@pytest.mark.parametrize("dnn", [False, True])
def test_a_corrupt_export_is_named(default_export, tmp_path, damage, dnn):
    content = default_export.read_bytes()
    damaged = {"empty": b"", "truncated": content[:50_000], "graph": content.replace(b"Conv", b"Cxxx")}[damage]
    (path := tmp_path / "bad.onnx").write_bytes(damaged)
    with pytest.raises(ReproError, match=r"bad\.onnx"):
        repro.load(path).predict(torch.rand(1, 3, 64, 64), dnn=dnn)


def test_a_dynamic_export_of_swin_blocks_is_rejected(workspace):
    with pytest.raises(ReproError, match="Swin"):
        repro.load("tph-yolov5n").export(dynamic=True)
