"""Architecture figures, drawn from the real modules with the shapes of a real call."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import nn

from repro.models.detector import Detector
from repro.report.figures.flow import describe_module, trace_module
from repro.report.figures.style import BLUE, GRAY, GREEN, ORANGE, SKY, Chart

_COLUMN_TITLES = ("Backbone", "Top-down", "Bottom-up", "Heads")
_TIMES = " \N{MULTIPLICATION SIGN} "


def draw_module(module: nn.Module, shape: tuple[int, ...], units: tuple[type, ...] = ()) -> Chart:
    """Draw the graph of `trace_module` from top to bottom, with output shapes. Steps with parameters are shaded."""
    steps, depths = trace_module(module, shape, units), [0]
    for step in steps[1:]:
        depths.append(1 + max(depths[source] for source in step.sources))

    # `x` is keyed by (step, depth). An output that is read at a greater depth reserves a position in each row between.
    last_use_depth = {
        source: depths[index]
        for index, step in sorted(enumerate(steps), key=lambda s: depths[s[0]])
        for source in step.sources
    }
    x = {(0, 0): 0.0}
    for depth in range(1, max(depths) + 1):
        preferred_x = {
            i: fmean(x[s, depth - 1] for s in step.sources) for i, step in enumerate(steps) if depths[i] == depth
        }
        preferred_x |= {i: x[i, depth - 1] - 1e-3 for i, end in last_use_depth.items() if depths[i] < depth < end}
        order = sorted(preferred_x, key=preferred_x.__getitem__)
        widths = np.array([1.0 if depths[index] == depth else 0.25 for index in order])
        x |= {
            (i, depth): position
            for i, position in zip(order, widths.cumsum() - widths / 2 - widths.sum() / 2, strict=True)
        }

    half_width = max(map(abs, x.values())) + 0.55
    figure, axes = _create_canvas(
        max(2.9 * half_width, 3), 0.62 * (max(depths) + 1), (-half_width, half_width), (max(depths) + 0.5, -0.5)
    )
    for index, step in enumerate(steps):
        label = f"{step.label}\n{_TIMES.join(map(str, step.shape))}"
        _draw_box(axes, (x[index, depths[index]], depths[index]), label, SKY if step.has_parameters else "white")
        for source in step.sources:
            path = [(x[source, depths[source]], depths[source] + 0.29)]
            path += [
                (x[source, d], d + edge) for d in range(depths[source] + 1, depths[index]) for edge in (-0.29, 0.29)
            ]
            axes.plot(*zip(*path, strict=True), color="#555555", linewidth=0.8)
            _draw_arrow(axes, path[-1], (x[index, depths[index]], depths[index] - 0.29))
    labels = ", ".join(step.label for step in steps)
    return Chart(figure, f"Diagram of {type(module).__name__}. Its steps are: {labels}.")


def draw_network(network: Detector, image_size: int = 640, columns: range = range(4)) -> Chart:
    """Draw a row per stride, and a box per run of consecutive layers at that stride, with its output shape."""
    *layers, head = _trace_output_shapes(network, image_size)
    grid_positions: dict[int, tuple[int, int]] = {}  # a layer's column and row
    column, previous_height = 0, image_size
    for layer, shape in layers:
        starts_next_column = (
            shape[1] > previous_height,
            shape[1] < previous_height,
            isinstance(layer.f, int) and layer.f != -1,
            False,
        )
        column, previous_height = column + starts_next_column[column], shape[1]
        grid_positions[layer.i] = column, int(np.log2(image_size / shape[1]))
    boxes, edges = defaultdict(list), set()
    for layer, shape in layers:
        boxes[grid_positions[layer.i]].append((_get_layer_name(layer), shape))
        sources = layer.f if isinstance(layer.f, list) else [layer.f]
        edges |= {(grid_positions[s % layer.i if s < 0 else s], grid_positions[layer.i]) for s in sources if layer.i}
    heads = {grid_positions[source][1]: source for source in head[0].f[: len(network.stride)]}
    for row, source in heads.items():
        boxes[end := (3, row)].append((describe_module(head[0]), ()))
        edges.add((grid_positions[source], end))

    boxes = defaultdict(list, {position: contents for position, contents in boxes.items() if position[0] in columns})
    rows = sorted({row for _, row in boxes})
    limits = (columns[0] - 0.55, columns[-1] + 0.45), (rows[-1] + 0.6, rows[0] - 0.75)
    figure, axes = _create_canvas(1.85 * len(columns), 1.25 * len(rows) + 0.4, *limits)
    text_boxes = {
        position: _draw_box(axes, position, _format_box_label(contents), (GRAY, SKY, ORANGE, GREEN)[position[0]])
        for position, contents in boxes.items()
    }
    for start, end in sorted(edges):
        if start != end and start in text_boxes and end in text_boxes:
            patches = {"patchA": text_boxes[start].get_bbox_patch(), "patchB": text_boxes[end].get_bbox_patch()}
            skips_column = any((between, start[1]) in text_boxes for between in range(start[0] + 1, end[0]))
            _draw_arrow(axes, start, end, connectionstyle=f"arc3,rad={-0.33 * skips_column}", **patches)
    for index in columns:
        axes.text(index, rows[0] - 0.6, _COLUMN_TITLES[index], ha="center", fontsize=9, color=BLUE, weight="bold")
    for row in rows:
        axes.text(columns[0] - 0.5, row, f"stride {2**row}", rotation=90, va="center", fontsize=7)
    name, strides = network.description["model"], ", ".join(str(2**row) for row in heads)
    return Chart(
        figure,
        f"Diagram of {name}'s {len(layers)} layers at an input of {image_size}, with heads at strides {strides}.",
    )


def _trace_output_shapes(network: Detector, image_size: int) -> list[tuple[Any, tuple[int, ...]]]:
    shapes: list[tuple[int, ...]] = []

    def record_shape(module: nn.Module, inputs: Any, output: Any) -> None:
        shapes.append(tuple((output[0] if isinstance(output, tuple) else output).shape[1:]))

    with ExitStack() as hooks, torch.no_grad():
        for layer in network.model:
            hooks.enter_context(layer.register_forward_hook(record_shape))
        network.eval().predict(next(network.parameters()).new_zeros(1, 3, image_size, image_size))
    return list(zip(network.model, shapes, strict=True))


def _get_layer_name(layer: nn.Module) -> str:
    return {"Index": "", "ELANSW": "ELAN-SW"}.get(type(layer).__name__, describe_module(layer))


def _format_box_label(contents: list[tuple[str, Any]]) -> str:
    shapes = [_TIMES.join(map(str, shape)) for _, shape in contents if shape]
    return "\n".join([name for name, _ in contents if name] + shapes[-1:])


def _create_canvas(width: float, height: float, x_limits: tuple, y_limits: tuple) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=x_limits, ylim=y_limits)
    axes.set_axis_off()
    return figure, axes


def _draw_box(axes: Axes, position: tuple[float, float], label: str, color: str) -> Text:
    frame = {"boxstyle": "round,pad=0.3", "facecolor": to_rgba(color, 0.3), "edgecolor": "#555555", "linewidth": 0.7}
    return axes.text(*position, label, ha="center", va="center", fontsize=7.5, bbox=frame)


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], **style: Any) -> None:
    line = {"arrowstyle": "-|>", "color": "#555555", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=line | style, zorder=4)
