"""Verdicts on the papers' quantitative claims, computed from the records."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from repro.models.registry import get_model_spec
from repro.papers import TABLES, Table
from repro.papers.table import COCO_CLASS_COUNT, get_full_width_network
from repro.report import captions
from repro.report.budgets import Budgets
from repro.report.claims import HEADLINES, Claim, list_paper_claims
from repro.report.errata import load_verdict_counts
from repro.report.gains import GAIN_COLUMNS, Gain
from repro.report.results import Results, load_published
from repro.report.sheet import DASH, Sheet
from repro.runs.model_sizes import get_model_size

PAPERS = ("dgf", "smff")
_TABLES_WITH_SIZES = ("dgf-table2", "dgf-table5", "dgf-table9", "smff-table6")
_FITTED_MODELS = ("dgf-yolo", "yolo12n-p2", "smff-yolo", "tph-yolov5n")  # widths fitted to the published sizes
_SIZE_COLUMNS = ("Paper (M)", "Ours (M)", "Paper (GFLOPs)", "Ours (GFLOPs)")
_SIZE_TOLERANCE = 0.05  # relative, in addition to the rounding of the last printed digit


class Verdict(NamedTuple):
    """Our gain for one claim under one profile."""

    claim: Claim
    results: Results
    gain: Gain

    @property
    def effect(self) -> str:
        return self.gain.judge_effect(self.claim.published_gain)

    @property
    def size(self) -> str:
        return self.gain.judge_size(self.claim.published_gain)


def judge_claim(budgets: Budgets, claim: Claim) -> list[Verdict]:
    """Return a verdict for each profile that has both rows of `claim`, by descending training compute."""
    return [
        Verdict(claim, results, gain)
        for results in budgets.select_complete(claim.table, (claim.row, claim.reference))
        if (gain := results.gain(claim.table, claim.row, claim.reference))
    ]


def tabulate_verdicts(results: Results, claims: Sequence[Claim]) -> pd.DataFrame:
    """Return the interval, as Low and High, and the verdicts Effect and Size of each claim that has both records."""
    verdicts = (
        Verdict(claim, results, gain)
        for claim in claims
        if (gain := results.gain(claim.table, claim.row, claim.reference))
    )
    rows = {v.claim.comparison: (v.gain.low, v.gain.high, v.effect, v.size) for v in verdicts}
    return pd.DataFrame.from_dict(rows, "index", columns=["Low", "High", "Effect", "Size"])


def build_claim_table(
    budgets: Budgets,
    claims: Sequence[Claim],
    name: str = "claims",
    get_label: Callable[[Claim], str] = lambda claim: claim.comparison,
    add_links: bool = False,
) -> Sheet:
    """Return a row for each claim and each profile that has run it, with both verdicts.

    Args:
        budgets: The records.
        claims: The claims, in row order.
        name: The stem of the downloads' file names.
        get_label: Gives a claim's row label.
        add_links: Whether each label links to its table's page in the book.
    """
    labels, rows, notes = [], [], ["Gains in AP50 points."]
    numeric_rows: list[tuple[str | float, ...]] = []
    for claim in claims:
        verdicts, paper = judge_claim(budgets, claim), f"{claim.published_gain:+.1f}"
        for verdict in verdicts:
            profile, gain = verdict.results.profile.name, verdict.gain
            rows.append((profile, paper, str(gain), verdict.effect, verdict.size))
            numeric_rows.append((profile, paper, gain.points, gain.low, gain.high, verdict.effect, verdict.size))
            notes += verdict.results.describe_gains(claim.table)
        if not verdicts:
            rows.append((DASH, paper, DASH, "not run", "not run"))
            numeric_rows.append((DASH, paper, DASH, DASH, DASH, "not run", "not run"))
        labels += [get_label(claim)] * max(len(verdicts), 1)
    if len(notes) == 1:
        notes.append(budgets.select(claims[0].table)[0].describe_missing(claims[0].table))
    links = {get_label(claim): f"../{claim.table.replace('-', '/')}.html" for claim in claims if add_links}
    return Sheet(
        pd.DataFrame(rows, labels, ["Profile", "Paper", "Ours (95 % interval)", "Effect", "Size"]),
        tuple(dict.fromkeys(notes)),
        prose=True,
        name=name,
        links=links,
        export_frame=pd.DataFrame(numeric_rows, labels, ["Profile", *GAIN_COLUMNS, "Effect", "Size"]),
        signed=GAIN_COLUMNS,
    )


def build_ledger(budgets: Budgets, paper: str) -> Sheet:
    """Return the verdicts on every accuracy claim of `paper`, which is "dgf" or "smff"."""

    def get_label(claim: Claim) -> str:
        label = f"Table {claim.table.partition('-table')[2]}: {claim.comparison}"
        return f"{label} ({claim.summary})" if claim.summary else label

    return build_claim_table(budgets, list_paper_claims(paper), f"{paper}-ledger", get_label, add_links=True)


def build_headline_table(budgets: Budgets, paper: str) -> Sheet:
    """Return the rows of `paper`'s ledger that are headline claims."""
    claims = sorted((claim for claim in list_paper_claims(paper) if claim.summary), key=HEADLINES.index)
    return build_claim_table(budgets, claims, f"{paper}-headlines", lambda claim: claim.headline, add_links=True)


def build_size_ledger() -> Sheet:
    """Return the verdicts on the published parameter counts and GFLOPs."""
    rows = {
        f"{captions.format_table_name(name)}: {label}": _judge_model_size(TABLES[name], label)
        for name in _TABLES_WITH_SIZES
        for label in TABLES[name].rows
    }
    frame = pd.DataFrame.from_dict(rows, "index", columns=[*_SIZE_COLUMNS, "Verdict"])
    notes = (
        f"Millions of parameters, and GFLOPs at 640 px. Sizes match within {100 * _SIZE_TOLERANCE:g} % plus rounding.",
        "Ours are the full-width networks, even where a profile trains and scores narrower ones.",
    )
    return Sheet(frame, notes, prose=True, name="model-sizes")


def count_verdicts(budgets: Budgets) -> Sheet:
    """Return how many claims of each kind have each verdict. An accuracy claim counts once, at its largest budget."""
    judged = [judge_claim(budgets, claim) for paper in PAPERS for claim in list_paper_claims(paper)]
    verdicts: dict[str, Iterable[str]] = {
        "Accuracy: effect": [verdicts[0].effect if verdicts else "not run" for verdicts in judged],
        "Accuracy: size": [verdicts[0].size if verdicts else "not run" for verdicts in judged],
        "Parameters and GFLOPs": build_size_ledger().frame["Verdict"],
        "Arithmetic and label statistics": load_verdict_counts().elements(),
    }
    counts = {
        kind: "; ".join(f"{count} {verdict}" for verdict, count in Counter(values).most_common())
        for kind, values in verdicts.items()
    }
    note = "Each accuracy claim counts once, at the largest budget that has both of its rows."
    return Sheet(pd.DataFrame({"Verdicts": counts}), (note,), prose=True, name="verdict-counts")


def _judge_model_size(table: Table, label: str) -> tuple[str, ...]:
    model, class_count, options = get_full_width_network(table, label)
    expected = load_published(table.name).loc[label, ["params_m", "gflops"]].astype(float).tolist()

    def measure_size(class_count: int) -> list[float]:
        size = get_model_size(model, class_count, options)
        return [size["params"] / 1e6, size["gflops"]]

    def is_match(actual: list[float]) -> bool:
        return all(abs(a - e) <= _SIZE_TOLERANCE * e + 0.05 for a, e in zip(actual, expected, strict=True))

    actual = measure_size(class_count)
    if get_model_spec(model).family == "torchvision":
        verdict = "no verdict: another implementation"
    elif model in _FITTED_MODELS:
        verdict = "matched by construction" if is_match(actual) else "no fit reaches it"
    elif is_match(actual):
        verdict = "confirmed"
    elif is_match(measure_size(COCO_CLASS_COUNT)):
        verdict = f"confirmed for {COCO_CLASS_COUNT} classes"
    else:
        verdict = "refuted"
    return f"{expected[0]:g}", f"{actual[0]:.2f}", f"{expected[1]:g}", f"{actual[1]:.1f}", verdict
