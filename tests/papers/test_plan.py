"""Sweeps of a user's own table under a user's own profile."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from repro.data import MissingDataError
from repro.papers import Row, Table
from repro.papers.plan import Plan
from repro.report import Results
from repro.report.rerun import compare_with_published
from repro.runs.profile import load_profile

SMALL_ROW = Row("yolov8n")
TWO_RANK_SCRIPT = """
import sys
from pathlib import Path
import repro, torch
from repro.data import open_split
from repro.engine.distributed import launch_distributed
from repro.config.recipe import Recipe
from repro.engine.trainer import Trainer

def train_one_step(device):
    torch.manual_seed(0)
    network, gradients = repro.build("dgf-yolo", 10), []
    network.criterion.register_forward_hook(lambda _, __, t: {k: v * (k == "deg") for k, v in t.items()})
    bias = network.model[19].guide[1].bias
    bias.register_hook(lambda gradient: gradients.append(gradient.item()))
    recipe = Recipe(imgsz=128, crop=64, batch=2, nbs=2, epochs=1, epoch_steps=1, select="last")
    trainer = Trainer(network, open_split(Path(sys.argv[1]), "train", "visdrone"), None, recipe, seed=0, device=device)
    trainer.scaler.unscale_ = lambda _: gradients.append(bias.grad.item())  # after the all-reduce, before clipping
    trainer.train()
    Path(str(trainer.rank)).write_text(str(gradients))

if __name__ == "__main__":
    launch_distributed(train_one_step, [torch.device("cpu")] * 2)
"""


def make_plan(profile, data, fresh=False, **rows):
    return Plan(
        [Table("mine", "Mine", rows or {"small": SMALL_ROW}, task="all")], load_profile(profile), data, fresh=fresh
    )


def test_sweep_writes_records_that_results_reads(tiny_profile, scenes, workspace):
    rows = {"small": SMALL_ROW, "again": SMALL_ROW, "broken": Row("dgf-yolo", recipe={"lr0": 1e30, "warmup_epochs": 0})}
    rows["<b>wise</b>"] = SMALL_ROW.but(box_loss="wiou")
    first = make_plan(tiny_profile, scenes, **rows)
    failures = first.run(workers=2)
    assert list(failures) == ["mine broken"]
    assert "diverged" in failures["mine broken"]
    assert [job.done for job in first.jobs] == [True, False, True]

    record = first.jobs[0].record
    assert (record["profile"], record["timing"]["steps"], len(record["curve"])) == ("tiny", 4, 2)
    assert set(record["scores"]["val"]["protocols"]) == {"visdrone", "coco", "ultralytics", "yolov12"}
    assert {"size", "hardware", "versions", "commit", "format"} <= set(record)
    assert len(list((first.jobs[0].directory / "detections" / "val").iterdir())) == record["scores"]["val"]["images"]

    # Without the dataset, as on another machine to which the records were copied.
    shutil.copytree(workspace / "work/tiny/records", workspace / "results/tiny")
    shutil.rmtree(workspace / "work")
    html = Results(tiny_profile).table(Table("mine", "Mine", rows, task="all"))._repr_html_()
    assert "&lt;b&gt;wise" in html
    assert "Not run: broken" in html
    assert make_plan(tiny_profile, None).run() == {}
    assert not (workspace / "work/tiny/runs").exists()

    again = make_plan(tiny_profile, scenes, fresh=True)
    assert again.run(workers=2) == {}
    assert [row["row"] for row in compare_with_published(again)] == ["mine small"]
    assert again.jobs[0].record["curve"] == [pytest.approx(epoch, rel=0.02) for epoch in record["curve"]]


def test_forced_rerun_resumes_until_it_succeeds(tiny_profile, scenes):
    (job,) = make_plan(tiny_profile, scenes).jobs
    job.store.put(job.key, {"by": "an earlier sweep"})
    broken = Row("yolov8n", recipe={"lr0": 1e30, "warmup_epochs": 0})
    assert list(make_plan(tiny_profile, scenes, fresh=True, small=SMALL_ROW, broken=broken).run()) == ["mine broken"]
    assert "by" not in job.record

    resumed = make_plan(tiny_profile, scenes, fresh=True)
    assert (resumed.list_runnable_jobs(), resumed.run()) == ([], {})
    (next_job,) = make_plan(tiny_profile, scenes, fresh=True).list_runnable_jobs()
    assert (next_job.progress, job.done) == (0, True)


def test_locked_run_is_not_trained_twice(tiny_profile, scenes):
    waiting = make_plan(tiny_profile, scenes)
    (job,) = waiting.jobs
    with ThreadPoolExecutor() as pool, job.create_lock():
        sweep = pool.submit(waiting.run)
        with pytest.raises(TimeoutError):
            sweep.result(timeout=3)
        job.store.put(job.key, {"by": "the other sweep"})
    assert sweep.result() == {}
    assert job.record["by"] == "the other sweep"
    assert not (job.directory / "weights.safetensors").exists()


def test_record_stores_the_worker_thread_count(tiny_profile, scenes, monkeypatch):
    for threads in (1, 2):  # one of them is not the fork server's
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        sweep = make_plan(tiny_profile, scenes, fresh=True)
        assert sweep.run(workers=1) == {}
        assert sweep.jobs[0].record["hardware"]["threads"] == threads


def test_one_run_on_two_ranks_logs_the_degradation_loss(tiny_profile, scenes):
    plan = make_plan(tiny_profile, scenes, guided=Row("dgf-yolo"))
    assert plan.run(ranks=2) == {}
    assert plan.jobs[0].record["timing"]["devices"] == 2
    assert all(epoch["deg"] > 0 for epoch in plan.jobs[0].record["curve"])


def test_the_degradation_loss_has_gradients_on_both_ranks(scenes, tmp_path):
    (script := tmp_path / "ranks.py").write_text(TWO_RANK_SCRIPT)
    subprocess.run([sys.executable, script, scenes], cwd=tmp_path, check=True)
    (local_0, reduced_0), (local_1, reduced_1) = (json.loads((tmp_path / str(rank)).read_text()) for rank in (0, 1))
    assert 0 != local_0 != local_1 != 0
    assert reduced_0 == reduced_1 == pytest.approx((local_0 + local_1) / 2, rel=1e-4)


def test_missing_data_error_gives_the_download_command(tiny_profile):
    with pytest.raises(MissingDataError, match="repro data download"):
        make_plan(tiny_profile, None).run()
