"""Kestrel's results against DGF-YOLO's, and against the goals that were set before it was designed."""

from collections.abc import Iterator

import pandas as pd

from repro.papers.beyond import COMPUTE_MATCHED_BASELINES
from repro.report.complexity_tables import measure_run_costs
from repro.report.gains import compute_gain_interval
from repro.report.model_cards import load_stage_records, summarize_stages
from repro.report.results import Results
from repro.report.sheet import DASH, HEADINGS, Sheet

_HALF_COST = {"gflops": 0.5, "params_m": 0.5, "fps": 2.0}


def find_best_baseline(results: Results) -> str:
    """Return the label of the compute-matched baseline with the highest AP50."""
    scores = results.frame("beyond-kestrel")["ap50"]
    return max(COMPUTE_MATCHED_BASELINES, key=lambda label: scores.get(label, -1))


def build_goal_table(results: Results) -> Sheet:
    """Return each goal with its measured value and verdict under the profile of `results`."""
    control = find_best_baseline(results)
    control_name = f" ({control.partition(',')[0]})" if control in results.records("beyond-kestrel") else ""
    goals = {
        "DGF-YOLO, pedestrians": ("beyond-kestrel", "DGF-YOLO", 10, _HALF_COST),
        "DGF-YOLO, ten classes": ("beyond-kestrel-all", "DGF-YOLO", 10, _HALF_COST),
        "SMFF-YOLO, ten classes": ("beyond-kestrel-all", "SMFF-YOLO", 5, {"gflops": 0.5}),
        f"The best compute-matched baseline{control_name}": ("beyond-kestrel", control, 3, {"fps": 1.0}),
        "The same, with Kestrel's recipe": ("beyond-kestrel-tuning", "Best control, Kestrel's recipe", 3, {}),
    }
    rows = {f"{name}: {metric}": cells for name, goal in goals.items() for metric, cells in _judge_goal(results, *goal)}
    note = "A gain is in points; Low and High bound its 95 % interval. A cost is Kestrel's over the baseline's."
    return Sheet(
        pd.DataFrame.from_dict(rows, "index", columns=["Goal", "Measured", "Low", "High", "Verdict"]),
        (note, *results.describe_gains("beyond-kestrel")),
        prose=True,
        title=results.format_title("beyond-kestrel"),
        name=f"kestrel-goals-{results.profile.name}",
    )


def build_stage_table(protocol: str = "ultralytics") -> Sheet:
    """Return `dgf-yolo-visdrone` and each stage of `kestrel-visdrone-cpu`, with the training compute to its end."""
    baseline_stages, kestrel_stages = map(load_stage_records, ("dgf-yolo-visdrone", "kestrel-visdrone-cpu"))
    rows = {"DGF-YOLO": summarize_stages(baseline_stages, protocol)}
    for number, stage in enumerate(kestrel_stages, 1):
        row = summarize_stages(kestrel_stages[:number], protocol)
        replicates, baseline_replicates = (
            [record["scores"]["test"]["bootstrap"][protocol]["ap50"]] for record in (stage, baseline_stages[-1])
        )
        row["Gain"] = row["AP50, test-dev"] - rows["DGF-YOLO"]["AP50, test-dev"]
        row["Low"], row["High"] = compute_gain_interval(replicates, baseline_replicates, None)
        rows[f"Kestrel, stage {number}"] = row
    notes = (
        "Gain is in AP50 points over DGF-YOLO on test-dev. Each row has one seed, so its 95 % interval, from Low to "
        "High, covers only the sampling of scenes.",
        "Compute includes the earlier stages. It is 3 times the forward FLOPs of every training input, or CPU time.",
    )
    title = f"{baseline_stages[-1]['profile']} profile, ten classes, {protocol} protocol"
    frame = pd.DataFrame.from_dict(rows, "index")
    return Sheet(frame, notes, title=title, name="kestrel-stages", signed=("Gain", "Low", "High"))


def _judge_goal(
    results: Results, table: str, baseline: str, min_gain: float, cost_ratios: dict[str, float]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield (metric, (goal, measured, low, high, verdict)) for AP50 and for each of `cost_ratios`."""
    if not (gain := results.gain(table, "Kestrel", baseline)):
        yield "AP50", (f"+{min_gain}", DASH, DASH, DASH, "not run")
        return
    verdict = "met" if gain.points >= min_gain else "missed"
    if gain.low <= min_gain <= gain.high:
        verdict += ", not significantly"
    yield "AP50", (f"+{min_gain}", *(f"{value:+z.1f}" for value in gain[:3]), verdict)
    costs = measure_run_costs(results, table)
    for name, goal in cost_ratios.items():
        ratio, is_minimum = costs[name]["Kestrel"] / costs[name][baseline], name == "fps"
        verdict = "met" if (ratio >= goal if is_minimum else ratio <= goal) else "missed"
        outcome = (DASH, DASH, DASH, "not measured") if pd.isna(ratio) else (f"{ratio:.2f}", DASH, DASH, verdict)
        yield HEADINGS[name].removesuffix(" (M)"), (f"{goal:g} or {'more' if is_minimum else 'less'}", *outcome)
