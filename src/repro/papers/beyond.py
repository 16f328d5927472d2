"""Ablations that DGF-YOLO's paper leaves out, and our own detector."""

from dataclasses import replace

from repro.models.registry import get_model_spec
from repro.papers.dgf import ABCD, BASELINE, A
from repro.papers.smff import SMFF
from repro.papers.table import Row, Table

KESTREL = Row("kestrel", setup="kestrel")
KESTREL_LOSS = {name: get_model_spec("kestrel").recipe[name] for name in ("iou_power", "cls")}
COMPUTE_MATCHED_BASELINES = {  # each as near to DGF-YOLO's FLOPs on a frame as a multiple of 32 pixels comes
    "YOLOv12n, larger input": Row("yolo12n", setup="control", imgsz_scale=1.75),
    "YOLO26n, larger input": Row("yolo26n", setup="control", imgsz_scale=1.95),
    "YOLO26n-P2, larger input": Row("yolo26n-p2", setup="control", imgsz_scale=1.75),
}
BEST_BASELINE = COMPUTE_MATCHED_BASELINES["YOLO26n, larger input"]  # under `laptop`

TABLES = (
    Table("beyond-acd", "DGF-YOLO without DSA", {"A": A, "ACD": ABCD.but(dsa=None), "ABCD": ABCD}, "A"),
    Table(
        "beyond-enlargement",
        "The P2 head and the assigner's box enlargement",
        {
            f"{label}, {how}": replace(row, recipe={"enlarge": pixels})
            for how, pixels in (("boxes as they are", 0), ("boxes enlarged to 8 px", 8))
            for label, row in (("Baseline", BASELINE), ("P2", A))
        },
        "Baseline, boxes as they are",
    ),
    Table(
        "beyond-kestrel",
        "Kestrel and the controls",
        {"DGF-YOLO": ABCD, **COMPUTE_MATCHED_BASELINES, "Kestrel": KESTREL},
        "DGF-YOLO",
    ),
    Table(
        "beyond-kestrel-all",
        "Kestrel, on ten classes",
        {"DGF-YOLO": ABCD, "SMFF-YOLO": replace(SMFF, setup="smff"), "Kestrel": KESTREL},
        "DGF-YOLO",
        task="all",
    ),
    Table(
        "beyond-kestrel-tuning",
        "Kestrel's recipe and resolution on its baselines",
        {
            "DGF-YOLO": ABCD,
            "DGF-YOLO, Kestrel's loss": replace(ABCD, recipe=KESTREL_LOSS),
            "DGF-YOLO, Kestrel's recipe": replace(ABCD, setup="kestrel", imgsz_scale=0.5),
            "DGF-YOLO, Kestrel's resolution": replace(ABCD, imgsz_scale=2),
            "Best control": BEST_BASELINE,
            "Best control, Kestrel's recipe": replace(
                BEST_BASELINE, setup="kestrel", imgsz_scale=BEST_BASELINE.imgsz_scale / 2
            ),
            "Kestrel": KESTREL,
        },
        "Kestrel",
    ),
    Table(
        "beyond-kestrel-ideas",
        "Kestrel with each of its ideas undone",
        {
            "Kestrel": KESTREL,
            "Half the resolution": replace(KESTREL, imgsz_scale=0.5, recipe={"enlarge": 8}),
            "Ultralytics' head": KESTREL.but(point_head=False),
            "A stride-32 stage": KESTREL.but(stride_32=True),
            "iou_power 6": replace(KESTREL, recipe={"iou_power": 6}),
            "cls 0.5": replace(KESTREL, recipe={"cls": 0.5}),
            "enlarge 8": replace(KESTREL, recipe={"enlarge": 8}),
        },
        "Kestrel",
    ),
    Table(
        "beyond-kestrel-long",
        "Kestrel and DGF-YOLO, trained for longer",
        {"DGF-YOLO": replace(ABCD, long=True), "Kestrel": replace(KESTREL, long=True)},
        "DGF-YOLO",
    ),
)
