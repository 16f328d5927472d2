import pytest

from repro.api.settings import get_default_recipe
from repro.papers import TABLES
from repro.papers.beyond import BEST_BASELINE, COMPUTE_MATCHED_BASELINES
from repro.report import Results
from repro.report.kestrel_goals import build_goal_table, build_stage_table, find_best_baseline
from repro.report.model_cards import build_chain_table, build_weights_table
from repro.runs.model_sizes import compute_frame_height, get_model_size
from repro.runs.profile import load_profile

LAPTOP = load_profile("laptop")


def differences(table, label, other):
    ours, theirs = (TABLES[table].build_run(each, LAPTOP).recipe.model_dump() for each in (label, other))
    return {name for name in ours if ours[name] != theirs[name]}


def frame_gflops(label):
    run = TABLES["beyond-kestrel"].build_run(label, LAPTOP)
    return (
        get_model_size(run.model, 1, run.options)["gflops"] * run.recipe.imgsz * compute_frame_height(run.recipe.imgsz)
    )


@pytest.mark.parametrize("label", COMPUTE_MATCHED_BASELINES)
def test_a_compute_matched_baseline_has_dgf_yolos_flops_and_recipe_and_its_equal_time_steps(label, published):
    assert frame_gflops(label) == pytest.approx(frame_gflops("DGF-YOLO"), rel=0.02)
    assert differences("beyond-kestrel", label, "DGF-YOLO") == {"imgsz", "epoch_steps", "warmup_epochs"}
    recipe = TABLES["beyond-kestrel"].build_run(label, LAPTOP).recipe
    assert round(recipe.warmup_epochs * recipe.epoch_steps) == 50
    expected_steps = recipe.epochs * LAPTOP.get_setup("control").equal_time[COMPUTE_MATCHED_BASELINES[label].model]
    assert {record["timing"]["steps"] for record in published.records("beyond-kestrel")[label]} == {expected_steps}


def test_baselines_take_kestrels_recipe_at_their_own_size():
    for baseline in ("DGF-YOLO", "Best control"):
        tuned = f"{baseline}, Kestrel's recipe"
        assert differences("beyond-kestrel-tuning", tuned, "Kestrel") == {"imgsz", "epoch_steps", "warmup_epochs"}
        assert "imgsz" not in differences("beyond-kestrel-tuning", tuned, baseline)
    assert differences("beyond-kestrel-tuning", "DGF-YOLO, Kestrel's resolution", "DGF-YOLO") == {"imgsz"}


def test_kestrels_loss_is_the_same_wherever_it_is_set():
    settings = TABLES["beyond-kestrel-tuning"].rows["DGF-YOLO, Kestrel's loss"].recipe
    for profile in (None, "demo", "laptop", "paper"):
        assert get_default_recipe("kestrel", profile)[0].model_dump(include=set(settings)) == settings


def test_long_runs_have_six_times_the_steps():
    for label in TABLES["beyond-kestrel-long"].rows:
        long, short = (TABLES[f"beyond-kestrel-{name}"].build_run(label, LAPTOP).recipe for name in ("long", "tuning"))
        assert long == short.model_copy(update={"epochs": 6 * short.epochs})


def test_the_control_that_is_followed_up_is_the_best_on_record(published):
    assert COMPUTE_MATCHED_BASELINES[find_best_baseline(published)] == BEST_BASELINE


def test_a_target_is_met_only_by_the_measured_gain(published):
    scores, frame = published.frame("beyond-kestrel-all")["ap50"], build_goal_table(published).frame
    for baseline, goal in (("DGF-YOLO", 10), ("SMFF-YOLO", 5)):
        gain = scores["Kestrel"] - scores[baseline]
        measured, verdict = frame.loc[f"{baseline}, ten classes: AP50", ["Measured", "Verdict"]]
        assert measured.startswith(f"{gain:+.1f}")
        assert verdict.startswith("met" if gain >= goal else "missed")
    assert frame["Verdict"]["DGF-YOLO, pedestrians: GFLOPs"] == "met"


def test_targets_without_records_say_so(workspace):
    assert set(build_goal_table(Results("laptop")).frame["Verdict"]) == {"not run"}


@pytest.mark.usefixtures("published")
def test_the_stage_table_accumulates_compute_from_the_shipped_baseline_and_the_cpu_chain():
    stages, baseline = build_stage_table().frame, build_weights_table().frame.loc["dgf-yolo-visdrone"]
    assert list(stages.iloc[0][["AP50, val", "AP50, test-dev"]]) == list(baseline[["Ours, val", "Ours, test-dev"]])
    assert baseline["Training"] == f"{stages.iloc[0]['Core-minutes']:.0f} core-minutes"
    kestrel_stages, columns = stages.iloc[1:], ["Core-minutes", "AP50, val", "AP50, test-dev"]
    chain = build_chain_table().frame.filter(like="kestrel-visdrone-cpu", axis=0)
    assert kestrel_stages[columns].to_numpy().tolist() == chain[columns].to_numpy().tolist()
    assert (kestrel_stages[["Core-minutes", "Training TFLOPs"]].diff().dropna() > 0).all(axis=None)
    assert list(kestrel_stages["Gain"]) == list(kestrel_stages["AP50, test-dev"] - stages["AP50, test-dev"].iloc[0])
    assert kestrel_stages["Gain"].between(kestrel_stages["Low"], kestrel_stages["High"]).all()
