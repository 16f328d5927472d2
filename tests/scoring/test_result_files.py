import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from repro.errors import ReproError
from repro.scoring import read_detections, write_visdrone


@pytest.fixture
def case(random_case):
    split, detections = random_case(5)
    assert sorted(map(len, detections.values()))[0] == 0
    return split, {name: image_detections.sort_by_score() for name, image_detections in detections.items()}


def assert_same(read, detections):
    assert read.keys() == detections.keys()
    for name, image_detections in detections.items():
        for part in ("boxes", "scores", "labels"):
            np.testing.assert_allclose(getattr(read[name], part), getattr(image_detections, part), atol=1e-8)


def write_json(path, detections, image_id=str, category_id=lambda label: label + 1, **extra):
    entries = [
        {"image_id": image_id(name), "category_id": category_id(label), "bbox": [x, y, r - x, b - y], "score": value}
        for name, image_detections in detections.items()
        for (x, y, r, b), value, label in zip(
            image_detections.boxes, image_detections.scores, image_detections.labels.tolist(), strict=True
        )
    ]
    path.write_text(json.dumps([entry | extra for entry in entries]))
    return path


def test_the_submission_format_is_sorted_by_score(one_image, tmp_path):
    _, detections = one_image([], [(1, 2, 4, 6.5, 0, 0.25), (10, 20, 40, 60, 9, 0.75)])
    write_visdrone(tmp_path, detections | {"empty": detections["a"][:0]})
    assert (tmp_path / "a.txt").read_text().splitlines() == [
        "10.000,20.000,30.000,40.000,0.75,10,-1,-1",
        "1.000,2.000,3.000,4.500,0.25,1,-1,-1",
    ]
    assert (tmp_path / "empty.txt").read_text() == ""
    with pytest.raises(ReproError, match="cannot name a file"):
        write_visdrone(tmp_path, {"../a": detections["a"]})


def test_result_files_read_back_from_a_directory_or_zip(case, tmp_path):
    split, detections = case
    write_visdrone(tmp_path / "run/results", detections)
    for path in (tmp_path / "run/results", shutil.make_archive(tmp_path / "submission", "zip", tmp_path / "run")):
        assert_same(read_detections(tmp_path / path, split), detections)


def test_yolo_text_omits_empty_images(case, tmp_path, caplog):
    split, detections = case
    (tmp_path / "labels").mkdir()
    for name, image_detections in detections.items():
        near, far = image_detections.boxes[:, :2] / (24, 20), image_detections.boxes[:, 2:] / (24, 20)
        if len(image_detections):
            rows = np.column_stack([image_detections.labels, (near + far) / 2, far - near, image_detections.scores])
            np.savetxt(tmp_path / "labels" / f"{name}.txt", rows)
    assert_same(read_detections(tmp_path, split), detections)
    assert "nothing was found" in caplog.text
    with pytest.raises(ReproError, match="has no results for"):
        read_detections(tmp_path, split, missing="refuse")


def test_coco_json_by_stem_by_file_name_and_by_ground_truth_ids(case, tmp_path):
    split, detections = case
    path = tmp_path / "predictions.json"
    assert_same(read_detections(write_json(path, detections), split), detections)
    assert_same(read_detections(write_json(path, detections, "val\\{}.jpg".format).parent, split), detections)
    assert_same(read_detections(write_json(path, detections, category_id=int), split, first_class=0), detections)
    ids = {name: 100 + number for number, name in enumerate(detections)}
    numbered = replace(split, image_ids={str(id): name for name, id in ids.items()}, category_ids=(5, 10, 15, 20))
    write_json(path, detections, ids.get, lambda label: 5 * label + 5)
    assert_same(read_detections(path, numbered), detections)
    with pytest.raises(ReproError, match=r"entry \[0\]: no image of visdrone val matches 100"):
        read_detections(write_json(path, detections, ids.get), split)


@pytest.mark.parametrize(("category", "label", "warned"), [(0, 0, False), (10, 9, False), (4, 3, True), (11, -1, True)])
def test_json_classes_count_from_one_unless_a_zero_shows_otherwise(
    one_image, tmp_path, caplog, category, label, warned
):
    split, detections = one_image([], [(1, 2, 4, 6, 0, 0.5)])
    path = write_json(tmp_path / "a.json", detections, category_id=lambda _: category)
    assert read_detections(path, split)["a"].labels.tolist() == [label]
    assert ("--first-class 0" in caplog.text) == warned


def test_bad_json_is_rejected_by_entry(case, tmp_path):
    split, detections = case
    with pytest.raises(ReproError, match=r"a\.json, entry \[0\]\.score: .*finite"):
        read_detections(write_json(tmp_path / "a.json", detections, score=float("inf")), split)
    with pytest.raises(ReproError, match=r"a\.json, entry \[0\]: unknown class 77"):
        read_detections(write_json(tmp_path / "a.json", detections, category_id=lambda _: 77), split)
    with pytest.raises(ReproError, match="no results for 8 of the 9 images"):
        read_detections(write_json(tmp_path / "a.json", {"image0": detections["image0"]}), split)


def test_missing_and_unmatched_files(case, tmp_path):
    split, detections = case
    write_visdrone(tmp_path, detections)
    (tmp_path / "image0.txt").unlink()
    with pytest.raises(ReproError, match="no results for 1 of the 9 images: image0"):
        read_detections(tmp_path, split)
    assert "image0" not in read_detections(tmp_path, split, missing="skip")
    assert len(read_detections(tmp_path, split, missing="empty")["image0"]) == 0
    (tmp_path / "other.TXT").touch()
    with pytest.raises(ReproError, match=r"no image of visdrone val matches other\.TXT"):
        read_detections(tmp_path, split, missing="skip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4,.9,1,-1,-1\n1,2,3,4,.9,0,-1,-1", ", line 2: unknown class 0"),
        ("1,2,3,4,.9,12", ", line 1: unknown class 12"),
        ("1,2,3,4,nan,1,-1,-1", ", line 1: score is nan"),
        (".1,.2,.3,.4,.9,1,-1,-1", ", line 1: the coordinates look normalised"),
        (".1,.2,.3,.4,.9,1", ", line 1: the coordinates look normalised"),
        ("3 100 200 30 40 .9", ", line 1: a coordinate is 200"),
        ("10 .1 .2 .3 .4 .9", ", line 1: unknown class 10"),
        ("3 .1 .2 .3 .4", ": YOLO text without confidences"),
    ],
)
def test_a_bad_result_file_is_rejected(one_image, tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ReproError, match=rf"a\.txt{message}"):
        read_detections(tmp_path, one_image([])[0])


def test_others_and_an_annotation_files_regions_are_unscored(one_image, tmp_path):
    (tmp_path / "a.txt").write_text("1,2,3,4,.9,11\n1,2,3,4,0,0\n1,2,3,4,1,10\n")
    assert read_detections(tmp_path, one_image([])[0])["a"].labels.tolist() == [-1, -1, 9]
