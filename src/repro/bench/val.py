"""Validation of a whole split, from its files to its scores, against Ultralytics' `model.val()`."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch

from repro.api import load
from repro.bench.subprocesses import Pause, compare_in_subprocesses
from repro.bench.upstream import load_upstream_model, write_yolo
from repro.bench.weights import prepare_checkpoint
from repro.data import for_task, open_split
from repro.utils import environment
from repro.utils.files import write_atomically


def run(data: Path, weights: Path | None = None) -> list[dict[str, Any]]:
    """Return one row, with both implementations' AP at the checkpoint's `imgsz`, `conf`, `iou` and `max_det`."""
    name = f"{len(open_split(data, 'val').samples)} images"
    with prepare_checkpoint(data, weights) as checkpoint:
        implementations = partial(_validate, data, checkpoint), partial(_validate_upstream, data, checkpoint)
        return [compare_in_subprocesses(name, "model.val()", *implementations, 1, warmup=0)]


def _validate(data: Path, checkpoint: Path, pause: Pause) -> None:
    model = load(checkpoint)
    pause()
    pause(**_get_scores(model.val(data, max_det=model.recipe.max_det)))


def _validate_upstream(data: Path, checkpoint: Path, pause: Pause) -> None:
    model, upstream = load(checkpoint), load_upstream_model(checkpoint)
    images = str(write_yolo(for_task(open_split(data, "val"), model.ckpt["task"]), checkpoint.with_name("val")))
    config = checkpoint.with_name("data.yaml")
    config.write_text(json.dumps({"train": images, "val": images, "names": list(model.names.values())}))
    settings = model.recipe.model_dump(include={"imgsz", "conf", "iou", "max_det"})
    upstream.add_callback("on_val_start", lambda _: torch.set_num_threads(environment.get_thread_count()))
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):
        _register_offline_font(font)
    pause()
    pause(**_get_scores(upstream.val(data=config, plots=False, project=checkpoint.parent, **settings)))


def _get_scores(metrics: Any) -> dict[str, float]:
    return {"ap50": 100 * float(metrics.box.map50), "ap": 100 * float(metrics.box.map)}


def _register_offline_font(name: str) -> None:
    """Offer Matplotlib's DejaVu Sans to this process as the font file `name`, which Ultralytics would download."""
    from matplotlib import font_manager

    with write_atomically(path := environment.get_cache_directory() / "fonts" / name) as temporary_path:
        shutil.copyfile(font_manager.findfont("DejaVu Sans"), temporary_path)
    font_manager.fontManager.addfont(path)
