import shutil

import pytest

from repro.data import MissingDataError, fingerprint, for_task, open_split, read_image, select
from repro.errors import ReproError
from repro.runs.data_sources import DataSources
from repro.runs.profile import load_profile


@pytest.fixture
def root(generated, tmp_path):
    return shutil.copytree(generated / "UAVDT", tmp_path / "UAVDT")


@pytest.fixture
def labels(root):
    return root / "UAV-benchmark-MOTD_v1.0/GT"


def test_rows_are_grouped_by_frame_and_unlabeled_frames_skipped(root, labels):
    (labels / "M0203_gt_whole.txt").write_text("3,1,1,2,3,4,1,2,3\n1,1,5,6,7,8,1,1,1\n3,2,9,9,9,9,1,4,2\n")
    (labels / "M0203_gt_ignore.txt").write_text("3,7,10,10,20,20,1,-1,-1\n")
    split = open_split(root, "test")
    first, third = (sample for sample in split.samples if sample.scene == "M0203")
    assert (first.name, third.name, third.path.name) == ("M0203_img000001", "M0203_img000003", "img000003.jpg")
    assert third.boxes.tolist() == [[1, 2, 4, 6], [9, 9, 18, 18]]
    assert [split.classes[label] for label in third.labels] == ["bus", "truck"]
    assert (first.occlusion.tolist(), third.occlusion.tolist()) == ([0], [2, 1])
    assert (first.ignored.shape, third.ignored.tolist()) == ((0, 4), [[10, 10, 30, 30]])
    assert "2 frames have no labels" in split.warnings[0]
    assert read_image(third).shape == (160, 256, 3)


def test_the_official_split_is_used_without_the_attributes(root):
    before = [fingerprint(open_split(root, split)) for split in ("train", "test")]
    shutil.rmtree(root / "M_attr")
    assert [fingerprint(open_split(root, split)) for split in ("train", "test")] == before


@pytest.mark.parametrize("split", ["train", "test"])
def test_video_in_both_splits_is_rejected(root, split):
    (root / "M_attr/train/M0203 _attr.txt").touch()
    with pytest.raises(ReproError, match="M0203 in both train and test"):
        open_split(root, split)


def test_errors_name_the_missing_input(root, labels):
    with pytest.raises(MissingDataError, match="only train, test"):
        open_split(root, "val")
    with pytest.raises(ReproError, match="needs a class named pedestrian"):
        for_task(open_split(root, "test"), "pedestrian")
    (root / "UAV-benchmark-M/M0203/img000002.jpg").unlink()
    with pytest.raises(ReproError, match="lacks 1 of its labelled frames: img000002"):
        open_split(root, "test")
    (labels / "M0101_gt_ignore.txt").unlink()
    with pytest.raises(ReproError, match=r"no M0101_gt_ignore\.txt"):
        open_split(root, "train")
    shutil.rmtree(root / "UAV-benchmark-M")
    with pytest.raises(MissingDataError, match="but not its images"):
        open_split(root, "test")


def test_profile_reads_only_its_listed_frames(root, tmp_path):
    (tmp_path / "test.txt").write_bytes(b"\xef\xbb\xbfM0203_img000003\r\n\r\nM0203_img000001\r\n")
    (tmp_path / "mine.toml").write_text(
        'summary = ""\nsetups = {}\ndatasets.uavdt = { scored = ["test"], test_images = "test.txt" }'
    )
    sources = DataSources(load_profile(tmp_path / "mine.toml"), root)
    expected = fingerprint(select(open_split(root, "test"), ["M0203_img000001", "M0203_img000003"]))
    assert fingerprint(sources.open_splits("uavdt")["test"]) == expected
    (root / "UAV-benchmark-M/M0203/img000002.jpg").unlink()
    assert fingerprint(sources.open_splits("uavdt")["test"]) == expected
    (root / "UAV-benchmark-M/M0203/img000003.jpg").unlink()
    with pytest.raises(MissingDataError, match="M0203_img000003"):
        sources.open_splits("uavdt")
