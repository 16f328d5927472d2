import hashlib

import pytest
import torch

import repro
from repro.errors import ReproError
from repro.models.checkpoint import load_network, save_network
from repro.papers.plan import Plan
from repro.papers.table import Row, Table
from repro.runs.execute import execute_job
from repro.runs.profile import load_profile
from repro.runs.weight_files import find_pretrained_file

ROWS = {
    "smff": Row("smff-yolo"),
    "improved": Row("smff-yolo", {"backbone": "yolov5l"}),
    "yolov5l": Row("yolov5l"),
    "kestrel": Row("kestrel"),
}
TABLE = Table("pretrained", "Pretrained weights", ROWS)


@pytest.fixture
def load_profile_with(tiny_profile):
    text = tiny_profile.read_text()

    def load(pretrained):
        tiny_profile.write_text(f"{text}\npretrained = {pretrained}")
        return load_profile(tiny_profile)

    return load


def test_the_key_depends_on_the_content_of_the_file_and_not_on_its_path(load_profile_with, workspace):
    for name, content in (("a.pt", b"1"), ("copy.pt", b"1"), ("b.pt", b"2")):
        (workspace / name).write_bytes(content)
    values = "{}", '"a.pt"', '{smff-yolo = "copy.pt"}', '"b.pt"', '{kestrel = "a.pt"}'
    keys = [TABLE.build_run("smff", load_profile_with(value)).compute_key("data") for value in values]
    assert [keys.index(key) for key in keys] == [0, 1, 1, 3, 0]


def test_a_yolov5_backbone_takes_its_own_file(load_profile_with, workspace):
    (workspace / "v7.pt").write_bytes(b"7")
    (workspace / "v5.pt").write_bytes(b"5")
    profile = load_profile_with('{smff-yolo = "v7.pt", yolov5l = "v5.pt"}')
    v7, v5 = (hashlib.sha256(content).hexdigest() for content in (b"7", b"5"))
    assert [TABLE.build_run(label, profile).pretrained for label in ROWS] == [v7, v5, v5, None]
    (workspace / "v5.pt").write_bytes(b"changed")
    with pytest.raises(ReproError, match="has changed"):
        find_pretrained_file(profile, v5)


@pytest.mark.parametrize(("value", "message"), [('"a.pt"', "no pretrained file"), ('{smff = "a.pt"}', "names smff,")])
def test_a_missing_file_or_an_unknown_model_is_named(load_profile_with, value, message):
    with pytest.raises(ReproError, match=message):
        TABLE.build_run("smff", load_profile_with(value))


def test_a_run_starts_from_the_pretrained_weights(load_profile_with, workspace, scenes):
    torch.manual_seed(1)
    save_network(source := repro.build("kestrel"), workspace / "start.safetensors")
    row = Row("kestrel", recipe={"lr0": 1e-9, "warmup_epochs": 0, "epochs": 1})
    (job,) = Plan([Table("one", "One row", {"row": row})], load_profile_with('"start.safetensors"'), scenes).jobs
    execute_job(job, [torch.device("cpu")])
    torch.testing.assert_close(list(load_network(job.weights_path)[0].parameters()), list(source.parameters()))
    assert job.record["run"]["pretrained"] == job.run.pretrained
