"""The manual's examples, run as they are printed."""

import re
import subprocess
import sys

import pytest

from repro.report.book import get_repository_root
from repro.runs.profile import load_profile


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (get_repository_root() / "book" / page).read_text(), re.DOTALL)


def test_the_blocks_drop_into_a_network():
    exec(examples("extending.md", "python")[0], names := {})
    assert names["loss"].isfinite()
    assert names["features"].shape == (2, 64, 16, 16)


@pytest.mark.slow
def test_a_users_block_becomes_a_row(workspace):
    for name, code in zip(("gate.py", "table.py"), examples("extending.md", "python")[1:], strict=True):
        (workspace / name).write_text(code)
    printed = subprocess.run([sys.executable, "table.py"], capture_output=True, text=True, check=True).stdout
    assert re.search(r"P2 \+ Gate .* [+-]\d+\.\d +[+-]\d+\.\d to ", printed)
    assert printed.endswith("{}\n")


def test_the_example_profile_loads(tmp_path):
    (file := tmp_path / "mine.toml").write_text(examples("profiles.md", "toml")[0])
    setup = load_profile(file).get_setup("smff-uavdt")
    assert (setup.recipe.epochs, setup.recipe.imgsz, setup.options) == (30, 1024, {"width": 0.5})
