"""The README's tables must be those of the published records."""

import re

import pytest

from repro.report import Budgets
from repro.report.book import get_repository_root
from repro.report.readme import FIGURE_PATH, render_readme

README = (get_repository_root() / "README.md").read_text("utf-8")


@pytest.fixture
def budgets(published):
    return Budgets()


def test_generated_tables_match_the_records_cell_by_cell(budgets):
    assert re.findall(r"<!-- generated: (\w+) -->", README) == ["scores", "claims", "kestrel", "weights"]
    assert render_readme(README, budgets) == README, "run `make publish`"
    assert f"]({FIGURE_PATH.as_posix()})" in README
    assert (get_repository_root() / FIGURE_PATH).exists()


def test_swapped_scores_are_restored(published, budgets):
    ap50 = published.frame("beyond-kestrel")["ap50"]
    kestrel, baseline = f"{ap50['Kestrel']:.1f}", f"{ap50['DGF-YOLO']:.1f}"
    swapped, count = re.subn(rf"({kestrel})( +\| )({baseline})", r"\3\2\1", README)
    assert count == 1
    assert render_readme(swapped, budgets) == README != swapped
