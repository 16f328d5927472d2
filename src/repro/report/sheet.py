"""Tables and computed paragraphs, as a notebook or the book renders them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from html import escape
from urllib.parse import quote

import pandas as pd

from repro.report.latex import render_document
from repro.utils.spreadsheets import escape_formula

DASH = "\N{EN DASH}"
HEADINGS = {
    "precision": "P",
    "recall": "R",
    "f1": "F1",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap": "AP",
    "params_m": "Parameters (M)",
    "gflops": "GFLOPs",
    "fps": "FPS",
}
_MAKE_COMMAND = re.compile(r"make tables PROFILE=[^<]*")  # it ends its note or cell
NO_MATH_CLASSES = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, eq=False, repr=False)
class Sheet:
    """A DataFrame that renders as HTML with notes, and with CSV and LaTeX downloads.

    Args:
        frame: The values. Floats are printed to one decimal, and NaN as a dash.
        notes: Sentences under the table, which state the source of its values.
        prose: Whether cells are left-aligned text that may wrap.
        title: A caption above the table.
        name: The stem of the downloads' file names.
        links: A URL for each row label that is a hyperlink.
        export_frame: What the downloads hold instead of `frame`, where `frame` joins several numbers in one cell.
        signed: The columns whose floats are printed with a plus sign.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    prose: bool = False
    title: str = ""
    name: str = "table"
    links: Mapping[str, str] = field(default_factory=dict)
    export_frame: pd.DataFrame | None = None
    signed: Collection[str] = ()

    def with_notes(self, *notes: str) -> Sheet:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def to_csv(self) -> str:
        """Return one line of headings, the rows, and then the notes. Formula-like cells are quoted as text."""
        cells = self._format_export()
        cells = cells.replace(DASH, "").replace(r"(?<=\d),(?=\d{3})", "", regex=True)
        headings = ["", *(" ".join(name) if isinstance(name, tuple) else name for name in cells)]
        notes = ([note] + [""] * cells.shape[1] for note in self.notes)
        lines = pd.DataFrame([headings, *cells.itertuples(name=None), *notes])
        quoted = lines.map(lambda cell: escape_formula(str(cell)))
        return quoted.to_csv(index=False, header=False)

    def to_latex(self) -> str:
        """Return a complete LaTeX document with the title, the table and the notes."""
        return render_document(self._format_export(), self.title, self.notes, self.prose)

    def to_markdown(self) -> str:
        """Return a Markdown table, without the notes."""
        return _format_frame(self.frame, self.signed).to_markdown(disable_numparse=True)

    def _format_export(self) -> pd.DataFrame:
        return _format_frame(self.frame if self.export_frame is None else self.export_frame, self.signed)

    def __repr__(self) -> str:
        table = _format_frame(self.frame, self.signed).to_string() if len(self.frame) else ""
        return "\n".join(filter(None, (self.title, table, *self.notes)))

    def _repr_html_(self) -> str:
        title = f'<p class="title">{escape(self.title)}</p>' if self.title else ""
        notes = _mark_commands("".join(f"<p>{escape(note)}</p>" for note in self.notes))
        if not len(self.frame):
            return f'<div class="sheet {NO_MATH_CLASSES}">{title}{notes}</div>'
        downloads = ", ".join(
            f'<a download="{escape(self.name)}.{suffix}" href="data:text/plain;charset=utf-8,{quote(text)}">{label}</a>'
            for label, suffix, text in (("CSV", "csv", self.to_csv()), ("LaTeX", "tex", self.to_latex()))
        )
        with pd.option_context("display.max_colwidth", None):
            table = _mark_commands(_format_frame(self.frame, self.signed).to_html(border=0, escape=True))
        for label, url in self.links.items():
            text = escape(label, quote=False)
            table = table.replace(f"<th>{text}</th>", f'<th><a href="{escape(url)}">{text}</a></th>')
        css_class = "sheet prose" if self.prose else "sheet"
        body = f"{title}<div>{table}</div>{notes}<p>Download: {downloads}</p>"
        return f'<div class="{css_class} {NO_MATH_CLASSES}">{body}</div>'


class Paragraphs:
    """Computed plain text, rendered as one HTML paragraph per argument."""

    def __init__(self, *texts: str) -> None:
        self.texts = texts

    def __repr__(self) -> str:
        return "\n".join(self.texts)

    def _repr_html_(self) -> str:
        body = _mark_commands("".join(f"<p>{escape(text)}</p>" for text in self.texts))
        return f'<div class="computed {NO_MATH_CLASSES}">{body}</div>'


def format_label(label: object) -> str:
    """Return a row label without the paper's "(Ours)", which readers would take to mean this project."""
    return str(label).replace("(Ours)", "").replace("(Baseline)", " (baseline)")


def join_with_published(paper: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """Put each column of `ours` after the column of `paper` with the same name. The paper's rows come first."""
    if paper.empty:
        return ours
    rows = [*paper.index, *(label for label in ours.index if label not in paper.index)]
    sources = {"Paper": paper, "Ours": ours}
    columns = {(name, source): frame[name] for name in ours for source, frame in sources.items() if name in frame}
    return pd.DataFrame(columns, rows)


def _mark_commands(html: str) -> str:
    return _MAKE_COMMAND.sub(r"<code>\g<0></code>", html)


def _format_frame(frame: pd.DataFrame, signed: Collection[str]) -> pd.DataFrame:
    columns = {
        name: [
            _format_cell(value, "+z.1f" if name in signed else ".2f" if "params_m" in str(name) else ".1f")
            for value in column
        ]
        for name, column in frame.items()
    }
    return pd.DataFrame(columns, frame.index).rename(columns=HEADINGS, index=format_label).rename_axis(index=None)


def _format_cell(value: object, float_format: str) -> str:
    if isinstance(value, float):
        return DASH if pd.isna(value) else format(value, float_format)
    return f"{value:,}" if isinstance(value, int) else str(value)
