"""The commands for one model: `info`, `train`, `val`, `predict`, `track` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import repro
from repro.cli.output import Data, Json, format_table, parse_assignments, print_result
from repro.cli.scoring_commands import Report, summarize_val_analysis
from repro.errors import ReproError
from repro.models.model_yaml import is_yaml_name
from repro.models.pretrained import DEFAULT_WEIGHTS, list_pretrained_weights
from repro.models.registry import MODELS

Name = Annotated[str, typer.Argument(metavar="MODEL", help="A model's name, a model YAML file or a checkpoint.")]
Weights = Annotated[str, typer.Argument(help="A checkpoint, a run directory, an exported model or shipped weights.")]
Source = Annotated[
    str | None,
    typer.Argument(help=f"An image, a directory or a video. If it is given alone, {DEFAULT_WEIGHTS} is used."),
]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Settings as in Python, such as imgsz=1024.")
]
Options = Annotated[
    list[str] | None, typer.Option("--option", "-o", metavar="NAME=VALUE", help="An option of the model's builder.")
]
Task = Annotated[str | None, typer.Option(help="all, or pedestrian to merge the person classes and drop the rest.")]


def info(model: Name, classes: int | None = None, option: Options = None, as_json: Json = False) -> None:
    """Count a model's parameters, and its GFLOPs at 640 x 640."""
    from repro.models.complexity import measure_complexity

    defaults = {"classes": classes} if classes is not None and (model in MODELS or is_yaml_name(model)) else {}
    network = repro.load(model, **parse_assignments(option, **defaults)).get_network("info")
    print_result({"model": model, "classes": network.nc, **measure_complexity(network)._asdict()}, as_json)


def train(
    model: Name,
    settings: Settings = None,
    data: Data = None,
    profile: Annotated[str | None, typer.Option(help="Use this profile's recipe for the model.")] = None,
    task: Task = "all",
    option: Options = None,
    as_json: Json = False,
) -> None:
    """Train a model on a dataset. Repeating an interrupted command resumes it."""
    loaded = repro.load(model, **parse_assignments(option))
    metrics = loaded.train(**parse_assignments(settings, data=data, task=task, profile=profile))
    _report_scores(
        loaded.ckpt_path, metrics, "val", as_json, {"save_dir": loaded.trainer and str(loaded.trainer.save_dir)}
    )


def val(
    weights: Weights,
    settings: Settings = None,
    data: Data = None,
    split: str = "val",
    task: Task = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint on a split, under every protocol that applies, with AP by size and errors by type."""
    arguments = parse_assignments(settings, data=data, split=split, task=task, report=report)
    metrics = load_trained(weights).val(**arguments)
    _report_scores(weights, metrics, arguments["split"], as_json, *summarize_val_analysis(metrics))


def predict(weights: Weights, source: Source = None, settings: Settings = None, as_json: Json = False) -> None:
    """Detect and count objects. Images, labels, a CSV and a JSON go to runs/predict; tile=true slices large images."""
    _run_inference("predict", weights, source, settings, as_json)


def track(weights: Weights, source: Source = None, settings: Settings = None, as_json: Json = False) -> None:
    """Track and count objects in a video or a directory of frames. The output goes to runs/track."""
    _run_inference("track", weights, source, settings, as_json)


def export(
    weights: Weights,
    settings: Settings = None,
    format: Annotated[str, typer.Option(help="onnx or openvino.")] = "onnx",
    as_json: Json = False,
) -> None:
    """Export a model for another runtime, beside its checkpoint."""
    path = load_trained(weights).export(**parse_assignments(settings, format=format))
    print_result({"path": path}, as_json, path)


def load_trained(weights: str) -> Any:
    """Load `weights`. Here an architecture's name means its shipped weights, not an untrained network."""
    if weights in MODELS and Path(weights).exists():
        weights = str(Path(weights).absolute())
    elif weights in MODELS and (weights := f"{weights}-visdrone") not in list_pretrained_weights():
        raise ReproError(
            f"That model has no weights yet. Train it, or use one of: {', '.join(list_pretrained_weights())}."
        )
    elif weights not in list_pretrained_weights() and not Path(weights).exists():
        raise ReproError(
            f"There is no file {weights}. The shipped weights are: {', '.join(list_pretrained_weights())}."
        )
    return repro.load(weights)


def _run_inference(mode: str, weights: str, source: str | None, settings: list[str] | None, as_json: bool) -> None:
    if source is None or ("=" in source and not Path(source).exists()):
        weights, source, settings = DEFAULT_WEIGHTS, weights, [source, *(settings or ())] if source else None
    if not Path(source).exists():
        raise ReproError(f"There is no image, directory or video {source}.")
    model = load_trained(weights)
    from repro.api.settings import PredictSettings, TrackSettings, parse_settings

    arguments = parse_assignments(settings, save=True, save_conf=True, count_tracks=True, project="runs", name=mode)
    parsed = parse_settings(TrackSettings if mode == "track" else PredictSettings, arguments)
    if parsed.embed:
        raise ReproError("embed returns tensors, so it is available only in Python.")
    results = getattr(model, mode)(Path(source), **{"save_txt": parsed.save} | arguments | {"stream": True})
    frames = [{"source": result.path, "boxes": len(result)} for result in results]
    directory = model.output_directory and str(model.output_directory.path)
    unit = model.predictor.job.counter.unit
    table = format_table([{"class": name, unit: f"{count:,}"} for name, count in model.counts.items() if count])
    text = f"{table}\n{sum(frame['boxes'] for frame in frames):,} boxes in {len(frames):,} frames".lstrip()
    report = {"folder": directory, "frames": frames, "counted": unit, "counts": model.counts}
    print_result(report, as_json, f"{text}; see {directory}" if directory else text)


def _report_scores(
    weights: str | None,
    metrics: Any,
    split: str,
    as_json: bool,
    analysis: dict[str, Any] | None = None,
    analysis_text: str = "",
) -> None:
    protocols = metrics.scores["protocols"] if metrics else {}
    rows = [
        {"split": split, "protocol": name, "cap": metrics.scores["effective_caps"][name]}
        | {key: scores.get(key) for key in ("ap50", "ap")}
        for name, scores in protocols.items()
    ]
    text = f"{format_table(rows)}\n{analysis_text}Weights: {weights or 'not saved'}".lstrip()
    print_result({"weights": weights, "scores": rows} | (analysis or {}), as_json, text)
