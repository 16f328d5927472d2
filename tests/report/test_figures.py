import base64
from io import BytesIO

import numpy as np
from PIL import Image

import repro
from repro.blocks import DGA
from repro.blocks.attention import CBAM
from repro.blocks.elan import ELAN
from repro.data import open_split
from repro.papers import TABLES
from repro.papers.figure_images import QUALITATIVE_FIGURES, list_qualitative_images
from repro.report.figures.flow import trace_module
from repro.runs.qualitative_results import collect_qualitative_results
from repro.scoring import Detections


def test_a_diagram_follows_the_equations():
    steps = trace_module(DGA(16), (16, 6, 8), units=(CBAM,))
    assert [(step.label.split()[0], step.sources) for step in steps[1:]] == [
        ("Conv", (0,)),
        ("Conv", (1,)),
        ("Conv", (2,)),
        ("CBAM", (1,)),
        ("Sigmoid", (3,)),
        ("Add", (5,)),
        ("Multiply", (4, 6)),
    ]
    assert (steps[3].shape, steps[-1].shape) == ((1, 6, 8), (16, 6, 8))


def test_a_diagram_follows_each_part_of_a_split():
    assert trace_module(ELAN(8, 8), (8, 4, 4))[-2].sources == (1, 2, 3, 4, 5)


def test_a_run_is_pictured_in_whichever_table_it_stands():
    assert (
        list_qualitative_images(TABLES["dgf-table2"], "ABCD")
        == list_qualitative_images(TABLES["dgf-table9"], "DGF-YOLO(Ours)")
        != ()
    )
    assert (
        list_qualitative_images(TABLES["beyond-kestrel-all"], "SMFF-YOLO")
        == list_qualitative_images(TABLES["smff-table8"], "SMFF-YOLO")
        != ()
    )
    assert (
        list_qualitative_images(TABLES["dgf-table2"], "AB")
        == list_qualitative_images(TABLES["dgf-table10"], "DGF-YOLO(Ours)")
        == ()
    )


def test_a_record_keeps_outcomes_and_a_map_without_padding(scenes):
    val = open_split(scenes, "val", "visdrone")
    sample = val.samples[0]  # 256 x 160, which at 128 is padded from 80 rows to 96
    boxes = np.vstack([sample.boxes[0], [0, 0, 250, 150], sample.boxes[1]])
    detections = {sample.name: Detections(boxes, np.array([0.9, 0.8, 0.1]), sample.labels[[0, 0, 1]])}
    (recorded,) = collect_qualitative_results(
        repro.build("dgf-yolo", 10), val, detections, 128, [sample.name, "absent"]
    ).values()
    assert (recorded["hits"], recorded["false_alarms"]) == ([sample.boxes[0].tolist()], [[0, 0, 250, 150]])
    assert recorded["missed"] == list(range(1, len(sample.boxes)))
    assert Image.open(BytesIO(base64.b64decode(recorded["guidance"]))).size == (32, 20)


def test_every_pictured_image_is_in_val(real_data):
    names = {name for scenes in QUALITATIVE_FIGURES.values() for name in scenes.images.values()}
    assert names <= {sample.name for sample in open_split(real_data, "val", "visdrone").samples}
