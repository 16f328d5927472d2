from concurrent.futures import ThreadPoolExecutor

import numpy as np

from repro.data import fingerprint, generate_scenes, open_split, read_image


def test_concurrent_callers_get_the_same_scenes_and_a_later_one_writes_nothing(generated, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(generate_scenes, [tmp_path] * 2))
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("[!.]*/**/*")}
    generate_scenes(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    for dataset in ("visdrone", "uavdt"):
        assert len({fingerprint(open_split(root, "test", dataset)) for root in (tmp_path, generated)}) == 1


def test_the_splits_hold_every_class_and_share_no_scene(generated):
    splits = [open_split(generated, name) for name in ("train", "val", "test")]
    splits += [open_split(generated, name, "uavdt") for name in ("train", "test")]
    assert [len(split.samples) for split in splits] == [32, 12, 12, 16, 12]
    scenes = [{sample.scene for sample in split.samples} for split in splits]
    assert len(set().union(*scenes)) == sum(map(len, scenes))
    for split in splits:
        boxes, labels, occlusion, ignored = (
            np.concatenate([getattr(sample, part) for sample in split.samples])
            for part in ("boxes", "labels", "occlusion", "ignored")
        )
        assert (set(labels), set(occlusion)) == (set(range(len(split.classes))), {0, 1, 2})
        assert 3 <= np.min(boxes[:, 2:] - boxes[:, :2]) < np.max(boxes[:, 2:] - boxes[:, :2]) <= 40
        assert len(ignored)
        assert not split.warnings


def test_labels_match_the_rendered_objects(generated):
    sample = open_split(generated, "val").samples[0]
    image = read_image(sample)
    cars = sample.boxes[sample.labels == 3].astype(int)
    assert len(cars)
    for left, top, right, bottom in cars:
        blue, _, red = np.median(image[top:bottom, left:right], axis=(0, 1))
        assert blue > red + 150
