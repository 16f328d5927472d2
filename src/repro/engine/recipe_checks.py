"""The settings of a recipe that some networks or datasets cannot use."""

from repro.config.recipe import Recipe
from repro.data.sample import Split
from repro.engine.freezing import find_frozen_modules
from repro.errors import ReproError
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.models.detector import Detector


def require_supported(network: Detector, recipe: Recipe, val: Split | None, compile: bool | str | None) -> None:
    """Raise a `ReproError` that names the setting of `recipe` that cannot apply to this run, if there is one."""
    if recipe.validates_each_epoch and val is None:
        setting = "select=best" if recipe.select == "best" else "val=True" if recipe.val else "patience"
        alternative = "select=last" if recipe.select == "best" else "val=False"
        raise ReproError(f"{setting} needs a val split. Add one, or use {alternative}.")
    gains = recipe.model_dump(include={"box", "dfl"})  # empty at the defaults
    if gains and not isinstance(network.criterion, AnchorFreeLoss):
        raise ReproError(
            f"{' and '.join(gains)}: {network.description['model']} has its own loss with fixed gains. "
            "Omit the setting, or train an anchor-free model: kestrel, dgf-yolo or one of Ultralytics' networks."
        )
    if recipe.multi_scale and compile:
        raise ReproError(f"compile={compile} needs one input size, but multi_scale varies it. Omit one of the two.")
    find_frozen_modules(network, recipe.freeze)
