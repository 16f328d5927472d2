import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import repro  # noqa: F401  (sets Ultralytics' variables before a test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="measure the missing entries of the golden test")


@pytest.fixture(scope="session", autouse=True)
def reject_outputs_in_checkout(pytestconfig):
    """Fail the session if a test creates Ultralytics' default output directory in the checkout."""
    output_directory = pytestconfig.rootpath / "runs"
    existed = output_directory.exists()
    yield
    assert existed or not output_directory.exists(), f"a test created {output_directory}"


@pytest.fixture(scope="session", autouse=True)
def initialize_autograd():
    """The first backward pass starts a thread per device. Those of `FakeTensorMode` would break the tests that fork."""
    torch.ones((), requires_grad=True).backward()


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets. Tests that request it skip without `REPRO_DATA`."""
    if not os.environ.get("REPRO_DATA"):
        pytest.skip("REPRO_DATA is not set")
    return Path(os.environ["REPRO_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Generated VisDrone and UAVDT directories."""
    from repro.data import generate_scenes

    generate_scenes(root := tmp_path_factory.mktemp("scenes"))
    return root


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty work directory and an empty `results/`, inside the current directory."""
    monkeypatch.setenv("REPRO_WORK", str(tmp_path / "work"))
    monkeypatch.setenv("REPRO_RESULTS", str(tmp_path / "results"))
    monkeypatch.delenv("REPRO_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The results of the committed records alone."""
    from repro.report import Results

    monkeypatch.setenv("REPRO_WORK", str(tmp_path))
    return Results("laptop")


@pytest.fixture
def tiny_profile(workspace):
    """A user's own profile, of four steps a run."""
    (file := workspace / "tiny.toml").write_text(
        """
        summary = "four steps"
        datasets.visdrone.scored = ["val"]
        [setups.dgf]
        dataset = "visdrone"
        recipe = {imgsz = 128, crop = 64, batch = 2, nbs = 2, epochs = 2, epoch_steps = 2, select = "last"}
        """
    )
    return file
