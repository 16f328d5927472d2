"""`repro submission`."""

from pathlib import Path
from typing import Annotated

import typer

from repro.cli.model_commands import Settings, load_trained
from repro.cli.output import Data, Json, parse_assignments, print_result, require_data
from repro.cli.scoring_commands import ClassNames, FirstClass, Missing, Verify, parse_class_names
from repro.errors import ReproError
from repro.utils.files import WEIGHTS_FILENAME


def submission(
    source: Annotated[
        str, typer.Argument(help="Weights as for `repro val`, or any detector's results as for `repro score`.")
    ],
    settings: Settings = None,
    data: Data = None,
    output: Annotated[Path, typer.Option(help="The zip file to write.")] = Path("submission.zip"),
    split: Annotated[str, typer.Option(help="test (VisDrone's test-dev), val or train.")] = "test",
    allow_partial: Annotated[
        bool, typer.Option("--allow-partial", help="Accept a copy of the split that lacks images.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing zip file.")] = False,
    missing: Missing = None,
    first_class: FirstClass = None,
    class_names: ClassNames = None,
    verify: Verify = True,
    as_json: Json = False,
) -> None:
    """Write a VisDrone test-dev submission zip, and score it by the official protocol. Nothing is uploaded."""
    from repro.data import open_split
    from repro.scoring import read_detections, score, write_submission
    from repro.scoring.evaluation import round_floats
    from repro.scoring.result_files import describe_confidence_cutoff
    from repro.scoring.submission import validate_submission

    root, path, output, is_results = require_data(data), Path(source), output.expanduser(), _is_results(Path(source))
    if output.exists() and not overwrite:
        raise ReproError(f"{output} exists. Pass another --output, or --overwrite.")
    ground_truth = open_split(root, split, "visdrone", need_images=not is_results)
    validate_submission(output, ground_truth, allow_partial)
    protocol, warning = "coco" if ground_truth.converted else "visdrone", None
    if is_results:
        if settings:
            raise ReproError(f"{settings[0]} is a setting for weights, but {source} holds results.")
        class_order = parse_class_names(class_names)
        detections = read_detections(path, ground_truth, missing, first_class, class_names=class_order, verify=verify)
        warning = describe_confidence_cutoff(path, detections)
    else:
        arguments = parse_assignments(settings) | {"data": root, "split": split, "task": "all", "protocol": protocol}
        analysis = load_trained(source).val(**arguments).analysis
        # Settings such as `single_cls` relabel the split, which `write_submission` must then reject.
        ground_truth, detections = analysis.scorer.split, dict(analysis.detections)
    write_submission(output, ground_truth, detections, allow_partial)
    scores, count = score(ground_truth, detections, protocol), sum(map(len, detections.values()))
    result = {"path": str(output), "split": ground_truth.name, "images": len(detections), "detections": count}
    result |= {"protocol": protocol, **scores, "warnings": [warning] if warning else []}
    text = (
        f"{output}: {count:,} detections in {len(detections):,} images of visdrone {ground_truth.name}; "
        f"ap {scores['ap']:.2f} and ap50 {scores['ap50']:.2f} by the {protocol} protocol"
    )
    print_result(round_floats(result, 4), as_json, f"{text}\n{warning}" if warning else text)


def _is_results(path: Path) -> bool:
    """Return whether `path` holds detections, as opposed to naming a checkpoint, a run directory or shipped weights."""
    from repro.data.archives import is_archive

    if path.is_dir():
        return not (path / WEIGHTS_FILENAME).exists()
    return path.suffix.lower() == ".json" or is_archive(path)
