"""From a new interpreter to a model, and to its first boxes, against Ultralytics with its nearest network."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from repro.bench.comparison import compare_timings
from repro.data import open_split

REPEATS = 5
UPSTREAM_LOAD = "import ultralytics; ultralytics.YOLO('yolo12n.yaml')"
PREDICT = ".predict(sys.argv[1])"
COMMAND = "from {} import main; sys.argv[1:] = 'predict', {}; main()"
CASES = {
    "load": ("import repro; repro.load('dgf-yolo')", UPSTREAM_LOAD),
    "load and predict": (f"import repro; repro.load('dgf-yolo-visdrone'){PREDICT}", UPSTREAM_LOAD + PREDICT),
    "the predict command": (
        COMMAND.format("repro.cli", "'dgf-yolo-visdrone', sys.argv[1]"),
        COMMAND.format(
            "ultralytics.__main__", "'model=yolo12n.yaml', f'source={sys.argv[1]}', f'project={os.getcwd()}'"
        ),
    ),
}


def run(data: Path) -> list[dict[str, Any]]:
    """Return one row per case. The peer's network is untrained and smaller: it lacks the stride-4 level."""
    image = open_split(data, "val").samples[0].path
    return [
        compare_timings(name, "YOLO", partial(_run_script, script, image), partial(_run_script, peer, image), REPEATS)
        for name, (script, peer) in CASES.items()
    ]


def _run_script(script: str, image: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:  # the commands save their results in it
        command = [sys.executable, "-c", f"import os, sys; {script}", str(image.absolute())]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
