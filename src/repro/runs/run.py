"""A run: one network, trained on one task with one recipe and seed."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from repro.config.recipe import Recipe, define_sparse_field
from repro.models.custom_blocks import list_code_digests
from repro.models.registry import get_model_spec

# Raise a family's number when its training or scoring changes. Its records then no longer count as done.
# A model's own number is for changes to it alone, and is added to its family's.
REVISIONS = {"aligned": 1, "anchored": 1, "yolox": 1, "torchvision": 1, "retinanet": 1}


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Run(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    options: dict[str, Any] = {}
    dataset: str
    task: str
    recipe: Recipe
    seed: int = 0
    pretrained: str | None = None  # the SHA-256 digest of the initial weights' file
    previous: Run | None = define_sparse_field(None)  # the run, on the same data, whose result is the initial weights

    @property
    def revision(self) -> int:
        return REVISIONS.get(get_model_spec(self.model).family, 1) + REVISIONS.get(self.model, 0)

    def compute_key(self, fingerprint: str) -> str:
        """Equal for equal runs on equal data. Settings at their defaults are left out, so adding one changes no key."""
        specification = self.model_dump(mode="json", exclude_defaults=True)
        return compute_digest([specification, fingerprint, self.revision, *list_code_digests(self.options)])
