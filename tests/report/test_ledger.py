"""Verdicts, conclusions and overviews across training budgets."""

import pytest

from repro.papers import TABLES
from repro.report import Budgets
from repro.report.claims import HEADLINES, list_paper_claims, list_table_claims
from repro.report.compute_costs import compute_published_flops, compute_training_flops
from repro.report.conclusions import summarize_headlines, write_conclusion
from repro.report.figures.gain_charts import plot_gains_against_compute
from repro.report.gains import Gain, SeedDeviation
from repro.report.ledger import build_headline_table, build_ledger, build_size_ledger
from repro.report.overview import build_score_table

P2_HEAD = "The P2 head helps, on pedestrians"


@pytest.fixture
def budgets(write_record):
    """`laptop` has four rows and a repeated run. `paper` has three rows with one seed."""
    for label, ap50 in {"Baseline": 10.0, "A": 17.0, "ABD": 19.0, "ABCD": 18.0}.items():
        write_record("laptop", "dgf-table2", label, ap50)
    for seed, ap50 in ((1, 9.9), (2, 10.1)):
        write_record("laptop", "dgf-table2", "Baseline", ap50, seed)
    for label, ap50 in {"Baseline": 40.0, "A": 50.0, "ABCD": 56.0}.items():
        write_record(
            "paper", "dgf-table2", label, ap50, protocols=("ultralytics", "yolov12"), test_ratio=0.5, steps=9000
        )
    return Budgets()


@pytest.mark.parametrize(
    ("interval", "published_gain", "effect", "size"),
    [
        ((1.4, 2.6, 3.8), 5.8, "same sign", "ours is lower"),
        ((-0.9, 0.9, 2.6), 3.3, "not significant", "ours is lower"),
        ((7.3, 9.4, 11.6), 10.3, "same sign", "consistent"),
        ((2.4, 3.3, 4.2), 0.9, "same sign", "ours is higher"),
        ((-1.9, -1.1, -0.2), 1.0, "opposite sign", "ours is lower"),
        ((-1.9, -1.1, -0.2), -1.0, "same sign", "consistent"),
        ((-0.9, 0.0, 0.96), 1.0, "not significant", "consistent"),
    ],
)
def test_effect_and_size_are_judged_separately(interval, published_gain, effect, size):
    low, points, high = interval
    gain = Gain(points, low, high, SeedDeviation(0.5, 4), min_ap50=20)
    assert (gain.judge_effect(published_gain), gain.judge_size(published_gain)) == (effect, size)
    undertrained = gain._replace(min_ap50=4.9)
    assert undertrained.judge_effect(published_gain) == undertrained.judge_size(published_gain) == "undertrained"


def test_each_budget_has_its_own_verdict_and_seed_variance(budgets):
    rows = build_headline_table(budgets, "dgf").frame.loc[P2_HEAD].to_numpy().tolist()
    assert rows == [
        ["paper", "+7.0", "+5.0 (+5.0 to +5.0)", "same sign (one seed)", "ours is lower (one seed)"],
        ["laptop", "+7.0", "+7.0 (+6.5 to +7.5)", "same sign", "consistent"],
    ]


def test_rows_are_never_compared_across_budgets(write_record):
    write_record("laptop", "dgf-table2", "Baseline", 10.0)
    write_record("paper", "dgf-table2", "A", 50.0)
    assert set(build_ledger(Budgets(), "dgf").frame["Effect"]) == {"not run"}


def test_a_table_leads_with_the_largest_budget_that_has_a_comparison(budgets, write_record):
    write_record("laptop", "dgf-table5", "P2 + DSA", 18.0)
    order = {table: [results.profile.name for results in Budgets().select(table)] for table in TABLES}
    assert order["dgf-table2"] == ["paper", "laptop"]
    assert order["dgf-table5"] == ["laptop", "paper"]  # `paper` has only the P2 row
    assert order["smff-table1"] == ["laptop"]


def test_comparisons_omit_a_budget_with_a_single_row(budgets, write_record):
    def list_profiles(table):
        return [results.profile.name for results in Budgets().select_comparable(table)]

    assert len(list_profiles("dgf-table5")) == 1  # both profiles have only the P2 row
    write_record("laptop", "dgf-table5", "P2 + DSA", 18.0)
    assert list_profiles("dgf-table5") == ["laptop"]
    assert list_profiles("dgf-table2") == ["paper", "laptop"]
    assert list_profiles("smff-table1") == ["laptop"]  # no records


def test_synthetic_records_appear_only_on_request(write_record):
    for label in ("YOLOv7", "SMFF-YOLO"):
        write_record("demo", "smff-table6", label, 10.0)
    assert build_score_table(Budgets()).frame.empty
    assert "NOT EVIDENCE" in build_score_table(Budgets("demo")).notes[0]
    notes = " ".join(build_ledger(Budgets("demo"), "smff").notes)
    assert "NOT EVIDENCE" in notes
    assert "at 0.125 of their width" in notes
    assert "Not run" not in notes


def test_the_ledger_contains_every_headline_and_judges_elan_sw_once():
    claims = list_paper_claims("dgf") + list_paper_claims("smff")
    assert sorted(claim for claim in claims if claim.summary) == sorted(HEADLINES)
    assert [claim.reference for claim in claims if claim.row == "YOLOv7-4Heads-SW"] == ["YOLOv7-4Heads"]
    assert len({claim.headline for claim in HEADLINES}) == len(HEADLINES)


def test_a_conclusion_reports_partial_tables_and_a_better_ablation(budgets):
    conclusion = write_conclusion(budgets, "dgf-table2", {}, list_table_claims("dgf-table2"))
    assert next(iter(conclusion.sections)) == "Under the paper profile, test-dev, yolov12 protocol"
    paper, laptop = map(" ".join, conclusion.sections.values())
    assert "3 of 8 comparisons" in paper
    assert "provisional" in paper
    assert "provisional" not in laptop
    assert "ABCD, is outscored here by ABD" in laptop
    assert "gain of ABD over A (+2.8; ours +2.0), ABCD over A (+3.3; ours +1.0), ABCD over Baseline (+10.3;" in laptop


def test_a_question_is_answered_from_its_interval(budgets, write_record):
    for label, ap50 in {"AB": 17.1, "AD": 4.0}.items():
        write_record("laptop", "dgf-table2", label, ap50)
    rows = {"Up?": "ABD", "Down?": "Baseline", "Level?": "AB", "Low?": "AD", "Missing?": "AC"}
    conclusion = write_conclusion(Budgets("laptop"), "dgf-table2", {text: (row, "A") for text, row in rows.items()})
    (answers,) = conclusion.sections.values()
    assert answers[0] == "Up? Yes: +2.0 (+1.4 to +2.6), against the paper's +2.8."
    expected = ["Down? No, the reverse", "Level? No significant difference", "Low? Too undertrained to judge"]
    assert [answer.partition(":")[0] for answer in answers[1:]] == expected


def test_the_findings_judge_each_headline_once_at_its_largest_budget(budgets):
    sections = summarize_headlines(budgets).sections
    assert list(sections) == ["DGF-YOLO, under the paper profile"]
    supported, caveat = sections["DGF-YOLO, under the paper profile"]
    assert supported.startswith("Supported")
    assert supported.count(P2_HEAD) == 1
    assert "provisional" in caveat


def test_training_compute_counts_three_forward_passes_per_input(budgets):
    records = budgets.select("dgf-table2")[1].records("dgf-table2")["A"]
    assert compute_training_flops(records) == pytest.approx(3 * 10e9 * (256 / 640) ** 2 * 2 * 100)
    assert compute_published_flops(TABLES["dgf-table2"], "ABCD") == pytest.approx(3 * 18.8e9 * 300 * 6471, rel=0.01)


def test_absolute_scores_have_both_splits_and_the_compute_fraction(budgets):
    row = build_score_table(budgets).frame.loc["DGF-YOLO, pedestrians"].iloc[0]
    assert row.tolist() == ["paper", "yolov12", 59.7, 58.0, 30.0, 1, "0.99 %"]  # 36,000 inputs at 10 GFLOPs


def test_the_compute_plot_has_a_point_per_budget(budgets):
    claim = next(claim for claim in HEADLINES if claim.headline == P2_HEAD)
    (axes,) = plot_gains_against_compute(budgets, [claim]).figure.axes
    points = [container.lines[0].get_xydata()[0].tolist() for container in axes.containers]
    assert points == [pytest.approx([1.08e15, 5]), pytest.approx([9.6e11, 7])]


def test_a_fitted_size_is_never_confirmed():
    verdicts = build_size_ledger().frame["Verdict"]
    assert verdicts["DGF Table 2: ABCD"] == verdicts["SMFF Table 6: SMFF-YOLO"] == "matched by construction"
    assert verdicts["SMFF Table 6: YOLOv5l"] == "confirmed"
    assert verdicts["DGF Table 9: YOLOv12s"] == "refuted"
