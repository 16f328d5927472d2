"""The facts of each set of shipped weights, from the published records of their training."""

import math

import pandas as pd

from repro.errors import ReproError
from repro.models.checkpoint import read_metadata
from repro.models.pretrained import list_pretrained_weights
from repro.papers import TABLES
from repro.papers.shipped_weights import CPU_CHAINS, WEIGHT_SOURCES, get_weight_source
from repro.report import captions
from repro.report.complexity_tables import describe_fps, load_fps, measure_record_costs
from repro.report.compute_costs import compute_training_flops
from repro.report.overview import DGF_ROWS
from repro.report.results import load_published
from repro.report.sheet import HEADINGS, Sheet
from repro.runs.profile import load_profile
from repro.runs.run import Run
from repro.runs.store import BUNDLED_RESULTS_DIRECTORY, Record, read_record


def load_stage_records(name: str) -> list[Record]:
    """Return the published record of each stage of the weights `name`, shipped or not, in order."""
    source = get_weight_source(name)
    directory, profile = BUNDLED_RESULTS_DIRECTORY / source.profile, load_profile(source.profile)
    records = []
    for table in source.table.list_stages():
        run = table.build_run(source.label, profile)
        data = read_record(directory / f"data-{run.dataset}.json")
        if not (record := data and read_record(directory / f"{run.compute_key(data['fingerprint'])}.json")):
            raise ReproError(f"The stage {table.name} of {name} has no published record. Run: repro weights {name}")
        records.append(record)
    return records


def format_training_time(records: list[Record]) -> str:
    """Return the total training time of `records`: wall time under a GPU profile, and otherwise CPU time."""
    if load_profile(records[0]["profile"]).requires_gpu:
        return f"{sum(record['timing']['train_s'] for record in records) / 60:.0f} GPU-minutes"
    return f"{sum_core_minutes(records):.0f} core-minutes"


def sum_core_minutes(records: list[Record]) -> float:
    """Return the total training time of `records`."""
    return float(sum(record["timing"]["train_core_s"] for record in records) / 60)


def summarize_stages(stages: list[Record], protocol: str) -> dict[str, float]:
    """Return the total training compute of `stages`, and the scores of the last."""
    scores = stages[-1]["scores"]
    return {
        "Core-minutes": round(sum_core_minutes(stages)),
        "Training TFLOPs": round(sum(compute_training_flops([stage]) for stage in stages) / 1e12),
        "AP50, val": scores["val"]["protocols"][protocol]["ap50"],
        "AP50, test-dev": scores["test"]["protocols"][protocol]["ap50"],
    }


class ModelCard:
    """Tables that describe the shipped weights `name`.

    Attributes:
        stages: The published record of each stage of their training, in order.
        costs: The result of `measure_record_costs` for the last stage.
        training_time: That of all stages, as text with its unit.
    """

    def __init__(self, name: str) -> None:
        self.name, self.metadata = name, read_metadata(list_pretrained_weights()[name])
        self.stages = load_stage_records(name)
        self.costs = measure_record_costs(self.stages[-1], self.metadata["classes"], load_fps())
        self.training_time = format_training_time(self.stages)

    def build_summary(self) -> Sheet:
        """Return the network, its data, its cost and its terms."""
        record, costs = self.stages[-1], self.costs
        options = "".join(f", {name}={value}" for name, value in record["run"]["options"].items())
        facts = {
            "Network": f"{record['run']['model']}{options}; {costs['params_m']:.2f} M parameters",
            "Classes": ", ".join(self.metadata["names"]),
            "Data": f"{record['data']['images']['train']:,} images of VisDrone's train split",
            "Training": f"{self.training_time} on {record['hardware']['device']}",
            "Records": ", ".join(f"{stage['profile']}/{stage['key']}" for stage in self.stages),
            "Speed": "{fps:.1f} FPS and {gflops:.1f} GFLOPs on a 16:9 frame of {Image size} px".format_map(costs),
            "Terms": self.metadata["terms"],
        }
        frame = pd.DataFrame({self.name: facts})
        return Sheet(frame, tuple(describe_fps()), prose=True, name=f"{self.name}-summary")

    def build_recipe_table(self) -> Sheet:
        """Return each stage's values of the settings that any stage changes from `Recipe`'s defaults."""
        recipes = [Run.model_validate(stage["run"]).recipe for stage in self.stages]
        names = list(dict.fromkeys(name for recipe in recipes for name in recipe.model_dump(exclude_defaults=True)))
        columns = {
            f"Stage {number}": [str(getattr(recipe, name)) for name in names]
            for number, recipe in enumerate(recipes, 1)
        }
        frame = pd.DataFrame(columns, names)
        note = f"Settings at their defaults are omitted. To train again: repro weights {self.name} --data datasets"
        return Sheet(frame, (note,), title=f"{self.name}, recipe", name=f"{self.name}-recipe")

    def build_class_tables(self) -> list[Sheet]:
        """Return, for each scored split, each class's AP50 and AP under every protocol."""
        record, sheets = self.stages[-1], []
        for split, scores in record["scores"].items():
            columns = {}
            for protocol, overall in scores["protocols"].items():
                rows = {"All": overall} | (overall["per_class"] if len(overall["per_class"]) > 1 else {})
                for metric in ("ap50", "ap"):
                    columns[protocol, HEADINGS[metric]] = {name: row[metric] for name, row in rows.items()}
            title = (
                f"{self.name}, {record['profile']} profile, {captions.format_split(record['run']['dataset'], split)}"
            )
            note = f"In percent, on {scores['images']:,} images, before the weights were rounded to half precision."
            sheets.append(Sheet(pd.DataFrame(columns), (note,), title=title, name=f"{self.name}-{split}"))
        return sheets


def build_weights_table() -> Sheet:
    """Return the AP50, training time and speed of all shipped weights, beside DGF-YOLO's published AP50."""
    published_ap50 = {
        TABLES[table].task: load_published(table)["ap50"][label]
        for table, label in DGF_ROWS.values()
        if TABLES[table].rows[label].model == "dgf-yolo"
    }
    rows = {}
    for card in map(ModelCard, WEIGHT_SOURCES):
        record = card.stages[-1]
        ap50 = {split: scores["protocols"]["ultralytics"]["ap50"] for split, scores in record["scores"].items()}
        rows[card.name] = {
            "Profile": record["profile"],
            "Ours, val": ap50["val"],
            "Ours, test-dev": ap50.get("test", math.nan),
            "Paper, DGF-YOLO": published_ap50[record["run"]["task"]],
            "Training": card.training_time,
            "fps": card.costs["fps"],
        }
    notes = ("AP50 in percent; ours is under the ultralytics protocol.", *describe_fps())
    return Sheet(pd.DataFrame.from_dict(rows, "index"), notes, name="shipped-weights")


def build_chain_table() -> Sheet:
    """Return the input size, cumulative training time and AP50 of each stage of Kestrel's CPU chains."""
    rows = {}
    for name in CPU_CHAINS:
        stages = load_stage_records(name)
        for number, stage in enumerate(stages, 1):
            if stage["run"]["task"] == stages[-1]["run"]["task"]:
                summary = summarize_stages(stages[:number], "ultralytics")
                rows[f"{name}, stage {number}"] = {"Image size": stage["run"]["recipe"]["imgsz"]} | summary
    frame = pd.DataFrame.from_dict(rows, "index").drop(columns="Training TFLOPs")
    note = "Core-minutes are of training, and include the earlier stages. Both chains start with the same stage."
    title = "workstation profile, ultralytics protocol"
    return Sheet(frame, (note,), title=title, name="kestrel-cpu-chains")
