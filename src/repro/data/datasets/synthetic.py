"""Synthetic aerial scenes in the VisDrone and UAVDT layouts, so that the pipeline runs without a download."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from repro.data.datasets import uavdt, visdrone

WIDTH, HEIGHT = 256, 160
Box = tuple[int, int, int, int]  # left, top, width, height

# For each VisDrone class: color, length range, aspect ratio and sampling weight.
_APPEARANCES = (
    ((255, 40, 40), (7, 16), 0.5, 7),
    ((255, 90, 170), (6, 12), 0.7, 3),
    ((40, 255, 255), (9, 14), 0.4, 1),
    ((30, 70, 255), (14, 24), 0.5, 5),
    ((250, 250, 250), (18, 28), 0.45, 1),
    ((255, 140, 0), (26, 36), 0.4, 1),
    ((150, 255, 30), (11, 16), 0.6, 1),
    ((160, 40, 255), (12, 18), 0.65, 1),
    ((255, 240, 20), (32, 40), 0.3, 1),
    ((10, 10, 10), (9, 15), 0.45, 1),
)
_TERRAIN_COLORS = ((104, 122, 88), (138, 128, 104), (118, 118, 112), (92, 112, 96))
_FOLIAGE_COLOR = (44, 84, 48)


@dataclass(frozen=True)
class SceneObject:
    """A labeled object in a synthetic scene."""

    box: Box
    label: int  # an index into VisDrone's classes
    occlusion: int  # 0 none, 1 partial, 2 heavy

    def translate(self, steps: int) -> SceneObject:
        """Return a copy translate `steps` pixels along its longer axis."""
        left, top, width, height = self.box
        left, top = (left + steps, top) if width > height else (left, top + steps)
        return replace(self, box=(min(left, WIDTH - width), min(top, HEIGHT - height), width, height))


def render_background(rng: np.random.RandomState, scene: int) -> Image.Image:
    """Render terrain, buildings, roads and trees. The index `scene` selects the terrain color."""
    noise = rng.randint(-6, 7, (HEIGHT, WIDTH, 1))
    image = Image.fromarray((noise + _TERRAIN_COLORS[scene % len(_TERRAIN_COLORS)]).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for _ in range(5):
        left, top, width, height = _sample_box(rng, *rng.randint(18, 46, 2))
        shade = int(rng.randint(110, 170))
        draw.rectangle(_to_inclusive_xyxy((left, top, width, height)), (shade, shade - 25, shade - 35), (70, 62, 58))
        draw.line((left, top + height // 2, left + width - 1, top + height // 2), (shade - 30, shade - 50, shade - 55))
    x, y = int(rng.randint(30, WIDTH - 30)), int(rng.randint(25, HEIGHT - 25))
    draw.line((0, y, WIDTH, y), (78, 78, 84), 34)
    draw.line((x, 0, x, HEIGHT), (78, 78, 84), 26)
    for start in range(0, WIDTH, 16):
        draw.line((start, y, start + 6, y), (170, 170, 160))
    for _ in range(8):
        draw.ellipse(_to_inclusive_xyxy(_sample_box(rng, *[rng.randint(8, 20)] * 2)), _FOLIAGE_COLOR)
    for _ in range(25):
        draw.rectangle(
            _to_inclusive_xyxy(_sample_box(rng, *rng.randint(1, 5, 2))), tuple(rng.randint(80, 160, 3).tolist())
        )
    return image


def sample_region(rng: np.random.RandomState) -> Box:
    """Sample an ignored region."""
    return _sample_box(rng, rng.randint(24, 44), rng.randint(16, 28))


def sample_objects(rng: np.random.RandomState, labels: list[int], count: int, regions: list[Box]) -> list[SceneObject]:
    """Sample up to `count` objects, one or more of each of `labels`, that overlap neither each other nor `regions`."""
    weights = np.array([_APPEARANCES[label][3] for label in labels])
    objects: list[SceneObject] = []
    for label in [*labels, *rng.choice(labels, count - len(labels), p=weights / weights.sum()).tolist()]:
        _, (shortest, longest), aspect_ratio, _ = _APPEARANCES[label]
        length = rng.randint(shortest, longest + 1)
        size = max(round(length * aspect_ratio), 3), length
        size = size[::-1] if label > 1 and rng.rand() < 0.6 else size
        occupied = [*regions, *(scene_object.box for scene_object in objects)]
        candidates = (_sample_box(rng, *size) for _ in range(50))
        if box := next((box for box in candidates if not any(_are_adjacent(box, other) for other in occupied)), None):
            objects.append(SceneObject(box, label, int(rng.choice(3, p=(0.75, 0.18, 0.07)))))
    return objects


def render_scene(background: Image.Image, objects: list[SceneObject], regions: list[Box]) -> Image.Image:
    """Return a copy of `background` with `regions` and `objects` drawn on it."""
    image = background.copy()
    draw = ImageDraw.Draw(image)
    for left, top, width, height in regions:
        # An ignored region: a parking lot too dense to label.
        draw.rectangle(_to_inclusive_xyxy((left, top, width, height)), (96, 96, 102))
        for x in range(left + 1, left + width - 3, 4):
            for y in range(top + 1, top + height - 3, 5):
                draw.rectangle(_to_inclusive_xyxy((x, y, 2, 3)), (120, 130, 170))
    for scene_object in objects:
        left, top, width, height = scene_object.box
        draw.rounded_rectangle(_to_inclusive_xyxy(scene_object.box), 1, _APPEARANCES[scene_object.label][0])
        if scene_object.label <= 1:
            draw.ellipse(_to_inclusive_xyxy((left + width // 2 - 1, top, 3, 3)), (250, 214, 170))
        else:
            pane = (left + width * 2 // 3, top + 1, 2, height - 2), (left + 1, top + height // 4, width - 2, 2)
            draw.rectangle(_to_inclusive_xyxy(pane[height > width]), (50, 60, 70))
        if scene_object.occlusion:
            fraction = 0.2 + 0.2 * scene_object.occlusion
            leaf_width, leaf_height = max(round(width * fraction), 1), max(round(height * fraction), 1)
            draw.ellipse(
                _to_inclusive_xyxy((left, top + height - leaf_height, leaf_width, leaf_height)), _FOLIAGE_COLOR
            )
    return image


def _sample_box(rng: np.random.RandomState, width: int, height: int) -> Box:
    return int(rng.randint(WIDTH - width + 1)), int(rng.randint(HEIGHT - height + 1)), int(width), int(height)


def _to_inclusive_xyxy(box: Box) -> Box:
    """Convert xywh to the inclusive xyxy that Pillow draws."""
    return box[0], box[1], box[0] + box[2] - 1, box[1] + box[3] - 1


def _are_adjacent(a: Box, b: Box) -> bool:
    return all(a[axis] - 3 < b[axis] + b[axis + 2] and b[axis] - 3 < a[axis] + a[axis + 2] for axis in (0, 1))


_SCENES = {"train": range(1, 9), "val": range(9, 13), "test": range(13, 17)}
_IMAGES_PER_SCENE = {"train": 4, "val": 3, "test": 3}
_VIDEOS = {"train": ("M0101", "M0201", "M0202", "M0204"), "test": ("M0203", "M0205", "M0208")}
_FRAMES = 4
_UAVDT_OCCLUSION = (1, 4, 2)


def generate_scenes(root: Path) -> None:
    """Write `VisDrone` and `UAVDT` under `root`. A directory that already exists is not modified."""
    root.mkdir(parents=True, exist_ok=True)
    writers: dict[str, Callable[[Path], None]] = {"VisDrone": _write_visdrone, "UAVDT": _write_uavdt}
    with FileLock(root / ".scenes.lock"):
        for name, write in writers.items():
            if not (root / name).exists():
                staging_directory = root / f".{name}.part"
                shutil.rmtree(staging_directory, ignore_errors=True)
                write(staging_directory)
                staging_directory.rename(root / name)


def _write_visdrone(root: Path) -> None:
    for split, scenes in _SCENES.items():
        directory = root / visdrone.DIRECTORY_NAMES[split]
        for scene in scenes:
            rng = np.random.RandomState(scene)
            for image_index in range(_IMAGES_PER_SCENE[split]):
                regions = [sample_region(rng)] if image_index % 2 == 0 else []
                objects = sample_objects(rng, list(range(len(visdrone.CLASSES))), 24, regions)
                name = f"{scene:07}_{image_index:05}_d_{image_index + 1:07}"
                _save_image(
                    directory / "images" / f"{name}.jpg", render_scene(render_background(rng, scene), objects, regions)
                )
                rows = [(*box, 0, visdrone.REGION, 0, 0) for box in regions]
                rows += [
                    (*scene_object.box, 1, scene_object.label + 1, 0, scene_object.occlusion)
                    for scene_object in objects
                ]
                _save_rows(directory / "annotations" / f"{name}.txt", rows)


def _write_uavdt(root: Path) -> None:
    labels = [visdrone.CLASSES.index(name) for name in uavdt.CLASSES]
    for split, videos in _VIDEOS.items():
        for video in videos:
            seed = int(video[1:])
            rng = np.random.RandomState(seed)
            background, region = render_background(rng, seed), sample_region(rng)
            initial_objects = sample_objects(rng, labels, 12, [region])
            object_rows, region_rows = [], []
            for frame in range(1, _FRAMES + 1):
                objects = [scene_object.translate(frame - 1) for scene_object in initial_objects]
                _save_image(
                    root / "UAV-benchmark-M" / video / f"img{frame:06}.jpg", render_scene(background, objects, [region])
                )
                region_rows.append((frame, 1, *region, 1, -1, -1))
                for track, scene_object in enumerate(objects, 1):
                    occlusion, category = _UAVDT_OCCLUSION[scene_object.occlusion], labels.index(scene_object.label) + 1
                    object_rows.append((frame, track, *scene_object.box, 1, occlusion, category))
            label_directory = root / "UAV-benchmark-MOTD_v1.0" / "GT"
            _save_rows(label_directory / f"{video}_gt_whole.txt", sorted(object_rows, key=lambda row: row[1]))
            _save_rows(label_directory / f"{video}_gt_ignore.txt", region_rows)
            _save_rows(root / "M_attr" / split / f"{video}_attr.txt", [(1, 0, 0, 0, 1, 0, 0, 0, 1, 0)])


def _save_image(path: Path, image: Image.Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=95, subsampling=0)


def _save_rows(path: Path, rows: Iterable[Iterable[int]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
