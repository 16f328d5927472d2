import logging

from repro.runs.executors.monitor import monitor_jobs
from repro.runs.job import Job
from repro.runs.store import RecordStore


def test_the_loss_of_each_running_job_is_shown_but_not_that_of_an_earlier_sweep(workspace, caplog):
    running, pending = jobs = [Job(None, key, RecordStore("mine"), None, f"row {key}") for key in "ab"]
    pending.write_progress(0.5, 9.0)

    def report_progress():
        running.write_progress(0.25, 3.14159)
        yield {}
        running.store.put(running.key, {})
        yield {}

    with caplog.at_level(logging.INFO):
        assert monitor_jobs(jobs, [1, 1], report_progress()) == {}
    assert caplog.messages == ["row a: 25%, loss 3.142", "[1/2] row a: done"]
    assert pending.progress == 0.5
