import hashlib
import random
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from repro.data import MissingDataError, download, fingerprint, open_split, splits
from repro.errors import ReproError


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0]) if server.ranges else 0
        server.starts.append(start)
        if not self.path.endswith("/VisDrone2019-DET-val.zip"):
            self.send_error(404)
            return
        size = len(server.content)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(size - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        with suppress(ConnectionError):  # a client that resumes hangs up on its first request
            self.wfile.write(server.content[start : server.cut])

    def log_message(self, *_):
        """Keep the test's output clean."""


@pytest.fixture
def mirror(val_copy, tmp_path, monkeypatch):
    (val_copy / "padding").write_bytes(random.Random(0).randbytes(2**21))  # several of the downloader's chunks
    monkeypatch.setitem(splits.OFFICIAL_COUNTS, ("visdrone", "val"), (12, 288, 0))
    monkeypatch.setattr(download, "_RETRIES", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content = Path(shutil.make_archive(tmp_path / "served", "zip", val_copy.parent)).read_bytes()
        server.starts, server.cut, server.ranges = [], None, True
        server.root, url = tmp_path / "new", f"http://127.0.0.1:{server.server_port}"
        server.fetch = lambda split="val": download.download_visdrone(server.root, [split], url)[split]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_is_unpacked_with_progress_and_not_repeated(mirror, generated, capsys, caplog):
    fetched = mirror.fetch()
    assert "100%" in capsys.readouterr().err
    assert "unknown SHA-256" in caplog.text
    assert fingerprint(fetched) == fingerprint(open_split(generated, "val"))
    assert fetched.samples[0].path.parents[1] == mirror.root / "VisDrone/VisDrone2019-DET-val"
    assert fingerprint(mirror.fetch()) == fingerprint(fetched)
    assert (mirror.starts, list(mirror.root.rglob("*.zip"))) == ([0], [])


def test_a_known_checksum_gives_no_warning(mirror, monkeypatch, caplog):
    monkeypatch.setitem(download._SHA256, "val", {hashlib.sha256(mirror.content).hexdigest()})
    assert mirror.fetch().box_count == 288
    assert "SHA-256" not in caplog.text


def test_a_download_that_was_interrupted_resumes(mirror):
    mirror.cut = 1_500_000
    with pytest.raises(ReproError, match="again to resume"):
        mirror.fetch()
    with pytest.raises(MissingDataError):
        open_split(mirror.root, "val")
    mirror.cut = None
    assert mirror.fetch().box_count == 288
    assert 0 < mirror.starts[-1] <= 1_500_000


def test_a_mirror_that_cannot_resume_is_restarted(mirror):
    mirror.cut, mirror.ranges = 1_500_000, False
    with pytest.raises(ReproError):
        mirror.fetch()
    mirror.cut = None
    assert mirror.fetch().box_count == 288


@pytest.mark.parametrize("defect", ["corrupt", "not a zip", "other contents"])
def test_a_bad_archive_is_discarded(mirror, monkeypatch, defect):
    if defect == "other contents":
        monkeypatch.setitem(splits.OFFICIAL_COUNTS, ("visdrone", "val"), (12, 289, 0))
    else:
        mirror.content = mirror.content[:9000] + bytes(50) + mirror.content[9050:] if defect == "corrupt" else b"<html>"
    with pytest.raises(ReproError, match="failed verification and was discarded"):
        mirror.fetch()
    assert not [path for path in mirror.root.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_an_absent_archive_is_reported(mirror):
    with pytest.raises(ReproError, match=r"could not download .*test-dev\.zip: 404"):
        mirror.fetch("test")


def test_a_partial_directory_is_not_overwritten(mirror, val_copy):
    directory = shutil.copytree(val_copy, mirror.root / "VisDrone" / val_copy.name)
    next((directory / "images").iterdir()).unlink()
    with pytest.raises(ReproError, match="move it away first"):
        mirror.fetch()
    assert (mirror.starts, len(list((directory / "images").iterdir()))) == ([], 11)
