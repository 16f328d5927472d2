"""The errata notebook's arithmetic, against independently computed values and fabricated records."""

import shutil
from collections import Counter

import numpy as np
import pytest

from repro.report.errata import load_verdict_counts
from repro.runs.store import CHECKOUT_DIRECTORY

NOTEBOOK = "summary/errata"


@pytest.fixture(scope="module")
def errata(run_cells):
    return run_cells(NOTEBOOK, profile="laptop")


@pytest.fixture
def run_errata(run_cells, write_record, workspace):
    shutil.copy(CHECKOUT_DIRECTORY / "results/facts/levels.json", workspace / "results/facts")
    return lambda **parameters: run_cells(NOTEBOOK, **parameters)


@pytest.mark.parametrize(
    ("paper", "statement_part", "expected_text", "expected_verdict"),
    [
        ("dgf", "abstract", "6.6, 7.4, 10.3, 6.5", "confirmed"),
        ("dgf", "Most pedestrians", "72.8 %", "confirmed"),
        ("dgf", "Figure 4's counts", "Eq. 3 gives 77507, 24050, 4568, 271", "refuted"),
        ("dgf", "degraded by P2", "31.85 % under Eq. 3, and 70.44 %", "refuted"),
        ("dgf", "Shoulders", "1.2 to 2.4", "refuted"),
        ("dgf", "overall recall", "45.0, 49.3, 51.7", "refuted"),
        ("dgf", "overall recall", "error of 0.38", "refuted"),
        ("dgf", "shallow levels", "4.9, 10.5, 14.1, 5.5", "refuted"),
        ("dgf", "Each module", "from 0.2 (AD over A)", "confirmed"),
        ("dgf", "GFLOPs add up", "16.8, 14.9, 18.2", "refuted"),
        ("dgf", "parameters add up", "2.79, 2.72, 2.80", "confirmed"),
        ("dgf", "Table 5's parameters", "0.20, 0.26, 0.41, 0.46", "refuted"),
        ("dgf", "branch weights cost 0.3", "0.007", "refuted"),
        ("smff", "abstract", "AP 33.7 and 28.4", "confirmed"),
        ("smff", "proposed parts", "add 2.5 AP50", "refuted"),
        ("smff", "Every F1", "15 of 17", "refuted"),
        ("smff", "occluded", "SMFF-YOLO the worst", "confirmed"),
        ("smff", "grids", "[48, 96, 192, 384]", "refuted"),
        ("smff", "Several heads", "47.6 AP50, and P2 alone 49.5", "refuted"),
        ("smff", "Table 3", "VI and VII", "refuted"),
        ("smff", "AASPP gains", "-0.2", "refuted"),
        ("smff", "repeats", "53.7, 33.3 in Table 2 and 53.6, 33.1", "refuted"),
        ("smff", "Table 4's GFLOPs", "SPP 2.1, not 0.9", "refuted"),
        ("smff", "Eq. 18", "gives 0", "refuted"),
        ("smff", "between 0 and 1", "1.31", "refuted"),
        ("smff", "24,778", "40,376", "confirmed"),
    ],
)
def test_a_finding_matches_independent_values(errata, paper, statement_part, expected_text, expected_verdict):
    (finding,) = (finding for statement, finding in errata["findings"][paper].items() if statement_part in statement)
    assert expected_text in finding["Recomputed"]
    assert finding["Verdict"] == expected_verdict


def test_minimum_error_is_zero_for_a_true_mean_and_the_distance_to_the_hull_otherwise(errata):
    values = np.array([[1.0, 2, 4], [3, 1, 2]])
    assert errata["minimize_max_error"](values, values @ [0.2, 0.3, 0.5]) == pytest.approx(0, abs=1e-9)
    assert errata["minimize_max_error"](values, np.array([5.0, 2])) == pytest.approx(1)


def test_the_stored_counts_are_those_of_the_arithmetic(errata):
    verdicts = [finding["Verdict"] for findings in errata["findings"].values() for finding in findings.values()]
    assert load_verdict_counts() == Counter(verdicts)
    assert len(verdicts) == 25  # a repeated statement would replace an earlier one


@pytest.mark.parametrize(
    ("val_ap50", "test_ratio", "expected"),
    [  # the published AP50 is 59.7, which is reached from 53.73
        (56.0, 0.5, "supports reading it as a val score"),
        (60.0, 0.95, "under ultralytics, yolov12, so nothing suggests"),
        (66.0, 0.8, "under yolov12, and only val does under ultralytics"),
        (30.0, 0.5, "cannot tell"),
    ],
)
def test_the_published_split_is_judged_under_each_protocol(run_errata, write_record, val_ap50, test_ratio, expected):
    write_record("paper", "dgf-table2", "ABCD", val_ap50, protocols=("ultralytics", "yolov12"), test_ratio=test_ratio)
    errata = run_errata(profile="paper")
    assert errata["split_scores"]["Ours, test-dev"].tolist() == [val_ap50 * test_ratio, val_ap50 * test_ratio + 2]
    (verdict,) = errata["split_verdicts"]
    assert verdict.startswith("DGF-YOLO, pedestrians: ")
    assert expected in verdict


def test_a_budget_with_test_scores_is_preferred_to_a_larger_one_without(run_errata, write_record):
    write_record("laptop", "dgf-table2", "ABCD", 20.0, steps=10**9)
    write_record("laptop", "dgf-table2", "Baseline", 15.0)
    for seed, ap50 in enumerate((50.0, 52.0)):
        write_record("paper", "dgf-table2", "ABCD", ap50, seed=seed, test_ratio=0.5)
    errata = run_errata()
    assert errata["split_scores"]["Profile"].tolist() == ["laptop", "paper"]
    assert errata["split_scores"].iloc[1].tolist() == ["paper", "ultralytics", 59.7, 51.0, 25.5]
    assert len(errata["split_verdicts"]) == 1


@pytest.mark.parametrize("profile", ["paper", "demo"])
def test_the_split_is_not_judged_without_records_or_on_synthetic_scenes(run_errata, write_record, profile):
    write_record("demo", "dgf-table2", "ABCD", 60.0)
    assert run_errata(profile=profile)["split_verdicts"] == []
