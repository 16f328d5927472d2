"""The papers' accuracy claims, each a published gain of one row over another."""

from functools import cache
from typing import NamedTuple

from repro.papers import TABLES, select_tables
from repro.report import captions
from repro.report.results import load_published
from repro.report.sheet import format_label


class Claim(NamedTuple):
    """The published AP50 gain of `row` over `reference` in `table`. A headline claim also has a `summary`."""

    table: str
    row: str
    reference: str
    summary: str = ""

    @property
    def published_gain(self) -> float:
        ap50 = _load_published_ap50(self.table)
        return round(ap50[self.row] - ap50[self.reference], 1)

    @property
    def task(self) -> str:
        return captions.format_task(TABLES[self.table])

    @property
    def comparison(self) -> str:
        return format_label(f"{self.row} over {self.reference}")

    @property
    def headline(self) -> str:
        return f"{self.summary}, on {self.task}"


HEADLINES = (
    Claim("dgf-table2", "ABCD", "Baseline", "DGF-YOLO beats YOLOv12n"),
    Claim("dgf-table10", "DGF-YOLO(Ours)", "YOLOv12n(Baseline)", "DGF-YOLO beats YOLOv12n"),
    Claim("dgf-table2", "A", "Baseline", "The P2 head helps"),
    Claim("dgf-table2", "ABCD", "A", "DSA, DGA and FSP add to the P2 head"),
    Claim("dgf-table6", "P2 + DGA", "P2 + CBAM", "DGA beats plain CBAM"),
    Claim("dgf-table9", "DGF-YOLO(Ours)", "YOLOv12m", "DGF-YOLO beats YOLOv12m"),
    Claim("smff-table6", "SMFF-YOLO", "YOLOv7", "SMFF-YOLO beats YOLOv7"),
    Claim("smff-table2", "YOLOv7-4Heads", "YOLOv7", "The fourth head helps"),
    Claim("smff-table2", "YOLOv7-4Heads-SW", "YOLOv7-4Heads", "ELAN-SW helps"),
    Claim("smff-table4", "AASPP", "SPPCSPC", "AASPP beats SPPCSPC"),
    Claim("smff-table5", "SMFF-YOLO", "YOLOv7-improved", "BFFP helps"),
)

# In a cumulative ablation, the gain over the table's baseline would credit these rows with the extra head.
_REFERENCE_OVERRIDES = {
    "dgf-table2": dict.fromkeys(("AB", "AC", "AD", "ABC", "ABD", "ABCD"), "A"),
    "smff-table2": {"YOLOv7-4Heads-SW": "YOLOv7-4Heads"},
}

# Comparisons that a paper's text draws between two rows, neither of which is the table's baseline.
_PAIRWISE_CLAIMS = (
    Claim("dgf-table5", "P2 + 3x1 + 1x3 Conv", "P2 + 3x3 Conv"),
    Claim("dgf-table5", "P2 + DSA", "P2 + 3x3 + 3x1 + 1x3 Conv"),
    *(Claim("dgf-table6", "P2 + DGA", f"P2 + {name}") for name in ("ECA", "CA", "EMA")),
    *(Claim("dgf-table7", "P2 + FSP", f"P2 + {name}") for name in ("DWConv", "Dilated Conv")),
)


@cache
def _load_published_ap50(name: str) -> dict[str, float]:
    return dict(load_published(name).get("ap50", {}))


def list_table_claims(name: str) -> list[Claim]:
    """Return the claims of the table `name`: each published row over its reference, then other pairs."""
    table, overrides = TABLES[name], _REFERENCE_OVERRIDES.get(name, {})
    published_labels = list(_load_published_ap50(name)) if table.baseline else []
    if table.baseline not in published_labels:
        return []
    labels = [label for label in published_labels if label in table.rows and label != table.baseline]
    claims = [Claim(name, label, overrides.get(label, str(table.baseline))) for label in labels]
    claims += [claim for claim in (*_PAIRWISE_CLAIMS, *HEADLINES) if claim.table == name]
    return list({(claim.row, claim.reference): claim for claim in claims}.values())


def list_paper_claims(paper: str) -> list[Claim]:
    """Return the claims of "dgf" or "smff". A pair of runs that several tables compare appears once."""
    claims = [claim for table in select_tables(paper) for claim in list_table_claims(table.name)]
    distinct: dict[str, Claim] = {}
    for claim in sorted(claims, key=lambda claim: not claim.summary):
        table = TABLES[claim.table]
        distinct.setdefault(repr((table.task, table.rows[claim.row], table.rows[claim.reference])), claim)
    return [claim for claim in claims if claim in distinct.values()]
