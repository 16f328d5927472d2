import pickle

import cv2
import numpy as np
import pytest
import torch
from ultralytics.engine.results import Results

from repro.api.annotation import AnnotatedResults, get_color
from repro.data import open_split

GRAY = 100


def create_result(rows, shape=(300, 400, 3), names=None, result_type=AnnotatedResults):
    return result_type(np.full(shape, GRAY, np.uint8), "a.jpg", names or {0: "car"}, torch.tensor(rows).float())


def test_no_label_covers_a_person_in_a_real_crowd(real_data):
    split = open_split(real_data, "val", "visdrone")
    sample = max(split.samples, key=lambda sample: (sample.labels < 2).sum())
    rows = np.column_stack((sample.boxes, np.linspace(0.9, 0.3, len(sample.labels)), sample.labels))
    is_person = np.zeros((sample.height, sample.width), bool)
    for left, top, right, bottom in sample.boxes[sample.labels < 2].astype(int):
        is_person[top:bottom, left:right] = True
    is_person[-30:] = False  # the legend
    covered_fractions, label_fractions = [], []
    for result_type in (AnnotatedResults, Results):
        result = create_result(rows, (*is_person.shape, 3), dict(enumerate(split.classes)), result_type)
        is_text = (result.plot() != result.plot(labels=False, conf=False)).any(2)
        covered_fractions.append(is_text[is_person].mean())
        label_fractions.append(is_text[:-30].mean())
    assert covered_fractions[0] == 0 < 0.2 < covered_fractions[1]
    assert 0 < label_fractions[0] < 0.03


def test_an_isolated_box_gets_a_label_above_it_and_the_source_is_unchanged():
    result = create_result([[100, 100, 120, 130, 0.9, 0]])
    image = result.plot()
    assert tuple(image[115, 100]) == get_color(0)
    assert (image[101:130, 101:120] == GRAY).all()
    assert image[80:100, 100:160].max() > 240
    assert (image[-10:, :30] != GRAY).any()
    assert (result.orig_img == GRAY).all()


def test_the_options_remove_text_and_boxes():
    result = create_result([[100, 100, 120, 130, 0.9, 0]])
    assert (result.plot(labels=False, conf=False) != GRAY).any(2).sum() == 2 * (20 + 30)
    assert (result.plot(boxes=False) == GRAY).all()
    assert (result.plot(labels=False, conf=False, line_width=5)[115, 98:103] != GRAY).any(1).all()


@pytest.mark.parametrize("shape", [(8, 8, 3), (300, 400, 1), (40, 3000, 3)])
@pytest.mark.parametrize("name", ["", "piéton\n2", "x" * 300])
def test_any_image_and_name_can_be_drawn(shape, name):
    rows = [[0, 0, shape[1], shape[0], 1, 0.9, 0], [3, 3, 3, 3, 25, 0.5, 0]]
    for color_mode in ("class", "instance"):
        image = create_result(rows, shape, {0: name}).plot(color_mode=color_mode)
        assert image.shape == (*shape[:2], 3)
        assert (image != GRAY).any()


def test_derived_results_and_saved_files_have_the_same_style(tmp_path):
    result = create_result([[100, 100, 120, 130, 0.9, 0]])
    for derived in (result[:1], result.cpu(), result.numpy(), pickle.loads(pickle.dumps(result))):
        assert (derived.plot() == result.plot()).all()
    assert (cv2.imread(result.save(str(tmp_path / "a.png"))) == result.plot()).all()
    assert (np.array(result.plot(pil=True))[..., ::-1] == result.plot()).all()
