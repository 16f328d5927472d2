"""The figures that show VisDrone's images. They are drawn from the reader's copy and never stored."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from repro.data import MissingDataError, Sample, for_task, open_split, read_image
from repro.papers import TABLES
from repro.papers.figure_images import QUALITATIVE_FIGURES
from repro.report.budgets import Budgets
from repro.report.figures.style import ORANGE, PINK, SKY, YELLOW, Chart
from repro.report.results import Results
from repro.report.sheet import Paragraphs, Sheet, format_label
from repro.runs.store import Record


class OutcomeStyle(NamedTuple):
    """How every figure draws one outcome, and the `field` of a record that lists its boxes."""

    field: str
    color: str
    line_style: Any


OUTCOME_STYLES = {
    "True positives": OutcomeStyle("hits", SKY, "-"),
    "False negatives": OutcomeStyle("missed", ORANGE, (0, (2.5, 1))),
    "False positives": OutcomeStyle("false_alarms", PINK, (0, (1, 0.8))),
}
GROUND_TRUTH_COLOR = YELLOW
CREDIT = "Images and labels: VisDrone2019, AISKYEYE team, Tianjin University"
MISSING_DATA_NOTE = Paragraphs(
    "This figure shows VisDrone's images, which are not distributed with the book. To draw it, run "
    '".venv/bin/repro data download visdrone --data datasets" and then "make book REPRO_DATA=datasets".'
)
_ZOOM_FACTOR = 5  # the image's width divided by the zoom window's

Layer = Callable[[Axes, Sample], None]


class QualitativeResults:
    """The images and recorded detections of one figure.

    Args:
        budgets: The records, and the dataset directory if there is one.
        name: A key of `QUALITATIVE_FIGURES`.

    Attributes:
        results: The profile that has the most of the figure's rows and, among those, the largest budget.
        outcomes: The first seed's `collect_qualitative_results`, by row label, for the rows that have it.
    """

    def __init__(self, budgets: Budgets, name: str) -> None:
        self.name, self._figure, self._data = name, QUALITATIVE_FIGURES[name], budgets.data
        self.results = max(budgets.select(self._figure.table), key=lambda results: len(self._load_outcomes(results)))
        self.outcomes = self._load_outcomes(self.results)

    @cached_property
    def samples(self) -> dict[str, Sample]:
        """The figure's images by description. Empty without the dataset."""
        if self._data is None:
            return {}
        try:
            split = for_task(open_split(self._data, "val", "visdrone"), TABLES[self._figure.table].task)
        except MissingDataError:
            return {}
        by_name = {sample.name: sample for sample in split.samples}
        return {scene: by_name[name] for scene, name in self._figure.images.items() if name in by_name}

    def count_outcomes(self) -> pd.DataFrame:
        """Return a column per outcome, indexed by "Scene" and "Model". Needs no dataset."""
        rows = [
            (scene, format_label(label), *(len(by_image[name][style.field]) for style in OUTCOME_STYLES.values()))
            for scene, name in self._figure.images.items()
            for label, by_image in self.outcomes.items()
        ]
        frame = pd.DataFrame(rows, columns=["Scene", "Model", *OUTCOME_STYLES])
        return frame.set_index(["Scene", "Model"]).astype(int)

    def build_sheet(self, counts: pd.DataFrame) -> Sheet:
        """Return `counts`, rows of `count_outcomes` or their sums, with precision, recall and notes on the source."""
        true_positives = counts["True positives"]
        frame = counts.assign(
            precision=100 * true_positives / (true_positives + counts["False positives"]),
            recall=100 * true_positives / (true_positives + counts["False negatives"]),
        )
        frame.index = pd.Index([", ".join(key) if isinstance(key, tuple) else key for key in counts.index])
        profile_name = self.results.profile.name
        notes = [f"Ours: the {profile_name} profile's first seed, on val, at confidence 0.25 and IoU 0.5."]
        if missing := [label for label in self._figure.rows if label not in self.outcomes]:
            notes.append(self.results.describe_missing(self._figure.table, missing))
        return Sheet(frame, tuple(notes), name="-".join((self.name, *map(str, counts.index.names))).lower())

    def draw(self, extra_layers: Mapping[str, Layer] | None = None) -> Chart | Paragraphs:
        """Draw each image with its ground truth, with each model's outcomes, and with `extra_layers`, by title."""
        if not self.samples:
            return MISSING_DATA_NOTE
        for by_image, sample in product(self.outcomes.values(), self.samples.values()):
            if len(by_image[sample.name]["hits"]) + len(by_image[sample.name]["missed"]) != len(sample.boxes):
                return Paragraphs(f"Not drawn: the local labels of {sample.name} differ from those of the record.")
        layers: dict[str, Layer] = {"Ground truth": _draw_ground_truth}
        layers |= {label: partial(_draw_outcomes, by_image) for label, by_image in self.outcomes.items()}
        return _draw_panels(self.samples, layers | dict(extra_layers or {}), legend=bool(self.outcomes))

    def _load_outcomes(self, results: Results) -> dict[str, Record]:
        records, image_names = results.records(self._figure.table), set(self._figure.images.values())
        recorded = {label: records[label][0].get("pictures", {}) for label in self._figure.rows if label in records}
        return {label: by_image for label, by_image in recorded.items() if image_names <= set(by_image)}


def add_outcome_legend(figure: Figure) -> None:
    """Add a legend of `OUTCOME_STYLES` above the axes of `figure`, which must have the constrained layout."""
    lines = [
        Line2D([], [], color=style.color, linestyle=style.line_style, label=name)
        for name, style in OUTCOME_STYLES.items()
    ]
    figure.legend(handles=lines, loc="outside upper center", ncols=3, frameon=False, fontsize=8)


def _draw_panels(samples: dict[str, Sample], layers: dict[str, Layer], legend: bool) -> Chart:
    """Draw a row per image and layer: the full image, and a zoom on its densest region."""
    figure = Figure((7, 2.62 * len(samples) * len(layers) + 0.5), layout="constrained")
    grid = iter(figure.subplots(len(samples) * len(layers), 2, width_ratios=(16, 9), squeeze=False))
    for scene, sample in samples.items():
        image, window = _desaturate(read_rgb(sample)), _find_densest_window(sample)
        for (title, layer), (full_axes, zoom) in zip(layers.items(), grid, strict=False):
            for axes, viewport in ((full_axes, None), (zoom, window)):
                layer(axes, sample)
                show_image(axes, image, sample, viewport)
            draw_boxes(full_axes, [window], "white", "-", 1.2)
            full_axes.set_title(f"{scene}: {format_label(title)}", fontsize=8, loc="left")
    if legend:
        add_outcome_legend(figure)
    figure.supxlabel(CREDIT, fontsize=6)
    return Chart(figure, f"Drone images ({'; '.join(samples)}), each with a zoom, showing: {'; '.join(layers)}.", True)


def _draw_ground_truth(axes: Axes, sample: Sample) -> None:
    draw_boxes(axes, sample.boxes, GROUND_TRUTH_COLOR)


def _draw_outcomes(by_image: Record, axes: Axes, sample: Sample) -> None:
    boxes_by_field = by_image[sample.name] | {"missed": sample.boxes[by_image[sample.name]["missed"]]}
    for style in OUTCOME_STYLES.values():
        draw_boxes(axes, boxes_by_field[style.field], style.color, style.line_style)


def read_rgb(sample: Sample) -> NDArray:
    """Return the image of `sample` as (height, width, 3) in RGB order."""
    return read_image(sample)[..., ::-1]


def _desaturate(image: NDArray) -> NDArray:
    """Darken and desaturate `image`, so that thin colored boxes are visible on any background."""
    return (0.35 * image + 0.35 * image.mean(2, keepdims=True)).astype(np.uint8)


def _find_densest_window(sample: Sample) -> NDArray:
    centers, size = sample.boxes.reshape(-1, 2, 2).mean(1), sample.width / _ZOOM_FACTOR
    is_near = (abs(centers[:, None] - centers) < size / 2).all(2)
    return create_window(centers[is_near.sum(1).argmax()], size, sample)


def create_window(center: NDArray, size: float, sample: Sample) -> NDArray:
    """Return the xyxy square of `size` pixels that is nearest to `center` and inside the image of `sample`."""
    corner = np.clip(center - size / 2, 0, [sample.width - size, sample.height - size])
    return np.concatenate((corner, corner + size))


def show_image(
    axes: Axes, image: NDArray, sample: Sample, window: NDArray | None = None, interpolation: str = "auto"
) -> None:
    """Draw `image`, of any resolution, in the pixel coordinates of `sample`, cropped to the xyxy `window`."""
    axes.imshow(image, extent=(0, sample.width, sample.height, 0), zorder=0, interpolation=interpolation)
    if window is not None:
        axes.set(xlim=window[[0, 2]], ylim=window[[3, 1]])
    axes.set_axis_off()


def draw_boxes(
    axes: Axes, boxes: Sequence[Any] | NDArray, color: str, line_style: Any = "-", width: float = 0.9
) -> None:
    """Draw the outline of each xyxy box, `width` points thick."""
    for left, top, right, bottom in boxes:
        axes.add_artist(
            Rectangle((left, top), right - left, bottom - top, fill=False, ec=color, ls=line_style, lw=width, zorder=2)
        )
