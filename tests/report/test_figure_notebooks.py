"""The figures that a notebook draws in its own cells, under parameters that nbval does not try."""

import pandas as pd
import pytest
from matplotlib.colors import to_hex

from repro.report import Budgets
from repro.report.figures.qualitative import MISSING_DATA_NOTE, OUTCOME_STYLES, QualitativeResults


def test_figure_4_follows_the_printed_rule_and_not_the_stated_one(run_cells):
    counts = run_cells("dgf/figure4")["counts"]
    assert counts["Ours, printed rule"].tolist() == counts["Paper"].tolist()
    assert counts["Ours, stated rule"].tolist() == [33_883 + 43_624, 24_050, 4_568, 271]


def test_figure_9_inverts_costs_and_finds_the_pareto_front(run_cells, write_record):
    notebook = run_cells("dgf/figure9", profile="paper")
    assert list(notebook["frames"]) == ["Paper"]
    frame = pd.DataFrame({"ap50": [10, 20, 50], "gflops": [1, 4, 5], "params_m": [3, 2, 1]})
    expected = {"ap50": [0, 0.25, 1], "gflops": [1, 0.25, 0], "params_m": [0, 0.5, 1]}
    assert notebook["normalize_columns"](frame).to_dict("list") == expected
    front = notebook["find_pareto_front"](notebook["frames"]["Paper"])
    assert front.index.tolist() == ["Baseline", "A", "AB", "ABD", "ABCD"]


def test_figure_9_uses_its_parameters(run_cells, write_record):
    for label, ap50 in {"A": 40.0, "ABCD": 44.0}.items():
        for seed in (0, 1):
            write_record("paper", "dgf-table2", label, ap50 + seed, seed, ("ultralytics", "yolov12"), test_ratio=0.5)
    frames = run_cells("dgf/figure9", profile="paper", seeds=1, split="val", protocol="ultralytics")["frames"]
    assert frames["Ours: paper profile, val, ultralytics protocol"]["ap50"].tolist() == [40, 44]


@pytest.mark.parametrize("paper", ["dgf", "smff"])
def test_qualitative_results_run_without_records(run_cells, workspace, paper):
    assert run_cells(f"{paper}/qualitative-results", profile="paper")["counts"].empty


@pytest.mark.parametrize("name", ["dgf-figure10", "smff-figure9"])
def test_recorded_outcomes_cover_the_ground_truth_and_are_drawn_only_with_the_data(real_data, name):
    figure = QualitativeResults(Budgets("laptop", data=real_data), name)
    counts, (sample,) = figure.count_outcomes(), figure.samples.values()
    assert set(counts["True positives"] + counts["False negatives"]) == {len(sample.boxes)}
    assert figure.draw().has_dataset_image
    assert QualitativeResults(Budgets("laptop"), name).draw() is MISSING_DATA_NOTE


def test_figure_3_and_the_guidance_map_are_drawn_from_the_data(run_cells, real_data):
    notebook = run_cells("dgf/qualitative-results", profile="laptop", data=real_data)
    chart = notebook["draw_degradation"](*notebook["samples"].values())
    assert list(chart._repr_mimebundle_()[0]) == ["image/jpeg"]
    widths = [float(axes.get_title().split()[-1]) for axes in chart.figure.axes[2:]]
    assert widths[1:] == pytest.approx([widths[0] / stride for stride in (4, 8, 16, 32)], abs=0.1)
    axes = notebook["figure10"].draw({"guidance": notebook["draw_guidance_map"]}).figure.axes[-1]
    assert 0 < axes.images[0].get_array().max() <= 1


def test_an_outcome_has_one_color_in_the_boxes_and_in_the_bars(run_cells, real_data):
    notebook = run_cells("smff/qualitative-results", profile="laptop")
    bar_axes = notebook["plot_outcome_counts"](notebook["counts"]).figure.axes[0]
    colors = {bars.get_label(): to_hex(bars[0].get_facecolor()) for bars in bar_axes.containers}
    assert list(colors) == list(OUTCOME_STYLES)
    assert len(set(colors.values())) == 3

    figure = QualitativeResults(Budgets("laptop", data=real_data), "smff-figure9")
    first_model_zoom = figure.draw().figure.axes[3]
    box_colors = [to_hex(box.get_edgecolor()) for box in first_model_zoom.patches]
    assert {name: box_colors.count(color) for name, color in colors.items()} == figure.count_outcomes().iloc[
        0
    ].to_dict()
