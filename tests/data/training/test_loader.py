import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from repro.config.recipe import InputSettings
from repro.data import open_split
from repro.data.training.batches import BatchDataset
from repro.data.training.loader import PREFETCH_FACTOR, START_METHOD, BufferedBatches

SCRIPT = """
import sys

import torch

import repro
from repro.data.training import loader

states = []
for count in (0, 2):
    loader.count_workers = lambda device: count
    torch.manual_seed(0)
    model = repro.load("yolov8n")
    model.train(sys.argv[1], imgsz=64, epochs=1, epoch_steps=4, batch=2, nbs=2, device="cpu", plots=False)
    states.append(model.model.state_dict())
torch.testing.assert_close(*states, atol=0, rtol=0)
print("trained")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script needs a main guard")
def test_workers_change_no_weight_and_do_not_run_a_plain_script_again(scenes, workspace):
    (workspace / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py", scenes], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines().count("trained") == 1


def test_reused_buffers_deliver_the_batches_of_the_dataset(scenes):
    batches = BatchDataset(open_split(scenes, "train"), InputSettings(imgsz=64, batch=2), seed=0)
    passes = [range(start, start + (1, 1, 3, 2, 3)[start % 5]) for start in range(20)]  # buffers grow and are sliced
    loader = DataLoader(
        BufferedBatches(batches),
        batch_size=None,
        sampler=passes,
        num_workers=2,
        prefetch_factor=PREFETCH_FACTOR,
        multiprocessing_context=START_METHOD,
    )
    for steps, batch in zip(passes, loader, strict=True):
        torch.testing.assert_close(batch, batches[steps], atol=0, rtol=0)
