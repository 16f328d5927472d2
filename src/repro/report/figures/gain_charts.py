"""Plots of our gains, with their intervals, beside the published gains."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repro.papers import TABLES
from repro.report.budgets import Budgets
from repro.report.claims import Claim
from repro.report.compute_costs import compute_published_flops, compute_training_flops
from repro.report.figures.style import BLACK, BLUE, GRAY, GREEN, PINK, RED, Chart, create_axes
from repro.report.ledger import Verdict, judge_claim
from repro.report.results import Results

_PUBLISHED_STYLE: dict[str, Any] = {"marker": "D", "color": BLACK, "ms": 4.5, "ls": "none", "label": "Published"}
_PROFILE_STYLES = {"gpu": (RED, "s"), "workstation": (GREEN, "^"), "paper": (PINK, "v")}  # the others are blue circles
_PANEL_COLUMNS = 3


class _Interval(NamedTuple):
    """One of our gains, with the arguments of `errorbar` that draw it."""

    points: float
    low: float
    high: float
    style: dict[str, Any]

    @property
    def error_lengths(self) -> list[list[float]]:
        """A percentile interval need not contain the point estimate, and Matplotlib rejects a negative length."""
        return [[max(self.points - self.low, 0)], [max(self.high - self.points, 0)]]


class _ForestRow(NamedTuple):
    label: str
    published_gain: float  # NaN if the paper has none
    intervals: list[_Interval]
    group: str = ""


def plot_gains(
    budgets: Budgets, claims: Sequence[Claim], get_label: Callable[[Claim], str] = lambda claim: claim.comparison
) -> Chart:
    """Return a forest plot with one row per claim, labelled by `get_label`, and one interval per profile."""
    rows = [
        _ForestRow(
            get_label(claim),
            claim.published_gain,
            [_build_interval(verdict) for verdict in judge_claim(budgets, claim)],
            f"{claim.table.partition('-')[0].upper()}-YOLO",
        )
        for claim in claims
    ]
    return _plot_forest(rows, "AP50")


def plot_gain_frame(results: Results, table: str, gains: pd.DataFrame, metric: str = "AP50") -> Chart:
    """Return a forest plot of `gains` in points of `metric`, from the columns Ours, Low, High and, if any, Paper."""
    style = _get_style(results, table, has_seed_variance=results.pool_seed_deviation(table) is not None)
    rows = [
        _ForestRow(str(label), row.get("Paper", math.nan), [_Interval(row["Ours"], row["Low"], row["High"], style)])
        for label, row in gains.iterrows()
    ]
    return _plot_forest(rows, metric)


def plot_gains_against_compute(budgets: Budgets, claims: Sequence[Claim]) -> Chart:
    """Return a panel per headline claim: each profile's gain at its training compute, and the paper's at its own."""
    row_count = math.ceil(len(claims) / _PANEL_COLUMNS)
    figure = Figure((7.5, 0.9 + 1.75 * row_count), layout="constrained")
    for index, claim in enumerate(claims):
        axes = figure.add_subplot(row_count, _PANEL_COLUMNS, index + 1, xscale="log", xmargin=0.12, ymargin=0.12)
        axes.axhline(0, color=GRAY, linewidth=0.8)
        axes.axhline(claim.published_gain, color=BLACK, linewidth=0.6, linestyle=":")
        axes.plot(compute_published_flops(TABLES[claim.table], claim.row), claim.published_gain, **_PUBLISHED_STYLE)
        for verdict in judge_claim(budgets, claim):
            flops = compute_training_flops(verdict.results.records(claim.table)[claim.row])
            interval = _build_interval(verdict)
            axes.errorbar(flops, interval.points, yerr=interval.error_lengths, **interval.style)
        axes.set_title(textwrap.fill(claim.headline, 32), fontsize=8)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(which="both", labelsize=7)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Training compute (FLOPs)", fontsize=9)
    figure.supylabel("Gain in AP50 points, with our 95 % interval", fontsize=9)
    _add_legend(figure)
    headlines = "; ".join(claim.headline for claim in claims)
    return Chart(figure, f"Plots of AP50 gain against training compute, published and ours, for: {headlines}.")


def _plot_forest(rows: Sequence[_ForestRow], metric: str) -> Chart:
    row_height = 0.3 + 0.1 * max(len(row.intervals) for row in rows)
    figure, axes = create_axes(height=1.3 + row_height * len(rows))
    axes.axvline(0, color=GRAY, linewidth=0.8)
    for index, row in enumerate(rows):
        if index % 2 == 0:
            axes.axhspan(index - 0.5, index + 0.5, color=GRAY, alpha=0.1, linewidth=0)
        spacing = 0.7 / (len(row.intervals) + 1)
        y = index - spacing * len(row.intervals) / 2
        if not math.isnan(row.published_gain):
            axes.plot(row.published_gain, y, **_PUBLISHED_STYLE)
        for offset, interval in enumerate(row.intervals, 1):
            axes.errorbar(interval.points, y + offset * spacing, xerr=interval.error_lengths, **interval.style)
    groups = [row.group for row in rows]
    for group in dict.fromkeys(groups) if len(set(groups)) > 1 else ():
        top = groups.index(group) - 0.5
        axes.axhline(top, color=BLACK, linewidth=0.8)
        y, transform = top + groups.count(group) / 2, axes.get_yaxis_transform()
        axes.text(1.01, y, group, transform=transform, rotation=-90, va="center", weight="bold")
    axes.set_yticks(range(len(rows)), [textwrap.fill(row.label, 38) for row in rows], fontsize=9)
    axes.set(xlabel=f"Gain in {metric} points, with our 95 % interval", ylim=(len(rows) - 0.5, -0.5))
    _add_legend(figure)
    labels = "; ".join(row.label for row in rows)
    return Chart(figure, f"Forest plot of {metric} gains, with our intervals, for: {labels}.")


def _build_interval(verdict: Verdict) -> _Interval:
    gain = verdict.gain
    style = _get_style(verdict.results, verdict.claim.table, has_seed_variance=gain.seed_deviation is not None)
    return _Interval(gain.points, gain.low, gain.high, style)


def _get_style(results: Results, table: str, has_seed_variance: bool) -> dict[str, Any]:
    """Each profile has one color and marker. The marker is hollow if the interval omits seed variance."""
    color, marker = _PROFILE_STYLES.get(results.profile.name, (BLUE, "o"))
    label = ("NOT EVIDENCE: " if results.profile.generated else "") + results.format_title(table)
    style = {"color": color, "marker": marker, "ms": 4.5, "ls": "none", "elinewidth": 1.2, "label": label}
    return style if has_seed_variance else style | {"mfc": "white", "label": f"{label}, one seed"}


def _add_legend(figure: Figure) -> None:
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=2, frameon=False, fontsize=8)
