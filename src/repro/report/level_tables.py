"""The recorded label statistics behind DGF-YOLO's Figure 4."""

import pandas as pd

from repro.errors import ReproError
from repro.runs.store import RecordStore


def load_level_counts() -> pd.DataFrame:
    """Return the number of VisDrone training pedestrians in each exclusive level, with a column for each rule."""
    record = RecordStore("facts").get("levels")
    if record is None:
        raise ReproError("The label statistics have no record. Run `repro measure levels`.")
    return pd.DataFrame({rule: record[rule] for rule in ("printed", "stated")})
