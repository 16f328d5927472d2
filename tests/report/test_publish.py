"""Records of different data versions, and publishing. No test here trains."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from repro.cli import app
from repro.data import open_split
from repro.papers import TABLES
from repro.papers.plan import Plan, plan_tables
from repro.report import publish, readme
from repro.runs.profile import load_profile
from repro.runs.store import RecordStore
from repro.scoring import Detections, read_detections, write_visdrone


@pytest.fixture(autouse=True)
def disable_training(monkeypatch):
    """Makes `Plan.run` a sweep that is stopped before any run ends."""
    monkeypatch.setattr(Plan, "_run_jobs", lambda *arguments: {})


@pytest.fixture
def changed_scenes(scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "changed")
    label_path = min(root.glob("**/*train/annotations/*.txt"))
    label_path.write_text(label_path.read_text() + "5,5,9,9,1,1,0,0\n")
    return root


def put_record(job, data):
    record = {"key": job.key, "run": job.run.model_dump(mode="json"), "data": data, "scores": {"val": {}}}
    job.store.put(job.key, record)


def simulate_sweep(profile, only, data, seeds=None):
    """Start a sweep and write a record for each of its jobs. Returns the jobs."""
    plan = plan_tables(profile, only, data, seeds)
    plan.run()
    for job in plan.jobs:
        put_record(job, plan.get_data_description("visdrone"))
    return plan.jobs


def list_visible_keys(profile, table_name, data=None):
    plan, table = Plan((), load_profile(profile), data), TABLES[table_name]
    return [job.key for label in table.rows for job in plan.find_recorded_jobs(table, label) if job.done]


def test_stopped_sweep_on_changed_data_hides_nothing(tiny_profile, scenes, changed_scenes, workspace):
    expected = [job.key for job in simulate_sweep(tiny_profile, "dgf-table8", scenes)]
    assert publish.publish_records(load_profile(tiny_profile)) == 3
    published_files = {path: path.read_bytes() for path in workspace.glob("results/*/*")}
    shutil.rmtree(workspace / "work")

    stopped = plan_tables(tiny_profile, "dgf-table8", changed_scenes)
    stopped.run()
    assert len(stopped.list_runnable_jobs()) == 3
    for data in (None, scenes, changed_scenes):
        assert list_visible_keys(tiny_profile, "dgf-table8", data) == expected
    assert publish.publish_records(load_profile(tiny_profile)) == 0
    assert {path: path.read_bytes() for path in workspace.glob("results/*/*")} == published_files


def test_data_versions_coexist_and_never_share_a_table(tiny_profile, scenes, changed_scenes, workspace):
    original = [job.key for job in simulate_sweep(tiny_profile, "dgf-table8,dgf-table7", scenes)]
    changed = [job.key for job in simulate_sweep(tiny_profile, "dgf-table8,dgf-table4", changed_scenes)]
    assert list_visible_keys(tiny_profile, "dgf-table8") == changed[:3]
    assert list_visible_keys(tiny_profile, "dgf-table8", scenes) == original[:3]

    assert publish.publish_records(load_profile(tiny_profile)) == len(original + changed)
    shutil.rmtree(workspace / "work")
    assert list_visible_keys(tiny_profile, "dgf-table7") == [original[1], *original[3:]]
    assert list_visible_keys(tiny_profile, "dgf-table4") == changed[3:]
    assert all(job.done for job in plan_tables(tiny_profile, "dgf-table8", changed_scenes).jobs)


def test_incomplete_local_data_hides_nothing(tiny_profile, scenes, changed_scenes):
    simulate_sweep(tiny_profile, "dgf-table2:A", changed_scenes)
    expected = [job.key for job in simulate_sweep(tiny_profile, "dgf-table8", scenes)]
    tiny_profile.write_text("datasets.visdrone.complete = true" + tiny_profile.read_text())
    assert list_visible_keys(tiny_profile, "dgf-table8", scenes) == expected


def test_publish_covers_every_profile_and_reports_unmatched_records(workspace, monkeypatch, caplog):
    monkeypatch.setattr(publish, "refresh_notebooks", lambda: None)
    readme_inputs = []
    monkeypatch.setattr(
        readme, "update_readme", lambda root: readme_inputs.append(RecordStore("paper").read_new_records())
    )
    data = {"fingerprint": "0123456789abcdef", "images": {"train": 9, "val": 3}, "classes": 10}
    names = [profile.name for profile in publish.list_publishable_profiles()]
    assert {"laptop", "paper", "demo"} & set(names) == {"laptop", "paper"}
    for name in names:
        RecordStore(name).put("data-visdrone", data)  # as release 0.1.0 writes it
        job = plan_tables(name, "dgf-table2:A", seeds=2).jobs[1]
        put_record(job, data)
    shutil.copy(job.store.get_work_path(job.key), job.store.get_work_path("obsolete"))
    assert CliRunner().invoke(app, ["publish"]).exit_code == 0
    assert readme_inputs == [{}]
    assert "these keys: obsolete" in caplog.text
    shutil.rmtree(workspace / "work")
    for name in names:
        assert [job.done for job in plan_tables(name, "dgf-table2:A", seeds=2).jobs] == [False, True]
    assert not list(workspace.glob("results/*/obsolete.json"))


def test_published_detections_read_back_within_rounding(tiny_profile, scenes, workspace, caplog):
    tiny_profile.write_text("publish_detections = true" + tiny_profile.read_text())
    job, job_without_detections = simulate_sweep(tiny_profile, "dgf-table10:YOLOv12n", scenes, seeds=2)
    split, generator, expected = open_split(scenes, "val"), np.random.default_rng(0), {}
    for count, sample in enumerate(split.samples):
        boxes = generator.uniform(1, 60, (count, 2, 2)).cumsum(1).reshape(-1, 4)
        scores = 10 ** generator.uniform(-3, 0, count)
        expected[sample.name] = Detections(boxes, scores, generator.integers(0, 10, count)).sort_by_score()
    write_visdrone(job.directory / "detections/val", expected)

    publish.publish_records(load_profile(tiny_profile))
    (archive_path,) = workspace.glob("results/detections/tiny/*")
    assert f"{job_without_detections.key}/detections/val has 0 of" in caplog.text
    with tarfile.open(archive_path) as archive:
        archive.extractall(filter="data")
    actual = read_detections(Path(job.key), split)
    for name, detections in expected.items():
        np.testing.assert_allclose(actual[name].boxes, detections.boxes, atol=0.052)
        np.testing.assert_allclose(actual[name].scores, detections.scores, rtol=5e-4)
        np.testing.assert_array_equal(actual[name].labels, detections.labels)

    content = archive_path.read_bytes()
    publish.publish_records(load_profile(tiny_profile))
    assert archive_path.read_bytes() == content
