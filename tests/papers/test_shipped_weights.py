from dataclasses import replace

import pytest
import torch

from repro.errors import ReproError
from repro.models.checkpoint import load_network, read_tensors, write_tensors
from repro.papers import Row, Table
from repro.papers.shipped_weights import WeightSource, get_weight_source, plan_stage, train_chain
from repro.runs.execute import execute_job
from repro.runs.profile import load_profile

FIRST = Table("first", "Ten classes", {"row": Row("kestrel")}, task="all")
SECOND = Table(
    "second", "Pedestrians", {"row": Row("kestrel", recipe={"lr0": 1e-9, "warmup_epochs": 0})}, previous=FIRST
)


@pytest.fixture
def source(tiny_profile):
    return WeightSource(str(tiny_profile), SECOND, "row")


@pytest.fixture
def jobs(source, scenes):
    return [plan_stage(source._replace(table=table), scenes).jobs[0] for table in SECOND.list_stages()]


@pytest.fixture
def trained_tables(monkeypatch):
    """The names of the tables whose runs are trained, in order. They run in the test's process, which is faster."""
    names = []

    def run_jobs(plan, jobs, *_):
        for job in jobs:
            names.extend(job.tables)
            execute_job(job, [torch.device("cpu")])
        return {}

    monkeypatch.setattr("repro.papers.plan.Plan._run_jobs", run_jobs)
    return names


def test_the_key_of_a_stage_depends_on_every_earlier_stage(tiny_profile):
    profile = load_profile(tiny_profile)
    other_start = replace(FIRST, rows={"row": Row("kestrel", recipe={"lr0": 0.5})})
    tables = [
        replace(SECOND, previous=previous) for previous in (None, FIRST, other_start, replace(FIRST, previous=FIRST))
    ]
    assert len({table.build_run("row", profile).compute_key("data") for table in tables}) == len(tables)
    assert SECOND.build_run("row", profile, seed=2).previous == FIRST.build_run("row", profile, seed=2)


def test_a_chain_trains_its_stages_in_order_and_once(source, scenes, jobs, trained_tables):
    assert train_chain(source, scenes) == train_chain(source, scenes) == {}
    assert trained_tables == ["first", "second"]
    first, second = (load_network(job.weights_path)[0] for job in jobs)
    assert (first.nc, second.nc) == (10, 1)
    torch.testing.assert_close(list(second.model[:-1].parameters()), list(first.model[:-1].parameters()))
    assert jobs[1].record["run"]["previous"] == jobs[0].record["run"]

    train_chain(source, scenes, fresh=True)
    assert trained_tables[2:] == ["first", "second"]


def test_a_stage_with_a_record_is_trained_again_only_if_the_package_lacks_its_weights(
    source, scenes, jobs, trained_tables, workspace, monkeypatch
):
    train_chain(source, scenes)
    for job in jobs:
        job.weights_path.unlink()
    train_chain(source, scenes)
    assert trained_tables[2:] == ["first", "second"]

    tensors, metadata = read_tensors(jobs[0].weights_path)
    write_tensors(workspace / "shipped.safetensors", tensors, metadata | {"record": jobs[0].key})
    monkeypatch.setattr("repro.models.pretrained.WEIGHTS_DIRECTORY", workspace)
    for job in jobs:
        job.weights_path.unlink()
    train_chain(source, scenes)
    assert trained_tables[4:] == ["second"]


def test_a_stage_without_its_initial_weights_names_the_missing_run(jobs):
    with pytest.raises(ReproError, match=f"starts from run {jobs[0].key}"):
        execute_job(jobs[1], [torch.device("cpu")])


def test_an_unknown_name_lists_the_shipped_weights():
    with pytest.raises(ReproError, match="Choose from kestrel-visdrone"):
        get_weight_source("kestrel")
