"""Text in CSV files, which a spreadsheet must not evaluate."""

import re

_FORMULA = re.compile(r"(?![+-][\d.]+$)\s*[=+\-@]")  # a signed number is not a formula


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would parse it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text
