import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

from repro.cli import app
from repro.data import fingerprint, open_split, pixel_cache, read_image
from repro.data.training import image_loading as pixels_module
from repro.data.training.image_loading import disable_pixel_cache, load_pixels
from repro.data.training.views import build_views
from repro.errors import ReproError

ENTRY_BYTES = 256 * 160 * 3 + 64


@pytest.fixture(autouse=True)
def decoded_names(tmp_path, monkeypatch):
    """Use an empty cache, and record the name of each image that is decoded."""
    names = []
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(pixel_cache.LIMIT_VARIABLE, raising=False)
    monkeypatch.setattr(pixel_cache, "MIN_FREE_BYTES", 0)
    monkeypatch.setattr(pixels_module, "read_image", lambda sample: names.append(sample.name) or read_image(sample))
    return names


@pytest.fixture
def split(val_copy):
    return open_split(val_copy, "val")


def load_all(selected_views):
    for view in selected_views:
        assert np.array_equal(load_pixels(view), read_image(view.sample))


def get_used_bytes():
    return sum(size for _, size, _ in pixel_cache.list_entries())


def limit_entries(monkeypatch, count):
    monkeypatch.setenv(pixel_cache.LIMIT_VARIABLE, str(count * ENTRY_BYTES / 1e9))


def test_a_dataset_larger_than_the_limit_keeps_its_cached_part(split, monkeypatch, decoded_names):
    limit_entries(monkeypatch, 5)
    load_all(build_views(split) * 2)
    assert get_used_bytes() == 5 * ENTRY_BYTES
    assert len(decoded_names) == 12 + 7


def test_concurrent_writers_respect_the_limit(split, monkeypatch):
    limit_entries(monkeypatch, 5)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(load_all, ([view] for view in build_views(split))))
    assert get_used_bytes() == 5 * ENTRY_BYTES


def test_idle_entries_are_evicted_and_a_hit_counts_as_use(split, monkeypatch, decoded_names):
    limit_entries(monkeypatch, 4)
    load_all(build_views(split)[:4])
    for *_, path in pixel_cache.list_entries():
        os.utime(path, (0, 0))
    load_all([build_views(split)[0], *build_views(split)[4:7]])
    decoded_names.clear()
    load_all([build_views(split)[0], *build_views(split)[4:7]])
    assert (decoded_names, get_used_bytes()) == ([], 4 * ENTRY_BYTES)


@pytest.mark.parametrize("count", [0, 2])
def test_a_lower_limit_shrinks_the_cache(split, monkeypatch, count):
    load_all(build_views(split)[:6])
    limit_entries(monkeypatch, count)
    load_all(build_views(split)[6:7])
    assert get_used_bytes() == count * ENTRY_BYTES


def test_chmod_does_not_duplicate_entries(split):
    load_all(build_views(split))
    for sample in split.samples:
        sample.path.chmod(0o400)
    load_all(build_views(split))
    assert get_used_bytes() == 12 * ENTRY_BYTES


@pytest.mark.parametrize("size", [0, 20, 64, ENTRY_BYTES - 3])
def test_a_truncated_entry_is_rebuilt(split, decoded_names, size):
    load_all(build_views(split)[:1])
    os.truncate(pixel_cache.list_entries()[0][2], size)
    load_all(build_views(split)[:1] * 2)
    assert (len(decoded_names), get_used_bytes()) == (2, ENTRY_BYTES)


def test_an_unwritable_cache_is_bypassed(split, tmp_path, decoded_names):
    (tmp_path / "cache").touch()
    load_all(build_views(split)[:1] * 2)
    assert len(decoded_names) == 2


def test_a_disabled_cache_stays_disabled_in_a_worker(split, tmp_path):
    uncached = pickle.loads(pickle.dumps(disable_pixel_cache(split)))
    load_all(build_views(uncached))
    assert not (tmp_path / "cache").exists()
    assert fingerprint(uncached) == fingerprint(split)


@pytest.mark.parametrize("value", ["10G", "-1", "nan"])
def test_an_invalid_limit_is_rejected(split, monkeypatch, value):
    monkeypatch.setenv(pixel_cache.LIMIT_VARIABLE, value)
    with pytest.raises(ReproError, match=f"REPRO_PIXEL_CACHE_GB is '{value}'"):
        load_all(build_views(split))


def test_the_command_shows_and_clears_the_cache(split):
    def get_usage(*options):
        usage = json.loads(CliRunner().invoke(app, ["data", "cache", "--json", *options]).stdout)["pixels"]
        return usage["files"], usage["bytes"], usage["limit_bytes"]

    load_all(build_views(split))
    assert get_usage() == (12, 12 * ENTRY_BYTES, 10**10)
    assert get_usage("--clear") == (0, 0, 10**10)
