import inspect
import shutil
from importlib import import_module

import pytest

from repro.errors import ReproError
from repro.models.registry import MODELS, get_model_spec
from repro.papers import TABLES, select_tables
from repro.papers.plan import plan_tables
from repro.report import load_published
from repro.runs.model_sizes import format_size_key, measure_model_size
from repro.runs.profile import list_built_in_profiles, load_profile
from repro.runs.store import RecordStore

PUBLISHED = [f"dgf-table{n}" for n in range(1, 11)] + [f"smff-table{n}" for n in range(1, 9)]
ADDED_ROWS = {("smff-table5", "SMFF-YOLO with CIoU"), ("smff-table7", "YOLOv7")}
ROWS = [row for table in TABLES.values() for row in table.rows.values()]


def test_all_18_tables_need_at_least_71_distinct_runs(workspace):
    assert [table.name for table in select_tables("dgf,smff")] == PUBLISHED
    for profile in ("demo", "laptop", "paper"):
        jobs = plan_tables(profile, "dgf,smff").jobs
        assert len({job.key for job in jobs}) == len(jobs) >= 71
        assert sum(job.tables[0].startswith("dgf") for job in jobs) == 42


@pytest.mark.parametrize("name", PUBLISHED[1:])
def test_every_published_row_is_trained_or_is_a_quoted_baseline(name):
    table, labels = TABLES[name], list(load_published(name).index)
    paper_labels = [label for label in table.rows if (name, label) not in ADDED_ROWS]
    assert paper_labels == [label for label in labels if label in table.rows]
    assert len(labels) - len(paper_labels) == {"smff-table6": 5, "smff-table7": 9}.get(name, 0)
    assert table.baseline in (None, *table.rows)


def test_table_2_rows_enable_the_published_modules():
    for label, flags in load_published("dgf-table2").iterrows():
        row = TABLES["dgf-table2"].rows[label]
        options = get_model_spec(row.model).options | row.options
        p2 = row.model != "yolo12n"
        enabled = [p2] + [p2 and options.get(name, True) is not None for name in ("dsa", "attention", "fsp")]
        assert enabled == list(flags[["p2", "dsa", "dga", "fsp"]])


def test_no_row_option_equals_its_default():
    for row in ROWS:
        module, function = get_model_spec(row.model).builder.split(":")
        parameters = inspect.signature(getattr(import_module(module), function)).parameters
        for name, value in row.options.items():
            assert parameters[name].default != (tuple(value) if isinstance(value, list) else value), row


def test_tables_are_chosen_by_name_or_by_paper():
    assert [table.name for table in select_tables("SMFF-table2, dgf-table1")] == ["smff-table2", "dgf-table1"]
    assert len(select_tables("dgf,dgf-table2")) == 10
    with pytest.raises(ReproError, match="no table 'dgf-table11'"):
        select_tables("dgf-table11")


@pytest.mark.parametrize(
    "network", [("dgf-yolo", 1, {"fsp": None}), ("yolox-nano", 10, {}), ("smff-yolo", 10, {"width": 0.125})], ids=str
)
def test_recorded_sizes_match_current_networks(network):
    assert RecordStore("facts").get("sizes")[format_size_key(*network)] == measure_model_size(*network)


def test_published_laptop_records_match_current_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_WORK", str(tmp_path))
    plan = plan_tables("laptop", seeds=5)
    files = {
        file.stem for file in plan.store.get_published_path("any").parent.glob("*.json") if not file.match("data-*")
    }
    assert files <= {job.key for job in plan.jobs}
    assert all(job.done for job in plan_tables("laptop", "dgf-table2").jobs)


def test_the_real_sample_has_the_published_fingerprint(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_WORK", str(tmp_path))
    plan = plan_tables("laptop", "dgf-table2", real_data)
    assert not plan.missing
    assert all(job.done for job in plan.jobs)


def test_paper_profile_rejects_an_incomplete_dataset(scenes, workspace):
    with pytest.raises(ReproError, match=r"visdrone train is incomplete.*official split has 6,471"):
        plan_tables("paper", "dgf-table2", scenes).list_runnable_jobs()
    shutil.copytree(scenes, "partial", ignore=shutil.ignore_patterns("*test-dev"))
    with pytest.raises(ReproError, match="no test split"):
        plan_tables("paper", "dgf-table2", workspace / "partial").list_runnable_jobs()


@pytest.mark.parametrize("profile_name", list_built_in_profiles())
def test_every_row_has_only_options_that_its_builder_accepts(profile_name):
    profile = load_profile(profile_name)
    for table in TABLES.values():
        for label in (label for label in table.rows if profile.has_setup(table.get_setup_name(label))):
            run = table.build_run(label, profile)
            module, function = get_model_spec(run.model).builder.split(":")
            assert set(run.options) <= set(inspect.signature(getattr(import_module(module), function)).parameters)


def test_each_models_setup_is_that_of_its_first_table_row():
    first_setups = {}
    for table in TABLES.values():
        for label, row in table.rows.items():
            first_setups.setdefault(row.model, table.get_setup_name(label))
    assert {name: MODELS[name].setup for name in first_setups} == first_setups


def test_every_workstation_run_has_twelve_times_the_laptop_steps_and_the_same_warm_up():
    laptop, workstation = load_profile("laptop"), load_profile("workstation")
    table_setups = {table.get_setup_name(label) for table in TABLES.values() for label in table.rows}
    for setup in table_setups & workstation.setups.keys():
        short, long = (profile.get_setup(setup).recipe for profile in (laptop, workstation))
        assert long.epochs * long.epoch_steps == 12 * short.epochs * short.epoch_steps
        assert long.warmup_epochs * long.epoch_steps == short.warmup_epochs * short.epoch_steps
