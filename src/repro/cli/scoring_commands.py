"""`repro score` and `repro levels`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from repro.cli.data_commands import Dataset
from repro.cli.output import Data, Json, format_table, print_result, require_data

Report = Annotated[Path | None, typer.Option(help="Write the whole analysis to this self-contained HTML file.")]
Missing = Annotated[
    str | None, typer.Option(help="For images without results: refuse, count them as empty, or skip them.")
]
FirstClass = Annotated[int | None, typer.Option(help="The id of the detector's first class.")]
ClassNames = Annotated[
    str | None, typer.Option(help="The detector's classes, comma-separated, if their order is not the dataset's.")
]
Verify = Annotated[
    bool, typer.Option(help="Reject detections that fit only another class numbering, column order or image.")
]


def score(
    detections: Annotated[Path, typer.Argument(help="A directory or zip of VisDrone or YOLO text, or COCO JSON.")],
    data: Data = None,
    split: Annotated[str, typer.Option(help="train, val or test. [default: val, or test for UAVDT]")] = "",
    protocol: Annotated[
        str, typer.Option(help="visdrone, coco, ultralytics, yolov12 or uavdt. [default: the dataset's, else coco]")
    ] = "",
    task: Annotated[str, typer.Option(help="all, or pedestrian for people as the only class.")] = "all",
    dataset: Dataset = None,
    baseline: Annotated[Path | None, typer.Option(help="Another model's detections, to compare with.")] = None,
    missing: Missing = None,
    first_class: FirstClass = None,
    class_names: ClassNames = None,
    verify: Verify = True,
    intervals: Annotated[bool, typer.Option(help="Give 95 % intervals from resampling scenes.")] = True,
    breakdown: Annotated[
        bool,
        typer.Option(
            "--breakdown", help="Add errors by type, confusions, PR curves, and recall by level and under occlusion."
        ),
    ] = False,
    confidence: Annotated[
        float, typer.Option("--conf", help="The confidence threshold of the confusion matrix; AP does not use it.")
    ] = 0.25,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Score any detector's output, in percent."""
    from repro import scoring
    from repro.data import for_task, open_split, select
    from repro.data.opening import find_splits
    from repro.scoring import evaluation
    from repro.scoring.html_report import parse_report_path
    from repro.scoring.protocols import get_protocol
    from repro.scoring.result_files import describe_confidence_cutoff
    from repro.scoring.tables import build_tables, describe_conditions

    root, report = require_data(data), report and parse_report_path(report)
    datasets = find_splits(root, dataset)
    dataset = protocol if protocol in datasets else next(iter(datasets))
    ground_truth = open_split(root, split or ("test" if dataset == "uavdt" else "val"), dataset, need_images=False)
    protocol = protocol or scoring.list_protocols(ground_truth)[-1]
    get_protocol(protocol, ground_truth)  # reject another dataset's protocol before reading any results
    class_order = parse_class_names(class_names)
    paths = [detections, baseline] if baseline else [detections]
    models = [
        scoring.read_detections(path, ground_truth, missing, first_class, class_names=class_order, verify=verify)
        for path in paths
    ]
    cutoffs = (describe_confidence_cutoff(path, model) for path, model in zip(paths, models, strict=True))
    warnings = list(filter(None, cutoffs))
    names = set(models[0]).intersection(*models)
    models = [
        scoring.map_detections_to_task(ground_truth, {name: model[name] for name in names}, task) for model in models
    ]
    ground_truth = for_task(select(ground_truth, names), task)
    analysis = scoring.Analysis(ground_truth, models[0], protocol, confidence)
    result = analysis.summarize(models[1] if baseline else None, intervals, breakdown or bool(report))
    result |= {"task": task, "warnings": warnings}
    if breakdown:
        result |= evaluation.compute_breakdown(
            scoring.ProtocolScores(ground_truth, models[0], "ultralytics"), models[0]
        )
    sections = [describe_conditions(result), *map(format_table, build_tables(result).values())]
    if report:
        result["report"] = str(analysis.write_report(report, detections.absolute().name, result))
        sections.append(f"Report: {result['report']}")
    print_result(evaluation.round_floats(result, 4), as_json, "\n\n".join([*sections, *warnings]))


def parse_class_names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def summarize_val_analysis(metrics: Any) -> tuple[dict[str, Any], str]:
    """Return the JSON keys and the text that `repro val` adds to its scores."""
    from repro.scoring.evaluation import round_floats
    from repro.scoring.tables import build_error_table, build_size_table

    analysis, scorer = metrics.analysis, metrics.analysis.scorer
    paths = {"plots": metrics.save_dir, "report": metrics.report_path}
    outputs = {name: str(path) for name, path in paths.items() if path}
    errors = build_error_table(
        analysis.errors, f"{scorer.protocol_name} {scorer.protocol.first_metric}", analysis.confidence
    )
    text = f"\n{format_table(build_size_table(analysis.sizes))}\n\n{format_table(errors)}\n\n"
    text += "".join(f"{name.capitalize()}: {path}\n" for name, path in outputs.items())
    result = {"sizes": analysis.sizes, "error_protocol": scorer.protocol_name, "errors": analysis.errors}
    return round_floats(result, 4) | outputs, text


def levels(
    annotations: Annotated[Path, typer.Argument(help="A directory of VisDrone annotation files.")],
    sizes: Annotated[
        Path | None, typer.Option(help="A CSV with stem, width and height, if the images are not next to the labels.")
    ] = None,
    rule: Annotated[str, typer.Option(help="stated (the paper's text) or printed (its Figure 4).")] = "stated",
    as_json: Json = False,
) -> None:
    """Count pedestrians by the feature level at which they degrade."""
    from repro.data import for_task, read_labels
    from repro.scoring import count_levels

    print_result(count_levels(for_task(read_labels(annotations, sizes), "pedestrian"), rule), as_json)
