"""The checkpoint that inference is timed on. An untrained network would skip box decoding and NMS."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repro.api import load
from repro.api.settings import get_default_recipe
from repro.api.training_task import TrainingTask
from repro.data import open_split
from repro.utils.devices import select_device
from repro.utils.files import WEIGHTS_FILENAME

RECIPE_OVERRIDES = {"epochs": 5, "epoch_steps": 30}

log = logging.getLogger(__name__)


@contextmanager
def prepare_checkpoint(data: Path, weights: Path | None) -> Iterator[Path]:
    """Yield a checkpoint in a temporary directory: a copy of `weights`, or else DGF-YOLO briefly trained on `data`."""
    with tempfile.TemporaryDirectory() as directory:
        if weights:
            load(weights).save(Path(directory, WEIGHTS_FILENAME))
        else:
            recipe = get_default_recipe("dgf-yolo", "laptop")[0].model_copy(update=RECIPE_OVERRIDES)
            log.info("Without --weights, DGF-YOLO is first trained for %d short epochs.", recipe.epochs)
            training = TrainingTask("dgf-yolo", {}, recipe, open_split(data, "train"), metadata={"task": "all"})
            training.run(Path(directory), [select_device()])
        yield Path(directory, WEIGHTS_FILENAME)
