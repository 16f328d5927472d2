"""Real sweeps that are killed, preempted or repeated. Each must end with the weights of an uninterrupted sweep."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow
requires_slurm = pytest.mark.skipif(
    not (shutil.which("slurmctld") and os.geteuid() == 0), reason="needs slurm-wlm, and root"
)
REPRO = Path(sys.executable).with_name("repro")


@pytest.fixture
def sweep_command(tiny_profile, scenes, monkeypatch):
    """The command for Table 8's three runs, of 40 steps each."""
    tiny_profile.write_text(tiny_profile.read_text().replace("epoch_steps = 2", "epoch_steps = 20"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("REPRO_SNAPSHOT_SECONDS", "0.3")
    return [REPRO, "tables", "--only", "dgf-table8", "--no-render", "--profile", tiny_profile, "--data", scenes]


@pytest.fixture
def expected_weights(sweep_command, workspace):
    subprocess.run(sweep_command, check=True, env=os.environ | {"REPRO_SNAPSHOT_SECONDS": "60"})
    weights = read_weights(workspace)
    assert len(weights) == 3
    shutil.rmtree(workspace / "work")
    return weights


def read_weights(workspace):
    return {path.parent.name: path.read_bytes() for path in workspace.glob("work/tiny/runs/*/weights.safetensors")}


def list_partial_snapshots(workspace):
    """The files of the snapshots that are being written now."""
    return set(workspace.glob("work/tiny/runs/*/.snapshot*"))


def test_twenty_kills_at_random_moments(sweep_command, expected_weights, workspace):
    generator = random.Random(0)
    for kill_index in range(20):
        process, stale_files = (
            subprocess.Popen(sweep_command, start_new_session=True),
            list_partial_snapshots(workspace),
        )
        if kill_index % 5 == 0:
            time.sleep(generator.uniform(0, 4))  # while it starts
        else:
            while process.poll() is None and not list_partial_snapshots(workspace) - stale_files:
                time.sleep(0.002)
            time.sleep(generator.choice([0, generator.uniform(0, 1)]))  # in the middle of a snapshot, or of training
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    subprocess.run(sweep_command, check=True)
    assert read_weights(workspace) == expected_weights
    assert not list_partial_snapshots(workspace)


def run_with_slurm(script, command):
    """Run a bash script beside a private Slurm cluster. The script gets `command` as "$@"."""
    subprocess.run([Path(__file__).parents[1] / "local-slurm", "bash", "-c", script, "-", *command], check=True)


@requires_slurm
def test_slurm_requeues_a_preempted_run(sweep_command, expected_weights, workspace):
    script = """
        "$@" --executor slurm --slurm cpus_per_task=1 --slurm time=48:00:00 &
        while kill -0 $! && ! compgen -G 'work/tiny/runs/*/snapshot.safetensors' > /dev/null; do sleep 0.1; done
        srun --partition urgent --cpus-per-task 2 squeue --noheader --array --partition main --format=%T > during
        wait $!
    """
    run_with_slurm(script, sweep_command)
    assert "RUNNING" not in (workspace / "during").read_text()
    logs = [path.read_text() for path in workspace.glob("work/tiny/slurm/*.err")]
    assert any("PREEMPTION" in log for log in logs)
    assert not any("Traceback" in log for log in logs)
    assert any("Resuming" in log for log in logs)
    assert read_weights(workspace) == expected_weights


@requires_slurm
def test_repeated_slurm_command_reattaches(sweep_command, workspace):
    script = """
        set -- "$@" --executor slurm --slurm cpus_per_task=1 --slurm time=1-12
        scontrol update partition=main state=down
        "$@" --only dgf-table8:YOLOv12n &
        while kill -0 $! && ! compgen -G 'work/tiny/slurm/*.key' > /dev/null; do sleep 0.1; done
        kill $!
        "$@" --only dgf-table2:Baseline,dgf-table2:A 2> second.log &
        while kill -0 $! && [ "$(ls work/tiny/slurm/*.key | wc -l)" -lt 2 ]; do sleep 0.1; done
        squeue --noheader --array --format=%l > queue
        scontrol update partition=main state=up
        wait $!
    """
    run_with_slurm(script, sweep_command)
    assert (workspace / "queue").read_text().split() == ["1-12:00:00"] * 2
    assert "Re-attached to 1 Slurm jobs" in (workspace / "second.log").read_text()
    assert len(read_weights(workspace)) == len(list(workspace.glob("work/tiny/slurm/*.err"))) == 2


@requires_slurm
def test_slurm_job_of_gpu_profile_requests_and_requires_a_gpu(sweep_command, tiny_profile, workspace):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    tiny_profile.write_text("requires_gpu = true" + tiny_profile.read_text())
    script = """
        ! "$@" --only dgf-table2:A --executor slurm --slurm cpus_per_task=1 2> error.log && scontrol show job > job
    """
    run_with_slurm(script, sweep_command)
    assert re.search(r"TresPerNode=gres.gpu:1", (workspace / "job").read_text())
    assert "cuda:0 is unusable on node localhost" in (workspace / "error.log").read_text()
    assert not list(workspace.glob("work/tiny/runs/*/*.safetensors"))
