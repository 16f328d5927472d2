"""From run records to DataFrames, tables and figures. Nothing here trains."""

from repro.report.budgets import Budgets
from repro.report.results import Results, load_published
from repro.report.sheet import Paragraphs, Sheet

__all__ = ["Budgets", "Paragraphs", "Results", "Sheet", "load_published"]
