"""The scores of retrained runs beside those of their published records."""

from typing import Any

from repro.papers.plan import Plan
from repro.runs.store import read_record

_PROTOCOL = "ultralytics"  # records of every version have it


def compare_with_published(plan: Plan) -> list[dict[str, Any]]:
    """Return the new and the published AP50 of each run and split of `plan` that has both records."""
    rows = []
    for job in plan.jobs:
        new_record, published_record = job.record, read_record(job.store.get_published_path(job.key))
        if not (new_record and published_record):
            continue
        for split in new_record["scores"]:
            fresh_ap50, published_ap50 = (
                record["scores"][split]["protocols"][_PROTOCOL]["ap50"] for record in (new_record, published_record)
            )
            scores = {"published_ap50": published_ap50, "fresh_ap50": fresh_ap50}
            rows.append(
                {"row": job.label, "split": split, "protocol": _PROTOCOL}
                | scores
                | {"difference": fresh_ap50 - published_ap50}
            )
    return rows
