import errno
import os

import pytest

from repro.errors import ReproError
from repro.runs.store import RecordStore, write_record


def test_new_record_takes_precedence_over_a_published_one(workspace):
    write_record(RecordStore("p").get_published_path("k"), {"from": "results"})
    assert RecordStore("p").get("k") == {"format": 1, "from": "results"}
    RecordStore("p").put("k", {"from": "work"})
    assert RecordStore("p").get("k")["from"] == "work"


def test_a_full_disk_leaves_no_record(workspace, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        RecordStore("p").put("k", {"a": 1})
    assert list(RecordStore("p").get_work_path("k").parent.iterdir()) == []


def test_nan_score_leaves_no_record(workspace):
    with pytest.raises(ValueError, match="Out of range"):
        RecordStore("p").put("k", {"ap": float("nan")})
    assert RecordStore("p").get("k") is None


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 1, "a', "damaged"), ('{"format": 2}', "upgrade"), ("[]", "not")]
)
def test_invalid_record_error_names_the_file(workspace, text, message):
    RecordStore("p").put("k", {})
    RecordStore("p").get_work_path("k").write_text(text)
    with pytest.raises(ReproError, match=rf"k\.json.*{message}"):
        RecordStore("p").get("k")
