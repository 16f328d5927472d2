"""Charts of scores, costs and counts."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd

from repro.report.complexity_tables import measure_run_costs
from repro.report.figures.style import BLUE, COLORS, GRAY, ORANGE, Chart, create_axes
from repro.report.results import Results, get_table
from repro.report.sheet import Paragraphs

_LINE_STYLES, _MARKERS = ("-", "--", ":"), "os^vDPX<>"


def plot_bars(frame: pd.DataFrame, x_label: str, y_label: str, colors: Sequence[str] = (GRAY, *COLORS[1:])) -> Chart:
    """Return a group of labelled bars for each row of `frame`, with one of `colors` for each column."""
    figure, axes = create_axes()
    width = 0.84 / len(frame.columns)
    for index, (name, color) in enumerate(zip(frame, colors, strict=False)):
        positions = [row + (index + 0.5) * width - 0.42 for row in range(len(frame))]
        axes.bar_label(axes.bar(positions, frame[name], width, label=name, color=color), fmt="{:,.0f}", fontsize=6)
    axes.set_xticks(range(len(frame)), frame.index)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(frameon=False)
    return Chart(figure, f"Bar chart of {y_label.lower()} by {x_label.lower()}, for: {'; '.join(frame)}.")


def plot_learning_curves(results: Results, table: str, term: str) -> Chart | Paragraphs:
    """Plot the loss `term` of each row's first seed, for the rows that have that term."""
    curves = {label: pd.DataFrame(records[0]["curve"]) for label, records in results.records(table).items()}
    curves = {label: curve for label, curve in curves.items() if term in curve}
    if not curves:
        missing = [label for label in get_table(table).rows if label not in results.records(table)]
        note = f"No {results.profile.name} record has the {term} loss."
        return Paragraphs(f"{note} {results.describe_missing(table, missing)}" if missing else note)
    figure, axes = create_axes()
    for (label, curve), color, line_style in zip(curves.items(), cycle(COLORS), cycle(_LINE_STYLES), strict=False):
        axes.plot(curve["step"], curve[term], line_style, color=color, label=label)
    axes.set(xlabel="Step", ylabel=f"Weighted {term} loss", title=f"{results.profile.name} profile")
    axes.legend(frameon=False, ncols=2)
    return Chart(figure, f"Line chart of the {term} loss during training, for: {', '.join(curves)}.")


def plot_accuracy_against_latency(results: Results, tables: Sequence[str]) -> Chart | Paragraphs:
    """Plot each distinct row of `tables`, at the input size that it was trained for."""
    frames = (results.frame(table).join(measure_run_costs(results, table)) for table in tables)
    rows = pd.concat(frames).reindex(columns=["ap50", "fps"]).dropna().drop_duplicates()
    if len(rows) < 2:
        return Paragraphs("Too few of these rows have both a score and a measured speed under this profile.")
    figure, axes = create_axes(height=4.4)
    for (label, row), marker in zip(
        rows.sort_values("ap50", ascending=False).iterrows(), cycle(_MARKERS), strict=False
    ):
        color = ORANGE if label == "Kestrel" else GRAY if str(label).startswith("DGF") else BLUE
        axes.scatter(1000 / row["fps"], row["ap50"], 60, color=color, marker=marker, label=label)
    axes.set(xlabel="Milliseconds per frame", ylabel="AP50", title=f"{results.profile.name} profile", xlim=(0, None))
    figure.legend(loc="outside lower center", frameon=False, ncols=3, fontsize=8)
    return Chart(figure, f"Scatter plot of AP50 against milliseconds per frame, for: {'; '.join(rows.index)}.")
