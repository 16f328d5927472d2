"""The tables of DGF-YOLO. Its letters are A for the P2 head, B for DSA, C for DGA and D for FSP."""

from repro.papers.table import Row, Table

BASELINE, A, ABCD = Row("yolo12n"), Row("yolo12n-p2"), Row("dgf-yolo")
ABC, ABD = ABCD.but(fsp=None), ABCD.but(attention=None)
AB, AC, AD = ABC.but(attention=None), ABC.but(dsa=None), ABD.but(dsa=None)

DETECTORS = {
    "YOLOX-Nano": Row("yolox-nano"),
    "YOLOv5n": Row("yolov5n"),
    "TPH-YOLOv5n": Row("tph-yolov5n"),
    "YOLOv8n": Row("yolov8n"),
    "YOLOv11n": Row("yolo11n"),
    "YOLOv12n(Baseline)": BASELINE,
    "YOLOv12n + Sliced Training": Row("yolo12n", recipe={"sliced": True}),
    "YOLOv12s": Row("yolo12s"),
    "YOLOv12m": Row("yolo12m"),
    "DGF-YOLO(Ours)": ABCD,
}

TABLES = (
    Table("dgf-table1", "Training settings", {}),
    Table(
        "dgf-table2",
        "The P2 head and the three modules",
        {"Baseline": BASELINE, "A": A, "AB": AB, "AC": AC, "AD": AD, "ABC": ABC, "ABD": ABD, "ABCD": ABCD},
        "Baseline",
    ),
    Table(
        "dgf-table3",
        "The weight of the degradation loss",
        {str(weight): AC if weight == 0.1 else AC.but(lambda_deg=weight) for weight in (0, 0.05, 0.1, 0.15, 0.2)},
        "0",
    ),
    Table(
        "dgf-table4",
        "The degradation threshold",
        {str(tau): AC if tau == 2 else AC.but(tau=tau) for tau in (1.5, 2.0, 2.5, 3.0)},
        "2.0",
    ),
    Table(
        "dgf-table5",
        "Inside DSA",
        {
            "P2": A,
            "P2 + 3x3 Conv": AB.but(dsa=["local"], adaptive=False),
            "P2 + 3x1 + 1x3 Conv": AB.but(dsa=["horizontal", "vertical"], adaptive=False),
            "P2 + 3x3 + 3x1 + 1x3 Conv": AB.but(adaptive=False),
            "P2 + DSA": AB,
        },
        "P2",
    ),
    Table(
        "dgf-table6",
        "DGA against other attention",
        {
            "P2": A,
            **{f"P2 + {name.upper()}": AC.but(attention=name) for name in ("eca", "ca", "ema", "cbam")},
            "P2 + DGA": AC,
        },
        "P2",
    ),
    Table(
        "dgf-table7",
        "Inside FSP",
        {"P2": A, "P2 + DWConv": AD.but(fsp=["local"]), "P2 + Dilated Conv": AD.but(fsp=["context"]), "P2 + FSP": AD},
        "P2",
    ),
    Table("dgf-table8", "Recall by degradation level", {"YOLOv12n": BASELINE, "YOLOv12n + P2": A, "DGF-YOLO": ABCD}),
    Table("dgf-table9", "Other detectors, on pedestrians", DETECTORS, "YOLOv12n(Baseline)"),
    Table("dgf-table10", "Other detectors, on ten classes", DETECTORS, "YOLOv12n(Baseline)", task="all"),
)
