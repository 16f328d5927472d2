"""The VisDrone val images of our versions of the papers' qualitative figures, and the rows that each compares.

The papers do not name their images. These match the captions, and were selected without viewing any detections.
"""

from dataclasses import replace
from typing import NamedTuple

from repro.papers import TABLES
from repro.papers.table import Table


class QualitativeFigure(NamedTuple):
    """The images of one figure, and the `rows` of `table` whose detections it shows."""

    table: str
    rows: tuple[str, ...]
    images: dict[str, str]  # image names by description


_DGF, _YOLO12 = "DGF-YOLO(Ours)", "YOLOv12n(Baseline)"
_SMFF = ("SMFF-YOLO", "YOLOv5l", "YOLOv7")
_SQUARE, _JUNCTION = "0000001_08414_d_0000013", "0000295_02400_d_0000033"
_MARKET, _NIGHT = "0000129_02411_d_0000138", "0000117_00112_d_0000087"

QUALITATIVE_FIGURES = {
    "dgf-figure3": QualitativeFigure("dgf-table9", (), {"A square beside a park": _SQUARE}),
    "dgf-figure8": QualitativeFigure(
        "dgf-table9",
        (_YOLO12, _DGF),
        {"Sports courts": "0000086_01443_d_0000004", "A pavement": "0000296_01001_d_0000040"},
    ),
    "dgf-figure10": QualitativeFigure("dgf-table9", (_YOLO12, _DGF), {"A crossing": "0000291_01201_d_0000874"}),
    "dgf-figure11": QualitativeFigure(
        "dgf-table9",
        ("YOLOX-Nano", "TPH-YOLOv5n", "YOLOv11n", _DGF),
        {"An avenue": "0000295_01000_d_0000026", "A busy corner": "0000291_03201_d_0000884"},
    ),
    "dgf-figure12": QualitativeFigure(
        "dgf-table9",
        (_DGF,),
        {"Dusk, under trees": "0000116_01338_d_0000086", "From high up": "0000333_01765_d_0000010"},
    ),
    "smff-figure8": QualitativeFigure(
        "smff-table8", (), {"Small and occluded objects": _JUNCTION, "Straight down": _MARKET, "At night": _NIGHT}
    ),
    "smff-figure9": QualitativeFigure("smff-table8", _SMFF, {"A crowded junction": _JUNCTION}),
    "smff-figure10": QualitativeFigure(
        "smff-table8", _SMFF, {"A square": _SQUARE, "At night": _NIGHT, "A market": _MARKET}
    ),
}


def list_qualitative_images(table: Table, label: str) -> tuple[str, ...]:
    """Return the images whose qualitative results a row's record keeps. Equal rows of any table give equal names."""
    names: dict[str, None] = {}
    setup, row = table.get_setup_name(label), replace(table.rows[label], setup=None)
    for figure in QUALITATIVE_FIGURES.values():
        figure_table = TABLES[figure.table]
        if (figure_table.setup, figure_table.task) == (setup, table.task) and row in map(
            figure_table.rows.get, figure.rows
        ):
            names |= dict.fromkeys(figure.images.values())
    return tuple(names)
