"""The tables of SMFF-YOLO. Its P1 to P4 are strides 4 to 32."""

from functools import partial

from repro.papers.table import Row, Table

SMFF, YOLOV7, YOLOV5L = Row("smff-yolo"), Row("yolov7"), Row("yolov5l")
IMPROVED = SMFF.but(bffp=False)
SWIN = IMPROVED.but(pyramid="sppcspc")
FOUR_HEADS = SWIN.but(swin=False)
THREE_HEADS = FOUR_HEADS.but(heads=[2, 3, 4])

_make_table = partial(Table, setup="smff", task="all")

TABLES = (
    _make_table(
        "smff-table1",
        "Subsets of the prediction heads",
        {
            **{
                ";".join(f"P{head}" for head in heads): FOUR_HEADS.but(heads=heads)
                for heads in ([4], [3], [3, 4], [2], [2, 3, 4], [1])
            },
            "P1;P2;P3;P4": FOUR_HEADS,
        },
        "P2;P3;P4",
    ),
    _make_table(
        "smff-table2",
        "The fourth head and ELAN-SW",
        {"YOLOv7": THREE_HEADS, "YOLOv7-4Heads": FOUR_HEADS, "YOLOv7-4Heads-SW": SWIN},
        "YOLOv7",
    ),
    _make_table(
        "smff-table3",
        "The dilation rates of AASPP",
        {
            "I": IMPROVED.but(rates=[3, 5, 7]),
            "II": IMPROVED,
            "III": IMPROVED.but(rates=[4, 8, 12]),
            "IV": IMPROVED.but(rates=[5, 10, 15]),
            "V": IMPROVED.but(rates=[6, 12, 18]),
            "VI": IMPROVED.but(rates=[3, 6, 9, 12]),
            "VII": IMPROVED.but(rates=[4, 8, 12, 16]),
        },
        "II",
    ),
    _make_table(
        "smff-table4",
        "Pyramid pooling modules",
        {
            **{name.upper(): IMPROVED.but(pyramid=name) for name in ("spp", "sppf", "aspp", "sppcspc", "sppfcspc")},
            "AASPP": IMPROVED,
        },
        "SPPCSPC",
    ),
    _make_table(
        "smff-table5",
        "BFFP and other backbones",
        {
            **{f"YOLOv5{scale}-improved": IMPROVED.but(backbone=f"yolov5{scale}") for scale in "mlx"},
            "YOLOv7-improved": IMPROVED,
            "SMFF-YOLO": SMFF,
            "SMFF-YOLO with CIoU": SMFF.but(box_loss="ciou"),  # ours: the paper never ablates Wise-IoU
        },
        "YOLOv7-improved",
    ),
    _make_table(
        "smff-table6",
        "Other detectors, on VisDrone",
        {
            "Faster R-CNN": Row("faster-rcnn"),
            "RetinaNet": Row("retinanet"),
            "YOLOv5l": YOLOV5L,
            "YOLOv7": YOLOV7,
            "SMFF-YOLO": SMFF,
        },
        "YOLOv7",
    ),
    _make_table(
        "smff-table7",
        "Other detectors, on UAVDT",
        {"YOLOv7": YOLOV7, "SMFF-YOLO": SMFF},  # YOLOv7 is our baseline: the paper's table has no such row
        setup="smff-uavdt",
        protocol="coco",
    ),
    _make_table("smff-table8", "Occluded objects", {"YOLOv5l": YOLOV5L, "YOLOv7": YOLOV7, "SMFF-YOLO": SMFF}),
)
