import json
import shutil

import pytest

from repro.papers import TABLES
from repro.report import Results
from repro.runs.store import CHECKOUT_DIRECTORY


@pytest.fixture
def write_record(workspace):
    """Return a function that writes a fabricated record into the temporary work directory.

    `ap50` is the val score under `ultralytics`. Test scores are `test_ratio` of val, and `yolov12` adds 2 points.
    """

    (workspace / "results/facts").mkdir(parents=True)
    shutil.copy(
        CHECKOUT_DIRECTORY / "results/facts/sizes.json", workspace / "results/facts"
    )  # avoids building each network

    def write(profile, table, label, ap50, seed=0, protocols=("ultralytics",), test_ratio=1, steps=100, images=None):
        results = Results(profile)
        job = results.get_jobs(TABLES[table], label)[seed]
        scores = {}
        for split in results.profile.datasets[job.run.dataset].scored:
            values = {
                name: ap50 * (test_ratio if split == "test" else 1) + 2 * (name == "yolov12") for name in protocols
            }
            scores[split] = {
                "images": 12,
                "protocols": {name: {"ap50": value, "ap": value / 2} for name, value in values.items()},
                "bootstrap": {
                    name: {"ap50": [value + step for step in range(-2, 3)]} for name, value in values.items()
                },
            }
        record = {
            "key": job.key,
            "run": job.run.model_dump(),
            "data": {"images": images or {"train": 30}},
            "size": {"gflops": 10.0},
            "timing": {"steps": steps},
            "scores": scores,
        }
        job.store.put(job.key, record)

    return write


@pytest.fixture(scope="session")
def run_cells():
    """Return a function that runs a notebook's cells in this process with `parameters`, and returns its variables."""

    def run(name, **parameters):
        cells = json.loads((CHECKOUT_DIRECTORY / f"notebooks/{name}.ipynb").read_text("utf-8"))["cells"]
        variables = {}
        for cell in cells:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), variables)
            if "parameters" in cell["metadata"].get("tags", ()):
                assert set(parameters) <= set(variables)
                variables.update(parameters)
        return variables

    return run
