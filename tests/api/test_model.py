"""The library end to end: on a user's own YOLO-format dataset, in a directory of their own."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import torch
from nbclient import NotebookClient
from nbformat import v4
from ultralytics import YOLO
from ultralytics.engine.results import Results

import repro
from repro.data import open_split, read_image
from repro.engine.inference import stack_images
from repro.errors import ReproError

SHORT_RUN = {"imgsz": 64, "batch": 4, "epochs": 1, "epoch_steps": 2, "workers": 0, "plots": False}


@pytest.fixture(
    scope="module", params=[("dgf-yolo", {}), ("kestrel", {}), ("smff-yolo", {"width": 0.125})], ids=lambda p: p[0]
)
def trained(request, data, tmp_path_factory):
    name, options = request.param
    model = repro.load(name, **options)
    model.train(data, project=tmp_path_factory.mktemp("runs"), **SHORT_RUN)
    return model


@pytest.fixture(scope="module")
def video(data, write_video):
    return write_video(data.parent / "clip.avi", [cv2.imread(min(data.parent.glob("val/images/*")))] * 3)


def test_training_gives_ultralytics_metrics_and_val_repeats_them(trained, data):
    first = trained.metrics
    again = repro.load(Path(trained.ckpt_path).parent).val(data)
    assert again.results_dict == first.results_dict
    assert 100 * again.box.map50 == pytest.approx(again.scores["protocols"]["ultralytics"]["ap50"], abs=1e-3)
    assert trained.names[3] == "kind 3"


def test_prediction_on_an_image_a_directory_and_a_video(trained, data, video):
    directory = data.parent / "val/images"
    (result,) = trained.predict(min(directory.iterdir()), conf=1e-6)
    assert isinstance(result, Results)
    assert len(result) > 0
    assert result.plot().shape == (160, 256, 3)
    assert len(trained.predict(directory)) == len(list(directory.iterdir()))
    assert len(trained.predict(video)) == 3


@pytest.mark.parametrize("batch", [1, 3])
def test_a_directory_gives_each_image_the_boxes_that_it_gets_alone(trained, data, batch):
    results = trained.predict(data.parent / "val/images", conf=1e-6, max_det=3, batch=batch)
    assert [Path(result.path) for result in results] == sorted(data.parent.glob("val/images/*"))
    for result in results[:4]:
        (alone,) = trained.predict(result.path, conf=1e-6, max_det=3)
        torch.testing.assert_close(result.boxes.conf, alone.boxes.conf)
        assert (result.orig_img == alone.orig_img).all()


@pytest.mark.parametrize("length", [0, 1, 40])
def test_a_corrupt_image_in_a_directory_is_named_after_those_before_it(trained, data, tmp_path, length):
    content = min(data.parent.glob("val/images/*")).read_bytes()
    for name, kept in (("a", None), ("b", None), ("c", length), ("d", None)):
        (tmp_path / f"{name}.jpg").write_bytes(content[:kept])
    seen = []
    with pytest.raises(ReproError, match=r"c\.jpg: the image is truncated"):
        seen.extend(Path(result.path).stem for result in trained.predict(tmp_path, stream=True))
    assert seen == ["a", "b"]


def test_an_export_of_trained_weights_gives_pytorchs_outputs_on_a_real_image(real_data, workspace):
    model = repro.load("dgf-yolo-pedestrian")
    images = stack_images([cv2.resize(read_image(open_split(real_data, "val").samples[0]), (320, 192))]).contiguous()
    exported = repro.load(model.export())
    exported.predict(images)
    torch.testing.assert_close(exported.predictor.model(images), model.model(images)[0], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_an_export_gives_pytorchs_outputs(trained, format):
    model = repro.load(trained.ckpt_path)
    for module in model.model.modules():  # normalized, a nearly random deep network amplifies float32 rounding
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.clamp_(min=1)
    exported, images = repro.load(model.export(format=format)), torch.rand(1, 3, 64, 64)
    assert isinstance(exported.predict(images)[0], Results)
    assert exported.names == trained.names
    actual, expected = exported.predictor.model(images), model.model(images)[0]
    tolerance = 0.02 if format == "openvino" else 1e-4  # OpenVINO uses bfloat16 where the CPU has it
    torch.testing.assert_close(actual, expected, atol=tolerance * 10, rtol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "openvino"])
@pytest.mark.parametrize(
    "name", ["yolo12n-p2", "yolo11n", "yolo26n", "yolov8n", "yolov7", "yolov5n", "tph-yolov5n", "yolox-nano"]
)
def test_every_other_family_exports(name, format, data, workspace):
    model = repro.load(name, **{"width": 0.125} if name == "yolov7" else {})
    model.train(data, select="last", **SHORT_RUN)
    test_an_export_gives_pytorchs_outputs(model, format)


def test_training_starts_from_a_checkpoint_with_other_classes(trained, scenes, tmp_path, caplog):
    model = repro.load(trained.ckpt_path)
    model.train(scenes, task="pedestrian", project=tmp_path, lr0=1e-9, warmup_bias_lr=0, **SHORT_RUN)
    assert "Transferred" in caplog.text
    assert model.names == {0: "pedestrian"}
    torch.testing.assert_close(model.model.model[1].conv.weight, trained.model.model[1].conv.weight)
    with pytest.raises(ReproError, match="classes are"):
        model.val(scenes, task="all")


def test_a_users_yolo12_weights_fill_the_layers_that_match(tmp_path, caplog):
    upstream = YOLO("yolo12n.yaml")
    upstream.save(tmp_path / "mine.pt")
    model = repro.load("dgf-yolo").load(tmp_path / "mine.pt")
    torch.testing.assert_close(
        model.model.model[14].cv2.conv.weight.half(), upstream.model.model[14].cv2.conv.weight.half()
    )
    assert "layers 17, 18, 19" in caplog.text


def test_every_model_builds_in_a_fresh_process_and_changes_nothing_in_ultralytics():
    script = """
import torch
from ultralytics.nn import modules, tasks
def get_callables():
    classes = [value for value in vars(modules).values() if isinstance(value, type)]
    return [{k: v for k, v in vars(each).items() if callable(v)} for each in (modules, tasks, *classes)]
before = get_callables()
import repro
from repro.data import open_split, read_image
from repro.engine.inference import stack_images
from repro.models.registry import MODELS
for name in MODELS:
    wide = name in ("smff-yolo", "yolov7", "yolov5l", "faster-rcnn", "retinanet")
    assert repro.build(name, 3, **{"width": 0.125} if wide else {}).nc == 3
assert get_callables() == before
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


class MaliciousPickle:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code_from_the_file(workspace):
    torch.save({"model": MaliciousPickle()}, "trap.pt")
    Path("trap.safetensors").write_bytes(pickle.dumps(MaliciousPickle()))
    for attempt in (repro.load, repro.load("yolov8n").load):
        for file in ("trap.pt", "trap.safetensors"):
            with pytest.raises(ReproError):
                attempt(file)
    assert not Path("ran").exists()


def test_weights_from_a_notebook_work_elsewhere_offline_and_leave_the_users_settings(data, tmp_path):
    cell = f"import repro\nrepro.load('dgf-yolo').train({str(data)!r}, name='cell', **{SHORT_RUN!r})"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    NotebookClient(v4.new_notebook(cells=[v4.new_code_cell(cell)])).execute(cwd=elsewhere)
    (elsewhere / "runs/cell/weights.safetensors").rename(tmp_path / "start.safetensors")
    (settings := tmp_path / ".config/Ultralytics/settings.json").parent.mkdir(parents=True)
    settings.write_text('{"sync": true}')
    script = f"""
import sys
def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("network", arguments)
        raise OSError(event)
sys.addaudithook(block_network)
import repro
from repro.data import open_split, read_image
from repro.engine.inference import stack_images
model = repro.load("start.safetensors")
model.train({str(data)!r}, **{SHORT_RUN!r})
model.predict({str(min(data.parent.glob("val/images/*")))!r}, save=True)
repro.load(model.export(format="onnx")).predict({str(min(data.parent.glob("val/images/*")))!r})
import torch
print(torch.get_num_threads() == repro.utils.environment.get_cpu_count())
"""
    prefixes = ("YOLO", "OMP", "XDG", "PYTEST", "ORT", "OPENVINO")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=clean | {"HOME": str(tmp_path), "OMP_WAIT_POLICY": "PASSIVE"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout) == (0, "True\n"), process.stderr
    assert list(tmp_path.glob("runs/detect/predict/*.jpg"))
    assert settings.read_text() == '{"sync": true}'
    assert not list(tmp_path.rglob("Microsoft"))  # where ONNX Runtime's telemetry, which no hook sees, keeps its state
