import os
import shutil
import zipfile

import pytest
from PIL import Image

from repro.data import MissingDataError, fingerprint, for_task, open_split, read_labels, require_complete, select
from repro.data.validation import check_datasets
from repro.errors import ReproError

NAME = "0000009_00000_d_0000001"


@pytest.fixture(scope="module")
def clean_fingerprint(generated):
    return fingerprint(open_split(generated, "val"))


def rewrite_labels(directory, text):
    (directory / "annotations" / f"{NAME}.txt").write_text(text)
    return open_split(directory, "val")


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_rows_become_objects_and_ignored_regions(val_copy):
    sample = rewrite_labels(
        val_copy, "10,20,30,40,1,4,0,2\n1,2,3,4,0,0,0,0\n5,5,5,5,0,11,0,0\n7,8,2,3,1,2,1,0\n"
    ).samples[0]
    assert (sample.name, sample.scene, sample.width, sample.height) == (NAME, "0000009", 256, 160)
    assert sample.boxes.tolist() == [[10, 20, 40, 60], [7, 8, 9, 11]]
    assert (sample.labels.tolist(), sample.occlusion.tolist()) == ([3, 1], [2, 0])
    assert sample.ignored.tolist() == [[1, 2, 4, 6]]


def test_an_empty_label_file_is_an_image_without_objects(val_copy):
    assert rewrite_labels(val_copy, "").samples[0].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4,1,1,0,0\n1,2,3,4,1,12,0,0", "line 2: unknown class 12"),
        ("1,2,3,4,1,1.5,0,0", "line 1: unknown class 1.5"),
        ("0.1,0.2,0.05,0.05,1,1,0,0", "line 1: the coordinates look normalised"),
        ("1,2,-3,4,1,1,0,0", "line 1: a width or height of -3"),
        ("1,2,3,4,1,1,0,0\n" * 20_001, "20,001 boxes, and the limit is 20,000"),
        ("1,2,3,4,0,0,0,0\n" * 1_001, "1,001 ignored regions, and the limit is 1,000"),
    ],
    ids=["class", "fractional class", "normalised", "negative", "boxes", "regions"],
)
def test_bad_labels_are_rejected(val_copy, text, message):
    with pytest.raises(ReproError, match=rf"{NAME}\.txt.*{message}"):
        rewrite_labels(val_copy, text)


def test_unpaired_files_are_never_skipped_silently(val_copy, caplog):
    (val_copy / "images" / f"{NAME}.jpg").unlink()
    split = open_split(val_copy, "val")
    assert len(split.samples) == 11
    assert NAME in caplog.text
    assert "has no image" in split.warnings[0]
    split.samples[0].path.with_name("stray.jpg").write_bytes(split.samples[0].path.read_bytes())
    with pytest.raises(ReproError, match="has no file for stray"):
        open_split(val_copy, "val")


def test_hidden_files_case_and_accents_change_nothing(val_copy, tmp_path, clean_fingerprint):
    for path in [*val_copy.glob("*/*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
        if path.suffix == ".txt":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b",\r\n"))
        path.rename(path.with_suffix(path.suffix.upper()))
    (val_copy / "images/Thumbs.db").touch()
    (val_copy / "images").rename(val_copy / "Images")
    root_directory = tmp_path / "mes données"
    shutil.copytree(val_copy, root_directory / "__MACOSX" / val_copy.name)
    shutil.move(val_copy, root_directory / "VisDrone" / val_copy.name / val_copy.name.lower())
    assert fingerprint(open_split(root_directory, "val")) == clean_fingerprint


@pytest.mark.parametrize("inner", ["", "VisDrone2019-DET-val/", "a/VisDrone2019-DET-val/", "VisDrone2019-DET-val\\"])
def test_a_zip_reads_as_its_directory_and_is_not_modified(val_copy, tmp_path, clean_fingerprint, inner):
    root_directory = tmp_path / "zips"
    root_directory.mkdir()
    with zipfile.ZipFile(root_directory / "VisDrone2019-DET-val.ZIP", "w") as archive:
        archive.writestr("__MACOSX/annotations/._a.txt", "litter")
        for path in val_copy.glob("*/*"):
            archive.write(path, inner + path.relative_to(val_copy).as_posix())
    before = list_modification_times(root_directory)
    root_directory.chmod(0o555)
    assert (
        fingerprint(open_split(root_directory, "val"))
        == fingerprint(open_split(next(iter(before)), "val"))
        == clean_fingerprint
    )
    assert list_modification_times(root_directory) == before
    root_directory.chmod(0o755)


def test_reading_writes_nothing_beside_the_data(val_copy):
    before = list_modification_times(val_copy.parent)
    check_datasets(val_copy.parent)
    assert list_modification_times(val_copy.parent) == before


@pytest.mark.parametrize("zipped", [False, True])
def test_an_edit_that_keeps_size_and_time_is_detected(val_copy, tmp_path, zipped):
    labels, seen = val_copy / "annotations" / f"{NAME}.txt", []
    for category in (1, 2):
        labels.write_text(f"1,2,3,4,1,{category},0,0")
        os.utime(labels, (1e9, 1e9))
        root = shutil.make_archive(tmp_path / val_copy.name, "zip", val_copy) if zipped else val_copy
        os.utime(root, (1e9, 1e9))
        seen += open_split(root, "val").samples[0].labels.tolist()
    assert seen == [0, 1]


@pytest.mark.parametrize("member", ["../escaped.txt", "a\\..\\..\\escaped.txt", "/escaped.txt"])
def test_a_zip_cannot_write_outside_its_directory(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "VisDrone2019-DET-val.zip", "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(ReproError, match="outside its directory"):
        open_split(tmp_path, "val")


def test_a_truncated_zip_is_rejected(val_copy, tmp_path):
    archive = shutil.make_archive(tmp_path / val_copy.name, "zip", val_copy)
    os.truncate(archive, 5000)
    with pytest.raises(ReproError, match=r"val\.zip: truncated"):
        open_split(archive, "val")


def test_missing_data_is_named(val_copy, tmp_path):
    for arguments, message in [
        ((tmp_path / "nowhere", "val"), "does not exist"),
        ((val_copy, "test"), "no test split of the visdrone dataset, only val"),
        ((val_copy, "test", "uavdt"), "holds no uavdt dataset.*UAV-benchmark-M"),
    ]:
        with pytest.raises(MissingDataError, match=message):
            open_split(*arguments)
    shutil.rmtree(val_copy / "images")
    with pytest.raises(MissingDataError, match="but not its images"):
        open_split(val_copy, "val")


def test_two_copies_are_ambiguous(val_copy):
    shutil.copytree(val_copy, val_copy.with_name("VisDrone2018-DET-val"))
    with pytest.raises(ReproError, match="more than one copy of visdrone val"):
        open_split(val_copy.parent, "val")


def test_the_fingerprint_follows_labels_regions_and_pixels(val_copy):
    texts = ["1,2,3,4,1,1,0,0", "1,2,3,5,1,1,0,0", "1,2,3,4,1,2,0,0", "1,2,3,4,0,0,0,0", "1,2,3,4,1,1,0,1", ""]
    fingerprints = {fingerprint(rewrite_labels(val_copy, text)) for text in texts}
    Image.new("RGB", (256, 160)).save(val_copy / "images" / f"{NAME}.jpg")
    assert len(fingerprints | {fingerprint(open_split(val_copy, "val"))}) == len(texts) + 1


def test_the_pedestrian_task_merges_people_and_keeps_regions(val_copy):
    split = rewrite_labels(val_copy, "1,1,2,2,1,1,0,0\n2,2,2,2,1,4,0,0\n3,3,2,2,1,2,0,1\n9,9,9,9,0,0,0,0")
    people = for_task(split, "pedestrian")
    sample = people.samples[0]
    assert (people.classes, sample.labels.tolist(), sample.occlusion.tolist()) == (("pedestrian",), [0, 0], [0, 1])
    assert (sample.boxes[:, 0].tolist(), len(sample.ignored)) == ([1, 3], 1)
    with pytest.raises(ReproError, match="unknown task 'cars'"):
        for_task(split, "cars")


def test_select_names_absent_images_and_a_part_is_not_complete(generated):
    split = open_split(generated, "val")
    assert [sample.name for sample in select(split, [NAME]).samples] == [NAME]
    with pytest.raises(MissingDataError, match="lacks 1 of the listed images: absent"):
        select(split, [NAME, "absent"])
    with pytest.raises(ReproError, match=r"12 images and 288 boxes, and the official split has 548 and 38,759"):
        require_complete(split)


def test_sizes_come_from_a_table_as_spreadsheets_save_it(val_copy, tmp_path):
    names = [path.name for path in sorted((val_copy / "images").iterdir())]
    table = tmp_path / "sizes.csv"
    table.write_text(
        "\ufeffSizes\r\nHeight;Name;Width\r\n;;\r\n" + "".join(f'5,0;"{name}";7.000E+00\r\n' for name in names)
    )
    assert {(sample.width, sample.height) for sample in read_labels(val_copy / "annotations", table).samples} == {
        (7, 5)
    }
    for text, message in [
        (f"stem,width,height\n{NAME},7,5", "gives no size for 0000009_00001"),
        (f"stem,width,height\n{NAME},7,0", "line 2: height is '0'"),
        (f"stem,width,height\n{NAME},1,960,540", "line 2: not a row of stem, width, height"),
        (f"{NAME},7,5", "no line names the columns"),
    ]:
        table.write_text(text)
        with pytest.raises(ReproError, match=message):
            read_labels(val_copy / "annotations", table)
