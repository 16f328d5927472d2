import pytest

from repro.data import fingerprint, for_task, open_split, read_labels, require_complete
from repro.data.validation import check_datasets
from repro.scoring import count_levels


@pytest.fixture(scope="module")
def summaries(real_labels):
    return check_datasets(real_labels)


def test_all_the_labels_load_with_their_published_counts(summaries):
    assert {name: (summary["images"], summary["boxes"]) for name, summary in summaries.items()} == {
        "train": (6_471, 343_205),
        "val": (548, 38_759),
        "test": (1_610, 75_102),
        "uavdt-train": (23_829, 422_911),
        "uavdt-test": (16_580, 375_884),
    }
    assert [summaries[name]["scenes"] for name in ("val", "uavdt-train", "uavdt-test")] == [76, 30, 20]
    splits = [summaries[name] for name in ("train", "val", "test")]
    assert [summary["per_class"]["pedestrian"] + summary["per_class"]["people"] for summary in splits] == [
        106396,
        13969,
        27382,
    ]
    assert [summary["ignored_regions"] for summary in splits] == [8_813, 1_378, 2_180]
    assert [summary["most_boxes"] for summary in splits] == [902, 317, 461]


def test_the_known_warnings_and_the_overlap_are_reported(summaries):
    oddities = "\n".join(oddity for summary in summaries.values() for oddity in summary["oddities"])
    assert "9999974_00000_d_0000053.txt, line 1: a trailing separator" in oddities
    assert "9999985_00000_d_0000020.txt, line 12: a box with no area" in oddities
    assert "0000137_02220_d_0000163.txt, line 457: repeats" in oddities
    assert oddities.count("overruns the 1024 x 540 image") == 2
    assert "incomplete" not in oddities
    assert (summaries["val"]["scenes_also_in_train"], summaries["uavdt-test"]["scenes_also_in_train"]) == (24, 0)


def test_the_printed_rule_gives_figure_4_and_the_stated_rule_does_not(real_labels, real_data):
    train = read_labels(real_labels / "VisDrone2019-DET-train/annotations", real_data / "visdrone-image-sizes.csv")
    people = for_task(train, "pedestrian")
    p2, p3, *deeper = count_levels(people, "printed").values()
    assert [p2 + p3, *deeper] == [100_589, 5_401, 389, 17]
    assert list(count_levels(people, "stated").values()) == [33_883, 43_624, 24_050, 4_568, 271]


def test_val_is_complete_and_keeps_the_fingerprint_that_run_keys_depend_on(real_data):
    val = open_split(real_data, "val")
    require_complete(val)
    require_complete(for_task(val, "pedestrian"))
    assert fingerprint(val) == "8024b3a379baf65fb591baebd6932f64f5f170093f714bf2ac35234d1c36196d"
