"""Datasets in the layouts that labeling tools export."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from repro.data import MissingDataError, open_split
from repro.data.datasets.visdrone import CLASSES
from repro.data.validation import check_datasets
from repro.errors import ReproError
from repro.scoring import list_protocols

IMAGE = object()
LABEL = "1 0.5 0.5 0.1 0.2\n"
CLASS_LIST = "boat\nperson\n"
NAMES = "names: [boat, person]\n"
BOAT_AND_PERSON = [{"id": 0, "name": "boat"}, {"id": 1, "name": "person"}]


def make_coco(file_name="a.jpg", categories=BOAT_AND_PERSON, category_ids=(1,), width=200, height=100):
    image = {"id": 0, "file_name": file_name, "width": width, "height": height}
    boxes = [{"image_id": 0, "category_id": category_id, "bbox": [90, 40, 20, 20]} for category_id in category_ids]
    return json.dumps({"images": [image], "categories": categories, "annotations": boxes})


def make_roboflow_coco(parent_name, category_ids=(2,)):
    categories = [{"id": 0, "name": parent_name, "supercategory": "none"}]
    categories += [{"id": i, "name": name, "supercategory": parent_name} for i, name in [(1, "boat"), (2, "person")]]
    return make_coco(categories=categories, category_ids=category_ids)


def write_dataset(parent, contents):
    for index, (name, content) in enumerate(contents.items()):
        (path := parent / "export" / name).parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.new("RGB", (200, 100), (20 * index,) * 3).save(path)
        else:
            path.write_text(content)
    return parent / "export"


def write_yolo_dataset(parent, label, yaml=NAMES):
    return write_dataset(parent, {"data.yaml": f"val: images\n{yaml}", "images/a.jpg": IMAGE, "labels/a.txt": label})


EXPORTS = {
    "roboflow coco": ("val", {"valid/_annotations.coco.json": make_roboflow_coco("sea"), "valid/a.jpg": IMAGE}),
    "roboflow coco, parent named as a class": (
        "val",
        {"valid/_annotations.coco.json": make_roboflow_coco("boat"), "valid/a.jpg": IMAGE},
    ),
    "roboflow darknet": ("train", {"train/_darknet.labels": CLASS_LIST, "train/a.jpg": IMAGE, "train/a.txt": LABEL}),
    "cvat coco": ("val", {"annotations/instances_default.json": make_coco(), "images/default/a.jpg": IMAGE}),
    "cvat coco, subset": ("train", {"annotations/instances_Train.json": make_coco(), "images/Train/a.jpg": IMAGE}),
    "cvat ultralytics": (
        "train",
        {
            "data.yaml": f"path: .\nTrain: Train.txt\n{NAMES}",
            "Train.txt": "data/images/Train/a.jpg\n",
            "images/Train/a.jpg": IMAGE,
            "labels/Train/a.txt": LABEL,
        },
    ),
    "cvat darknet": ("train", {"obj.names": CLASS_LIST, "obj_train_data/a.jpg": IMAGE, "obj_train_data/a.txt": LABEL}),
    "label studio coco": ("val", {"result.json": make_coco("images\\a.jpg"), "images/a.jpg": IMAGE}),
    "label studio coco, server paths": (
        "val",
        {"result.json": make_coco("..\\..\\media\\upload\\4\\a.jpg", width=None, height=None), "images/a.jpg": IMAGE},
    ),
    "label studio yolo": (
        "val",
        {"classes.txt": CLASS_LIST, "notes.json": "{}", "images/a.jpg": IMAGE, "labels/a.txt": LABEL},
    ),
    "fiftyone coco": ("val", {"labels.json": make_coco(), "data/a.jpg": IMAGE}),
    "fiftyone coco, split": ("train", {"train/labels.json": make_coco(), "train/data/a.jpg": IMAGE}),
    "fiftyone yolov4": ("val", {"obj.names": CLASS_LIST, "data/a.jpg": IMAGE, "data/a.txt": LABEL}),
    "sahi slices": ("train", {"train_512_02.json": make_coco(), "train_images_512_02/a.jpg": IMAGE}),
}


@pytest.mark.parametrize("archive_format", [None, "zip", "gztar"])
@pytest.mark.parametrize(("split_name", "contents"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_is_read_with_its_images(tmp_path, split_name, contents, archive_format):
    root = write_dataset(tmp_path, contents)
    path = shutil.make_archive(root, archive_format, root) if archive_format else root
    split = open_split(path, split_name)
    (sample,) = split.samples
    assert (split.classes, sample.labels.tolist()) == (("boat", "person"), [1])
    assert sample.boxes.tolist() == [[90, 40, 110, 60]]
    assert check_datasets(path)[split_name]["boxes"] == 1


@pytest.mark.parametrize("suffix", ["avif", "bmp", "jp2", "mpo", "png", "tiff", "webp"])
def test_the_image_formats_of_ultralytics_are_read(tmp_path, suffix):
    root = write_dataset(tmp_path, {"classes.txt": CLASS_LIST, f"images/a.{suffix}": IMAGE, "labels/a.txt": LABEL})
    assert check_datasets(root)["val"]["images"] == 1


@pytest.mark.parametrize(
    ("row", "yaml"),
    [
        ("1 .45 .4 .55 .5 .5 .6", ""),
        ("1 .45 .5 .5 .4 .55 .5 .5 .6", ""),
        ("1 .5 .5 .1 .2 17", ""),
        ("1 .5 .5 .1 .2 .1 .1 2 .9 .9 2", "kpt_shape: [2, 3]"),
    ],
    ids=["polygon", "oriented box", "track id", "pose"],
)
def test_other_label_types_give_their_bounding_box(tmp_path, row, yaml):
    (sample,) = open_split(write_yolo_dataset(tmp_path, f"{LABEL}{row}\n", NAMES + yaml), "val").samples
    np.testing.assert_allclose(sample.boxes, [[90, 40, 110, 60]] * 2)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3, max_size=9))
def test_any_polygon_gives_the_extremes_of_its_points(tmp_path_factory, points):
    root = write_yolo_dataset(tmp_path_factory.getbasetemp(), " ".join(map(str, [0, *np.ravel(points)])))
    expected = np.concatenate([np.min(points, 0), np.max(points, 0)]) * (200, 100, 200, 100)
    np.testing.assert_allclose(open_split(root, "val").samples[0].boxes, [expected], atol=1e-9)


def test_class_names_stay_text_and_become_unique(tmp_path):
    root = write_yolo_dataset(tmp_path, LABEL, "names: [no, 010, 1.50, null, no]")
    assert open_split(root, "val").classes == ("no", "010", "1.50", "null", "no (4)")


def test_images_with_one_stem_get_distinct_names(tmp_path):
    contents = {"data.yaml": f"train: [a/images, b/images, a/images]\n{NAMES}"}
    for flight in "ab":
        contents |= {f"{flight}/images/0.jpg": IMAGE, f"{flight}/labels/0.txt": LABEL}
    names = [sample.name for sample in open_split(write_dataset(tmp_path, contents), "train").samples]
    assert names == ["a_images_0", "b_images_0"]


def test_an_annotated_parent_category_stays_a_class(tmp_path):
    root = write_dataset(tmp_path, {"val.json": make_roboflow_coco("sea", (0, 2)), "a.jpg": IMAGE})
    assert open_split(root, "val").classes == ("sea", "boat", "person")


def test_splits_that_number_their_classes_differently_are_matched_by_name(tmp_path):
    val_json = make_coco(categories=[{"id": 0, "name": "person"}, {"id": 1, "name": "raft"}], category_ids=(0, 1))
    contents = {"train/labels.json": make_coco(), "val/labels.json": val_json}
    root = write_dataset(tmp_path, contents | {"train/data/a.jpg": IMAGE, "val/data/a.jpg": IMAGE})
    train, val = open_split(root, "train"), open_split(root, "val")
    assert train.classes == val.classes == ("boat", "person", "raft")
    assert (val.samples[0].labels.tolist(), val.category_ids) == ([1, 2], (None, 0, 1))


@pytest.mark.parametrize(("category_ids", "protocol"), [((4, 0, 11), "visdrone"), ((4, 11), "coco")])
def test_visdrone_with_twelve_categories_has_ten_classes(tmp_path, category_ids, protocol):
    categories = [{"id": i, "name": name} for i, name in enumerate(["ignored regions", *CLASSES, "others"])]
    root = write_dataset(tmp_path, {"val.json": make_coco("0000001_00001_d_0000001.jpg", categories, category_ids)})
    split = open_split(root, "val", need_images=False)
    (sample,) = split.samples
    assert (split.classes, sample.labels.tolist(), len(sample.ignored)) == (CLASSES, [3], category_ids.count(0))
    assert (split.category_ids, list_protocols(split)[-1]) == (tuple(range(1, 11)), protocol)


@pytest.fixture
def roboflow_yolo(tmp_path):
    contents = {"data.yaml": f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\n{NAMES}"}
    for name in ("train", "valid"):
        contents |= {f"{name}/images/a.jpg": IMAGE, f"{name}/images/b.jpg": IMAGE, f"{name}/labels/a.txt": LABEL}
    return write_dataset(tmp_path, contents)


def test_check_names_an_absent_split_and_reports_the_others(roboflow_yolo):
    summaries = check_datasets(roboflow_yolo)
    assert {name: summary["boxes"] for name, summary in summaries.items()} == {"train": 1, "val": 1}
    assert "the test split is absent" in summaries["val"]["oddities"][-1]
    shutil.rmtree(roboflow_yolo / "train")
    with pytest.raises(MissingDataError, match="its train images should be at"):
        check_datasets(roboflow_yolo)


@pytest.mark.parametrize("name", ["train", "valid"])
def test_check_rejects_a_split_without_boxes(roboflow_yolo, name):
    (roboflow_yolo / name / "labels/a.txt").write_text("")
    with pytest.raises(ReproError, match="split has no boxes"):
        check_datasets(roboflow_yolo)


def test_check_lists_every_corrupt_image(roboflow_yolo):
    for path in roboflow_yolo.glob("train/images/*"):
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ReproError, match=r"2 of the 2 train images cannot be read:\n.*a\.jpg.*\n.*b\.jpg"):
        check_datasets(roboflow_yolo)


def test_an_export_without_splits_says_how_to_train_on_it(tmp_path):
    root = write_dataset(tmp_path, EXPORTS["cvat coco"][1])
    with pytest.raises(MissingDataError, match="put `train` in the name of its JSON file"):
        open_split(root, "train")
    (root / "annotations/instances_default.json").rename(root / "annotations/instances_train.json")
    assert open_split(root, "train").box_count == 1
