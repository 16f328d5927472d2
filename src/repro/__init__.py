"""DGF-YOLO and SMFF-YOLO on Ultralytics: `repro.build` gives a network, `repro.load` a model to train and use."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from repro.utils import environment
from repro.utils.garbage_collection import pause_garbage_collection

if TYPE_CHECKING:
    from repro.api import build, load, patch_ultralytics, register_block

__all__ = ["build", "load", "patch_ultralytics", "register_block"]

environment.configure_environment()


@cache
def _import_api() -> ModuleType:
    with pause_garbage_collection():
        return import_module("repro.api")


def __getattr__(name: str) -> Any:
    # Imported lazily, because importing PyTorch takes seconds.
    if name in __all__:
        return getattr(_import_api(), name)
    raise AttributeError(f"module 'repro' has no attribute {name!r}")
