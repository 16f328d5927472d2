from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from repro.bench.finetune import build_rows, list_cases
from repro.bench.finetune_datasets import open_aerial_cars, require_disjoint_scenes
from repro.bench.finetune_runs import measure_run
from repro.data import MissingDataError
from repro.errors import ReproError
from repro.runs.store import read_record

IMAGE_NAMES = "DJI_0005-0018 DJI_0013-0023 MOS155 DJI_0762-00001 DJI-00760-00001 MOS74 MunichStreet02-MOS74 harlem-0005"


@pytest.fixture
def splits(tmp_path):
    (directory := tmp_path / "aerial-cars-dataset").mkdir()
    for name in IMAGE_NAMES.split():
        Image.effect_noise((200, 100), 50).convert("RGB").save(directory / f"{name}.png")
        (directory / f"{name}.txt").write_text("0 0.5 0.5 0.1 0.2\n1 0.2 0.2 0.1 0.1\n3 0.05 0.5 0.2 0.2\n")
    return open_aerial_cars(tmp_path)


def test_aerial_cars_is_split_by_scene_with_its_classes_renumbered(splits):
    require_disjoint_scenes(splits)
    assert [sample.scene for sample in splits["train"].samples] == ["DJI_0005", "DJI_0005", "MOS155"]
    assert [len(split.samples) for split in splits.values()] == [3, 1, 3]
    (sample,) = splits["val"].samples
    assert [splits["val"].classes[label] for label in sample.labels] == ["car", "minibus"]
    np.testing.assert_allclose(sample.boxes, [[90, 40, 110, 60], [0, 40, 30, 60]])


def test_a_scene_in_two_splits_is_rejected(splits):
    with pytest.raises(ReproError, match="disjoint scenes"):
        require_disjoint_scenes(splits | {"test": splits["train"]})


def test_a_missing_dataset_names_its_source(tmp_path):
    with pytest.raises(MissingDataError, match="Clone https://github"):
        open_aerial_cars(tmp_path)


def test_both_trainers_get_the_same_settings(splits):
    cases = list(list_cases("name", splits))
    ours, upstream = ([case.settings for case in cases if case.trainer == name] for name in ("repro", "ultralytics"))
    assert ours == upstream == [{"seed": 0, "epochs": 50}, {"seed": 0, "time": 1 / 6}]


def test_a_gain_is_paired_with_the_start_of_its_dataset():
    def create_run(dataset, trainer, score):
        replicates = list(score + np.linspace(-9, 9, 20))
        scores = {"ap50": score, "ap": score, "bootstrap": {"ap50": replicates, "ap": replicates}}
        return {"dataset": dataset, "trainer": trainer, "settings": {"epochs": 5}, "cpu_s": 1.0} | scores

    runs = [create_run("a", "start", 10), create_run("b", "start", 30), create_run("a", "repro", 12)]
    assert [row["AP50 gain"] for row in build_rows({"runs": runs})] == ["", "", "+2.0 (+2.0 to +2.0)"]


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["repro", "ultralytics"])
def test_a_trainer_stops_at_its_cpu_time(workspace, splits, trainer):
    splits = {name: replace(split, samples=split.samples[:1]) for name, split in splits.items()}
    run = measure_run(trainer, "dgf-yolo-visdrone", splits, {"seed": 0, "time": 3 / 3600})
    assert run["cpu_s"] >= 1.5
    assert 1 <= len(run["resolved"]["val_ap"]) < 50


def test_the_guide_shows_the_published_record(pytestconfig):
    record = read_record(pytestconfig.rootpath / "results/facts/finetune.json")
    guide = (pytestconfig.rootpath / "book/fine-tuning.md").read_text()
    expected = [" | ".join(row.values()) for row in build_rows(record)]
    for name, dataset in record["datasets"].items():
        counts = (f"{count} ({dataset['scenes'][split]})" for split, count in dataset["images"].items())
        expected.append(" | ".join((name, ", ".join(dataset["classes"]), *counts)))
    assert len(expected) == 18
    assert [line for line in expected if f"| {line} |" not in guide] == []
