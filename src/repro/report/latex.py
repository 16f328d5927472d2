"""A table as a LaTeX document that needs only the packages of a basic TeX installation."""

import re
from collections.abc import Sequence

import pandas as pd

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=2cm]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\begin{document}
\small
"""
_MATH_SYMBOLS = {
    "\N{LESS-THAN OR EQUAL TO}": r"\leq",
    "\N{GREATER-THAN OR EQUAL TO}": r"\geq",
    "\N{ALMOST EQUAL TO}": r"\approx",
    "\N{NOT EQUAL TO}": r"\neq",
    "\N{MINUS SIGN}": "-",
    "\N{GREEK SMALL LETTER ALPHA}": r"\alpha",
    "\N{GREEK SMALL LETTER BETA}": r"\beta",
    "\N{GREEK SMALL LETTER DELTA}": r"\delta",
    "\N{GREEK SMALL LETTER LAMDA}": r"\lambda",
    "\N{GREEK SMALL LETTER TAU}": r"\tau",
    "\N{GREEK CAPITAL LETTER DELTA}": r"\Delta",
    **{symbol: symbol for symbol in "<>|"},  # the default font encoding has other glyphs at these positions
}
_ESCAPES = str.maketrans(
    {
        **{symbol: f"${command}$" for symbol, command in _MATH_SYMBOLS.items()},
        **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
        **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # at the start of a row these would be arguments of \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\N{EN DASH}": "--",
        "\n": " ",
    }
)
_NEGATIVE_SIGN = re.compile(r"(?<![\w-])-(?=\d)")
_LINE_CHARACTERS = 135  # that fit the page's width
_COLUMN_GAP_CHARACTERS = 3
_MAX_UNWRAPPED_CHARACTERS = 24


def render_document(cells: pd.DataFrame, title: str, notes: Sequence[str], is_prose: bool) -> str:
    """Return a document with `title`, the formatted text `cells` as a `longtable`, and then `notes`."""
    cells = cells.reset_index(names="")
    styler = cells.style.hide().format(escape_text).format_index(escape_text, axis=1)
    table = styler.to_latex(
        column_format=_build_column_format(cells, is_prose), environment="longtable", hrules=True, multicol_align="c"
    )
    heading = f"\\textbf{{{escape_text(title)}}}\n\n" if title else ""
    paragraphs = "".join(f"\n{escape_text(note)}\n" for note in notes)
    return f"{_PREAMBLE}{heading}{table}{paragraphs}\\end{{document}}\n"


def escape_text(text: object) -> str:
    """Return LaTeX that typesets `text` literally."""
    return _NEGATIVE_SIGN.sub("$-$", str(text).translate(_ESCAPES))


def _build_column_format(cells: pd.DataFrame, is_prose: bool) -> str:
    """If the table is wider than the page, its long columns wrap and share the width that the others leave."""
    lengths = [
        max(len(str(text)) for text in (name[-1] if isinstance(name, tuple) else name, *column))
        for name, column in cells.items()
    ]
    formats = ["l" if is_prose or index == 0 else "r" for index in range(len(lengths))]
    width = sum(lengths) + _COLUMN_GAP_CHARACTERS * len(lengths)
    if width > _LINE_CHARACTERS:
        weights = {index: length**0.5 for index, length in enumerate(lengths) if length > _MAX_UNWRAPPED_CHARACTERS}
        fixed_width = width - sum(lengths[index] for index in weights)
        for index, weight in weights.items():
            fraction = max(1 - fixed_width / _LINE_CHARACTERS, 0.3) * weight / sum(weights.values())
            formats[index] = rf">{{\raggedright\arraybackslash}}p{{{fraction:.3f}\linewidth}}"
    return "".join(formats)
