"""`repro bench`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.output import Data, Json, format_table, print_result, require_data
from repro.errors import ReproError


class Benchmark(StrEnum):
    train = "train"
    assign = "assign"
    val = "val"
    predict = "predict"
    video = "video"
    long_video = "long-video"
    tile = "tile"
    load = "load"
    smff = "smff"
    score = "score"
    finetune = "finetune"


FRAME_BENCHMARKS = (Benchmark.video, Benchmark.long_video, Benchmark.tile)
Weights = Annotated[
    Path | None,
    typer.Option(
        help="For val, predict, video, long-video and tile: a checkpoint or shipped weights. "
        "[default: DGF-YOLO after a short training]"
    ),
]
Frames = Annotated[int | None, typer.Option(help="The number of frames, for video, long-video and tile.", min=1)]


def bench(
    benchmark: Benchmark, data: Data = None, weights: Weights = None, frames: Frames = None, as_json: Json = False
) -> None:
    """Time a part of this package against its reference implementation, in one run on the same cores."""
    if frames and benchmark not in FRAME_BENCHMARKS:
        raise ReproError(f"--frames applies only to {', '.join(FRAME_BENCHMARKS)}.")
    arguments = [weights] if benchmark in (Benchmark.val, Benchmark.predict, *FRAME_BENCHMARKS) else []
    options = {"frame_count": frames} if frames else {}
    cases = import_module(f"repro.bench.{benchmark.name}").run(require_data(data), *arguments, **options)
    print_result({"cases": cases}, as_json, format_table(cases))
