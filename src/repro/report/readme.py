"""The README's tables and figure of findings, generated from the records."""

import re
from pathlib import Path

import pandas as pd

from repro.report.budgets import Budgets
from repro.report.claims import HEADLINES
from repro.report.complexity_tables import measure_run_costs
from repro.report.compute_costs import compute_training_flops
from repro.report.figures.gain_charts import plot_gains
from repro.report.ledger import PAPERS, build_headline_table
from repro.report.model_cards import build_weights_table
from repro.report.overview import build_score_table
from repro.report.sheet import Sheet

FIGURE_PATH = Path("book/_static/gains.png")
_GENERATED_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_KESTREL_BASELINES = {
    "DGF-YOLO, pedestrians": ("beyond-kestrel", "DGF-YOLO"),
    "DGF-YOLO, ten classes": ("beyond-kestrel-all", "DGF-YOLO"),
    "compute-matched YOLO26n with Kestrel's recipe, pedestrians": (
        "beyond-kestrel-tuning",
        "Best control, Kestrel's recipe",
    ),
}


def render_readme(text: str, budgets: Budgets) -> str:
    """Return `text` with the table between each `<!-- generated: NAME -->` and `<!-- end -->` rebuilt."""
    sheets = {
        "scores": build_score_table(budgets),
        "claims": Sheet(pd.concat(build_headline_table(budgets, paper).frame for paper in PAPERS)),
        "kestrel": _build_kestrel_table(budgets),
        "weights": build_weights_table(),
    }
    return _GENERATED_BLOCK.sub(lambda match: f"{match[1]}{sheets[match[2]].to_markdown()}\n{match[3]}", text)


def update_readme(repository_root: Path) -> None:
    """Rewrite the generated tables of README.md, and its figure, from the records."""
    budgets, path = Budgets(), repository_root / "README.md"
    path.write_text(render_readme(path.read_text("utf-8"), budgets), "utf-8")
    chart = plot_gains(budgets, HEADLINES, lambda claim: claim.headline)
    chart.figure.savefig(repository_root / FIGURE_PATH, dpi=110, metadata={"Software": None})


def _build_kestrel_table(budgets: Budgets) -> Sheet:
    labels, rows = [], []
    for name, (table, baseline) in _KESTREL_BASELINES.items():
        for results in budgets.select_complete(table, ["Kestrel", baseline]):
            ap50, gain = results.frame(table)["ap50"], results.gain(table, "Kestrel", baseline)
            seed_note = "" if gain and gain.seed_deviation else ", one seed"
            labels.append(f"Against {name}")
            gflops, records = measure_run_costs(results, table)["gflops"], results.records(table)
            training_ratio = compute_training_flops(records["Kestrel"]) / compute_training_flops(records[baseline])
            rows.append(
                {
                    "Scored under": results.format_title(table),
                    "Kestrel": ap50["Kestrel"],
                    "Baseline": ap50[baseline],
                    "Gain (95 % interval)": f"{gain}{seed_note}",
                    "Inference FLOPs": f"{gflops['Kestrel'] / gflops[baseline]:.2f}x",
                    "Training FLOPs": f"{training_ratio:.2f}x",
                }
            )
    return Sheet(pd.DataFrame(rows, labels))
