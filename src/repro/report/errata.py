"""The verdicts of the errata notebook, which holds the arithmetic, for the pages that count them."""

import ast
import json
from collections import Counter

from repro.report.book import get_repository_root

_NOTEBOOK_PATH = "notebooks/summary/errata.ipynb"
_CELL_TAG = "verdict-counts"


def load_verdict_counts() -> Counter[str]:
    """Return the number of confirmed and of refuted statements.

    They are the stored output of the notebook's cell with the tag `_CELL_TAG`, which nbval checks. They depend on the
    published tables and the label statistics only, so they are the same for every profile.
    """
    cells = json.loads((get_repository_root() / _NOTEBOOK_PATH).read_text("utf-8"))["cells"]
    ((output,),) = (cell["outputs"] for cell in cells if _CELL_TAG in cell["metadata"].get("tags", ()))
    return Counter(ast.literal_eval("".join(output["data"]["text/plain"])))
