import json
import shutil

import numpy as np
import pytest
from PIL import Image

from repro.data import MissingDataError, open_split
from repro.data.datasets.visdrone import CLASSES
from repro.errors import ReproError
from repro.scoring import Detections, list_protocols, score

YAML = "path: .\ntrain: images/train\nval: images/val\nnames: {0: boat, 1: person}\n"


def write_image(path, gray_level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100), (gray_level,) * 3).save(path)


@pytest.fixture
def yolo(tmp_path):
    root = tmp_path / "bâteaux 1"
    for gray_level, split in enumerate(("train", "val")):
        write_image(root / "images" / split / f"{split}.png", gray_level)
        (root / "labels" / split).mkdir(parents=True)
        (root / "labels" / split / f"{split}.txt").write_text("1 0.5 0.5 0.1 0.2\n")
    (root / "data.yaml").write_text(YAML)
    return root


@pytest.fixture
def coco(tmp_path):
    def write(split="val", file=None, directory=None, gray_level=0, **changes):
        write_image(tmp_path / (directory or f"{split}2017") / "a.jpg", gray_level)
        content = {
            "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
            "categories": [{"id": 9, "name": "person"}, {"id": 3, "name": "boat"}],
            "annotations": [
                {"image_id": 7, "category_id": 9, "bbox": [90, 40, 20, 20]} | changes,
                {"image_id": 7, "category_id": 3, "bbox": [0, 0, 50, 50], "iscrowd": 1},
            ],
        }
        path = tmp_path / (file or f"annotations/instances_{split}2017.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content), encoding="utf-8-sig")
        return path

    return write


def assert_one_person(split):
    (sample,) = split.samples
    assert (split.dataset, split.classes, sample.labels.tolist()) == ("custom", ("boat", "person"), [1])
    assert sample.boxes.tolist() == [[90, 40, 110, 60]]
    assert sample.path.is_file()


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        "\ufeff" + YAML.replace("\n", "\r\n").replace("/", "\\"),
        YAML.replace("path: .", "path: /moved/since"),
        YAML.replace("path: .", "path: bâteaux 1"),
        "train: ../images/train\nval: [../images/val]\nnc: 2\nnames: [boat, person]\n",
        YAML.replace("images/val", "val.txt"),
        *(YAML.replace("val:", f"{key}:") for key in ("valid", "validation", "Validation")),
        *(f"{YAML}{line}\n" for line in ('nc: "2"', "nc: 2.0", "test:", "test: null")),
    ],
)
def test_a_data_yaml_as_people_write_it(yolo, text):
    (yolo / "data.yaml").write_text(text)
    (yolo / "val.txt").write_text("./images/val/val.png\n\n")
    (yolo / "notes.yaml").write_text("a: [")
    for root in (yolo / "data.yaml", yolo, yolo.parent):
        assert_one_person(open_split(root, "val"))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("labels/val/val.txt", "\n2 .5 .5 .1 .1", r"val\.txt, line 2: unknown class 2"),
        ("labels/val/val.txt", "1 100 50 20 20", r"val\.txt, line 1: a coordinate is 100"),
        ("labels/val/val.txt", "1 .1 .1 .2 .1 .2 .2 .3", r"val\.txt, line 1: 8 fields"),
        ("labels/val/val.txt", "1 .5 .5 .1 .2 .93", r"val\.txt, line 1: 6 fields"),
        ("labels/val/val.txt", "1 10 10 20 10 20 20", r"val\.txt, line 1: a coordinate is 15"),
        ("labels/val/val.txt", "1 .1 .1 .2 nan .2 .2", r"val\.txt, line 1: centre y is nan"),
        ("data.yaml", YAML + "nc: 2.5", "nc is '2.5'; expected an integer"),
        ("data.yaml", "val: [", r"data\.yaml: not valid YAML.*line 1"),
        ("data.yaml", YAML + "nc: 3", "nc is 3, but there are 2 names"),
        ("data.yaml", YAML.replace("1: person", "2: person"), "without gaps"),
        ("data.yaml", YAML.replace("images/val", "gone"), "gone, which does not exist"),
    ],
)
def test_a_bad_yolo_dataset_is_rejected(yolo, file, text, message):
    (yolo / file).write_text(text)
    with pytest.raises(ReproError, match=message):
        open_split(yolo, "val")


def test_an_image_without_labels_is_background_and_is_reported(yolo, caplog):
    write_image(yolo / "images/val/sea.PNG", 9)
    (yolo / "labels/val/lost.txt").touch()
    split = open_split(yolo, "val")
    assert [len(sample.boxes) for sample in split.samples] == [0, 1]
    assert "sea.PNG" in caplog.text
    assert "lost.txt" in caplog.text
    assert len(split.warnings) == 2


def test_equal_stems_in_two_directories_get_distinct_names(yolo):
    write_image(yolo / "images/val/north/val.png", 9)
    assert [sample.name for sample in open_split(yolo, "val").samples] == ["north_val", "val_val"]


@pytest.mark.parametrize("split", ["train", "val"])
def test_an_image_in_both_train_and_val_is_rejected_under_any_name(yolo, split):
    shutil.copy(yolo / "images/train/train.png", yolo / "images/val/renamed.png")
    with pytest.raises(ReproError, match=r"train and val share renamed\.png"):
        open_split(yolo, split)


@pytest.mark.parametrize("layout", ["{}/val", "VisDrone2019-DET-val/{}", "with yaml"])
def test_converted_visdrone_has_the_same_boxes_but_no_official_protocol(generated, tmp_path, caplog, layout):
    official = open_split(generated, "val")
    if layout == "with yaml":
        (tmp_path / "VisDrone.yaml").write_text(f"path: VisDrone\nval: images/val\nnames: {list(CLASSES)}")
        layout = "{}/val"
    image_directory, labels = (tmp_path / "VisDrone" / layout.format(part) for part in ("images", "labels"))
    shutil.copytree(official.samples[0].path.parent, image_directory)
    labels.mkdir(parents=True)
    for sample in official.samples:
        near, far = sample.boxes[:, :2] / (256, 160), sample.boxes[:, 2:] / (256, 160)
        rows = np.column_stack([sample.labels, (near + far) / 2, far - near])
        np.savetxt(labels / f"{sample.name}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    converted = open_split(tmp_path, "val", "visdrone")
    assert "ignored regions are lost" in caplog.text
    for old, new in zip(official.samples, converted.samples, strict=True):
        assert (new.scene, new.boxes.tolist(), len(new.ignored)) == (old.scene, old.boxes.tolist(), 0)
    assert list_protocols(converted) == ["ultralytics", "yolov12", "coco"]
    detections = {
        sample.name: Detections(sample.boxes, np.ones(len(sample.boxes)), sample.labels) for sample in official.samples
    }
    with pytest.raises(ReproError, match="needs the ignored regions"):
        score(converted, detections, "visdrone")


@pytest.mark.parametrize(
    ("file", "directory"),
    [(None, None), ("valid/_annotations.coco.json", "valid"), ("val.json", "images"), ("val.json", "images/val")],
)
def test_coco_json_in_its_customary_layouts(coco, tmp_path, file, directory):
    for root in (coco(file=file, directory=directory), tmp_path):
        split = open_split(root, "val")
        assert_one_person(split)
        assert (split.samples[0].ignored.tolist(), split.samples[0].crowds.tolist()) == ([[0, 0, 50, 50]], [0])
        assert (split.image_ids, split.category_ids) == ({"7": "a"}, (3, 9))


def test_a_coco_file_leads_to_its_other_splits_which_must_not_overlap(coco):
    val = coco()
    with pytest.raises(MissingDataError):
        open_split(val, "train")
    coco("train", gray_level=99)
    assert open_split(val, "train").samples[0].path.parent.name == "train2017"
    coco("train")
    with pytest.raises(ReproError, match=r"train and val share a\.jpg"):
        open_split(val, "train")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"category_id": 4}, r"annotations\[0\]: unknown class 4"),
        ({"image_id": 8}, r"annotations\[0\]: no image has the id 8"),
        ({"bbox": [1, 2, float("nan"), 4]}, r"annotations\[0\]\.bbox\[2\]: .*finite"),
        ({"bbox": [1, 2, -3, 4]}, r"annotations\[0\]\.bbox\[2\]: .*greater than or equal to 0"),
        ({"bbox": [1, "x", 3, 4]}, r"annotations\[0\]\.bbox\[1\]: .*valid number"),
    ],
)
def test_bad_coco_json_is_rejected_by_entry(coco, changes, message):
    with pytest.raises(ReproError, match=rf"val2017\.json, entry {message}"):
        open_split(coco(**changes), "val")


def test_truncated_json_and_a_wrong_size_are_rejected(coco):
    path = coco()
    path.write_text(path.read_text().replace('"width": 200', '"width": 100'))
    with pytest.raises(ReproError, match=r"a\.jpg as 100 x 100, not 200 x 100"):
        open_split(path, "val")
    path.write_text(path.read_text()[:50])
    with pytest.raises(ReproError, match=r"Invalid JSON.*line 1"):
        open_split(path, "val")
