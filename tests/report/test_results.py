import re
import shlex
from copy import deepcopy
from dataclasses import replace
from io import StringIO

import pandas as pd
import pytest
from scipy.stats import ttest_ind

from repro.errors import ReproError
from repro.papers import TABLES
from repro.papers.plan import plan_tables
from repro.report import Budgets, Results, captions
from repro.report.publish import publish_records
from repro.report.recipe_table import build_settings_table
from repro.runs.profile import load_profile
from repro.runs.store import CHECKOUT_DIRECTORY

BOTH_PROTOCOLS = ("ultralytics", "yolov12")


@pytest.fixture
def results(write_record):
    for label, ap50, seed in (("Baseline", 3.0, 0), ("Baseline", 5.0, 1), ("A", 10.0, 0)):
        write_record("demo", "dgf-table2", label, ap50, seed)
    return Results("demo")


def test_a_published_number_is_never_shown_as_ours(results):
    sheet = results.table("dgf-table2")
    assert sheet.frame["ap50"].loc["Baseline"].to_dict() == {"Paper": 49.4, "Ours": 4.0}
    assert sheet.frame["ap50", "Ours"].isna().tolist() == [False] * 2 + [True] * 6
    assert "Not run: AB, AC" in sheet.notes[1]
    assert "Undertrained, below 5 AP50: Baseline" in sheet.notes[2]


def test_a_note_gives_every_cap_of_rows_whose_caps_differ(results):
    records = [deepcopy(row[0]) for row in results.records("dgf-table2").values()]
    records[0]["run"]["recipe"]["max_det"] = 500
    note = captions.describe_scoring(results.profile, records, "val", "coco")
    assert "threshold 0.001, at most 300 or 500 detections" in note


def test_a_score_names_its_profile_split_protocol_threshold_and_cap(results):
    note = results.table("dgf-table2", "val").notes[0]
    for text in ("NOT EVIDENCE", "demo profile", "val split", "ultralytics protocol", "threshold 0.001", "at most 300"):
        assert text in note


def test_dgf_tables_use_yolov12_only_if_every_record_has_it(write_record):
    write_record("paper", "dgf-table2", "Baseline", 10.0, protocols=BOTH_PROTOCOLS)
    write_record("paper", "smff-table6", "YOLOv7", 10.0, protocols=BOTH_PROTOCOLS)
    sheet = Results("paper").table("dgf-table2")
    assert sheet.title == "paper profile, test-dev, yolov12 protocol"
    assert sheet.frame["ap50", "Ours"]["Baseline"] == 12
    assert Results("paper").frame("smff-table6")["ap50"]["YOLOv7"] == 10

    write_record("paper", "dgf-table2", "A", 15.0)
    assert "ultralytics protocol" in Results("paper").table("dgf-table2").title
    assert Results("paper").gain("dgf-table2", "A", "Baseline").points == 5
    assert list(Results("paper", protocol="yolov12").records("dgf-table2")) == ["Baseline"]
    with pytest.raises(ReproError, match="no scores under protocol 'yolov12'"):
        Results("paper").frame("dgf-table2", protocol="yolov12")


def test_the_requested_split_applies_to_gains(write_record):
    for label, ap50 in (("Baseline", 20.0), ("A", 30.0)):
        write_record("paper", "dgf-table2", label, ap50, test_ratio=0.5)
    gains = [Results("paper", split=split).gain("dgf-table2", "A", "Baseline").points for split in (None, "val")]
    assert gains == [5, 10]


@pytest.mark.parametrize("arguments", [{"split": "train"}, {"protocol": "voc"}])
def test_an_unknown_split_or_protocol_is_rejected(arguments):
    with pytest.raises(ReproError, match="Unknown"):
        Budgets(**arguments)


def test_mixed_hardware_is_reported():
    single, half = ({"hardware": {"device": "CPU", "precision": name}} for name in ("float32", "bfloat16"))
    assert captions.describe_mixed_hardware({"A": [single, single], "B": [single]}) == ()
    (note,) = captions.describe_mixed_hardware({"A": [single], "B": [single, half]})
    assert note.endswith("CPU in float32 for A, B; CPU in bfloat16 for B.")


def test_a_row_with_one_seed_uses_the_pooled_seed_variance(results):
    sheet = results.gains("dgf-table2")
    assert sheet.frame.loc["A"].tolist()[:2] == ["+7.0", "+6.0"]
    assert "1.41 points, on 1 degree of" in sheet.notes[-1]
    half_width = 12.706 * (2 * (1 + 1 / 2)) ** 0.5  # Student's t on one degree of freedom
    assert results.gain("dgf-table2", "A", "Baseline")[1:3] == pytest.approx((6 - half_width, 6 + half_width), rel=0.02)


def test_seed_variance_is_pooled_per_task(write_record):
    for table, spread in (("dgf-table9", 1), ("dgf-table10", 2)):
        for label in ("YOLOv5n", "YOLOv8n"):
            for seed in range(3):
                write_record("demo", table, label, 10.0 + spread * seed, seed)
    assert re.search("on pedestrians .* 1.00 points", Results("demo").describe_gains("dgf-table9")[-1])
    assert re.search("on ten classes .* 2.00 points", Results("demo").describe_gains("dgf-table10")[-1])


@pytest.mark.parametrize(("images", "is_sample"), [((387, 243), True), ((23_829, 16_580), False)])
def test_a_sample_of_uavdt_is_labelled_as_one(write_record, images, is_sample):
    counts = dict(zip(("train", "test"), images, strict=True))
    write_record("paper", "smff-table7", "SMFF-YOLO", 9.0, protocols=["coco"], images=counts)
    notes = " ".join(Results("paper").table("smff-table7").notes)
    assert ("1.6 % sample of UAVDT" in notes) == ("sample" in notes) == is_sample


def test_a_profile_without_a_setup_says_so(tiny_profile):
    assert "The tiny profile has no setup smff" in repr(Results(tiny_profile).table("smff-table2"))
    command = shlex.split(Results(tiny_profile).describe_missing("dgf-table2").rpartition(": ")[2])
    assert command[:2] + command[3:] == ["make", "tables", "ONLY=dgf-table2", "REPRO_DATA=datasets"]
    assert (CHECKOUT_DIRECTORY / command[2].removeprefix("PROFILE=")).samefile(tiny_profile)


def test_a_users_table_is_not_given_a_make_command(workspace):
    note = Results("demo").describe_missing(replace(TABLES["dgf-table2"], name="my-table"))
    assert note.endswith("call Plan([table], profile, data).run().")


def test_downloaded_gains_have_numeric_interval_columns(results):
    row = pd.read_csv(StringIO(results.gains("dgf-table2").to_csv()), index_col=0).loc["A"]
    expected = [7.0, *results.gain("dgf-table2", "A", "Baseline")[:3]]
    assert row[["Paper", "Ours", "Low", "High"]].tolist() == pytest.approx(expected, abs=0.05)


def test_a_seed_interval_is_that_of_students_t_test(write_record):
    scores = {"Baseline": [10.0, 11.0, 13.0], "A": [15.0, 15.5]}
    for label, values in scores.items():
        for seed, ap50 in enumerate(values):
            write_record("laptop", "dgf-table2", label, ap50, seed)
    intervals = Results("laptop").compute_seed_intervals(
        "dgf-table2", "A", "Baseline", lambda scores: scores["protocols"]["ultralytics"], ["ap50"]
    )
    expected = ttest_ind(scores["A"], scores["Baseline"]).confidence_interval()
    assert intervals.loc["ap50"].tolist() == pytest.approx(list(expected), abs=0.02)


def test_a_cost_table_is_annotated_only_if_narrower_networks_were_scored(write_record):
    write_record("paper", "smff-table6", "SMFF-YOLO", 50.0)
    assert Budgets().describe_narrower_networks("smff-table6") == ()
    write_record("laptop", "smff-table6", "SMFF-YOLO", 10.0)
    (note,) = Budgets().describe_narrower_networks("smff-table6")
    assert "laptop profile trains them at 0.25 of this width" in note


def test_a_table_on_the_test_split_also_states_the_val_scores(write_record):
    write_record("paper", "dgf-table2", "A", 30.0, test_ratio=0.5)
    assert Results("paper").describe_val_scores("dgf-table2") == ("Our AP50 on the val split is A: 30.0.",)
    assert Results("paper", split="val").describe_val_scores("dgf-table2") == ()


def test_every_visdrone_row_has_a_published_record_and_the_main_ablations_have_three(published):
    pending = [job.label for job in plan_tables("laptop").jobs if job.run.dataset == "visdrone" and not job.done]
    assert pending == []
    for table in ("dgf-table2", "smff-table2"):
        assert min(map(len, published.records(table).values())) >= 3
    assert len(published.records("smff-table4")["AASPP"]) == len(published.records("smff-table6")["SMFF-YOLO"]) == 3


def test_untrained_baselines_are_marked_as_quoted(results):
    note = results.table(TABLES["smff-table6"]).notes[-1]
    assert "Quoted from the paper and never trained here: Cascade ADPN" in note


def test_synthetic_records_are_never_published(workspace):
    with pytest.raises(ReproError, match="never published"):
        publish_records(load_profile("demo"))


def test_the_paper_profile_prints_as_table_1():
    frame = build_settings_table(Budgets("laptop")).frame
    assert frame["Paper"].tolist() == frame["paper profile"].tolist()


def test_seed_counts_are_distinguishable_from_numeric_row_labels():
    note = captions.describe_seed_counts({"0": 1, "0.1": 3, "0.15": 2, "0.2": 3})
    assert note == "Means over 2 seeds in row 0.15; 3 seeds in rows 0.1, 0.2. The rest have one."
