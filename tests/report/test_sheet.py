import csv
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest

from repro.report import Sheet

SHEET = Sheet(
    pd.DataFrame({("ap50", "Ours"): [1.26, None], ("gain", ""): ["-0.5", "+1 to +2"]}, ["=cmd()", "a_b & 5%"]),
    ("@note\nsecond line",),
)


def test_csv_keeps_numbers_as_numbers_and_text_as_text():
    assert list(csv.reader(SHEET.to_csv().splitlines(keepends=True))) == [
        ["", "AP50 Ours", "gain "],
        ["'=cmd()", "1.3", "-0.5"],
        ["a_b & 5%", "", "'+1 to +2"],
        ["'@note\nsecond line", "", ""],
    ]


def test_latex_escapes_labels_and_prints_notes():
    lines = SHEET.to_latex().splitlines()
    assert r"a\_b \& 5\% & -- & +1 to +2 \\" in lines
    assert lines[-2:] == ["@note second line", r"\end{document}"]


def test_signed_columns_keep_their_sign_and_have_no_negative_zero():
    sheet = Sheet(pd.DataFrame({"Low": [1.0, -0.04, -2.0], "ap50": 1.0}, list("abc")), signed=["Low"])
    assert sheet.to_csv().splitlines()[1:] == ["a,+1.0,1.0", "b,+0.0,1.0", "c,-2.0,1.0"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("is_prose", [False, True])
def test_latex_compiles_and_fits_the_page(tmp_path, is_prose):
    text = "[x] *y \\input{z} #$%&_^~ <>| \N{GREEK SMALL LETTER TAU} \N{LESS-THAN OR EQUAL TO} -2 "
    prose = Sheet(pd.DataFrame({"a & b": text * 6, "c": "word " * 40}, [text, text]), (text,), prose=True)
    (tmp_path / "table.tex").write_text(replace(prose if is_prose else SHEET, title=text).to_latex(), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "table.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout
