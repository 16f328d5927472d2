import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from repro.errors import ReproError
from repro.papers import TABLES
from repro.papers.plan import plan_tables
from repro.papers.selection import select_rows
from repro.runs.executors.local import allocate_devices, run_locally

ALL_ROWS = [(table.name, label) for table in TABLES.values() for label in table.rows]
ROWS = """
rows = [
    { name = "dgf-table2:ABCD" },
    { name = "dgf-table2:A", seeds = 2 },
    { name = "dgf-table10:YOLOv12n" },
    { name = "dgf-table2:ABCD", seeds = 3 },
]
"""


def prepend_text(path, text):
    path.write_text(text + path.read_text())
    return path


def list_runs(*arguments, **options):
    return [(job.run.model, job.run.task, job.run.seed) for job in plan_tables(*arguments, **options).jobs]


@given(st.lists(st.sampled_from(ALL_ROWS), min_size=1, max_size=8), st.sampled_from([",", ", ", " "]))
@example(ALL_ROWS, ",")
def test_any_list_of_rows_round_trips(rows, separator):
    selector = separator.join(f"{table}:{label}" for table, label in rows)
    assert [(row.table.name, row.label) for row in select_rows(selector)] == rows


def test_rows_and_tables_mix_in_any_case():
    labels = [row.label for row in select_rows("DGF-table10:dgf-yolo, dgf-table8,dgf-table5:p2+dsa,")]
    assert labels == ["DGF-YOLO(Ours)", "YOLOv12n", "YOLOv12n + P2", "DGF-YOLO", "P2 + DSA"]


def test_profile_rows_set_order_and_seed_counts(tiny_profile):
    assert list_runs(prepend_text(tiny_profile, ROWS)) == [
        ("dgf-yolo", "pedestrian", 0),
        ("yolo12n-p2", "pedestrian", 0),
        ("yolo12n-p2", "pedestrian", 1),
        ("yolo12n", "all", 0),
        ("dgf-yolo", "pedestrian", 1),
        ("dgf-yolo", "pedestrian", 2),
    ]
    assert [seed for _, _, seed in list_runs(tiny_profile, seeds=1)] == [0, 0, 0]


def test_only_selects_unlisted_rows_and_keeps_listed_seed_counts(tiny_profile):
    runs = list_runs(prepend_text(tiny_profile, ROWS), "dgf-table2:Baseline,dgf-table5:P2")
    assert [(model, seed) for model, _, seed in runs] == [("yolo12n", 0), ("yolo12n-p2", 0), ("yolo12n-p2", 1)]


def test_unknown_row_error_lists_labels(tiny_profile):
    with pytest.raises(ReproError, match=r"tiny\.toml: rows: dgf-table2 has no row 'B'.*'Baseline', 'A'"):
        plan_tables(prepend_text(tiny_profile, 'rows = [{ name = "dgf-table2:B" }]'))


def test_jobs_per_gpu_shares_each_gpu(tiny_profile, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    jobs = plan_tables(prepend_text(tiny_profile, "jobs_per_gpu = 3"), "dgf-table2").jobs
    assert allocate_devices(jobs, None, 1) == [["cuda:0"], ["cuda:1"]] * 3
    assert allocate_devices(jobs, 1, 1) == [["cuda:0"]]


def test_gpu_profile_never_falls_back_to_cpu(tiny_profile, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    jobs = plan_tables(prepend_text(tiny_profile, "requires_gpu = true"), "dgf-table2:A").jobs
    with pytest.raises(ReproError, match="requires_gpu"):
        next(run_locally(jobs, None, 1))
