import json
import pickle

import pytest
import torch
import yaml
from torch import nn
from typer.testing import CliRunner

import repro
from repro.acceleration import accelerate_modules
from repro.cli import app
from repro.errors import ReproError
from repro.models.complexity import measure_complexity
from repro.models.custom_blocks import CUSTOM_BLOCKS, BlockCarrier, import_block_file, list_code_digests
from repro.papers import Row, Table
from repro.papers.plan import Plan
from repro.report import Results
from repro.report.complexity_tables import build_comparison_table, build_complexity_table, build_run_cost_table
from repro.runs.profile import load_profile

GATE_SOURCE = """
import repro
from torch import nn

def activate(x):
    return x.sigmoid()

@repro.register_block
class Gate(nn.Module):
    def __init__(self, channels, kernel_size=1):
        super().__init__()
        self.weight = nn.Conv2d(channels, 1, kernel_size, padding="same")

    def forward(self, x):
        return x * activate(self.weight(x))
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.syspath_prepend(".")  # `sys.path` is restored after the test
    yield
    CUSTOM_BLOCKS.clear()


def run_cell(source=GATE_SOURCE):
    exec(source, {"__name__": "__main__"})


def write_model(directory, row):
    contents = {"backbone": [[-1, 1, "Conv", [32, 3, 4]], row], "head": [[[1], 1, "Detect", ["nc"]]]}
    (path := directory / "my.yaml").write_text(yaml.safe_dump(contents | {"scales": {"n": [0.5, 0.5, 1024]}}))
    return path


class Stack(nn.Sequential):
    def __init__(self, c1, c2, n=1, bias=True):
        super().__init__(*(nn.Conv2d(c2 if index else c1, c2, 1, bias=bias) for index in range(n)))


class Shift(nn.Module):
    def __init__(self, epsilon=0.0):
        super().__init__()
        self.epsilon = epsilon

    def forward(self, x):
        return x + self.epsilon


def test_a_block_gets_the_channels_and_repeats_that_its_constructor_takes(tmp_path):
    run_cell()
    repro.register_block(Stack)
    repro.register_block(Shift, "Offset")
    gate, stack, shift = (
        repro.build(write_model(tmp_path, [-1, *row])).model[1]
        for row in ([1, "Gate", [32, 3]], [4, "Stack", [64, False]], [1, "Offset", ["1e-4"]])
    )
    assert gate.weight.weight.shape == (1, 16, 3, 3)
    assert [(conv.in_channels, conv.out_channels, conv.bias) for conv in stack] == [(16, 32, None), (32, 32, None)]
    assert shift.epsilon == 1e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Shift(),), "subclass of torch.nn.Module"),
        ((Shift, "Conv"), "built-in"),
        ((Shift, "DGA"), "built-in"),
        ((Shift, "cbam"), "built-in"),
        ((Shift, "nn.Shift"), "identifier"),
        ((Shift, None, 3), "0, 1 or 2"),
    ],
)
def test_an_invalid_registration_is_rejected(arguments, message):
    with pytest.raises(ReproError, match=message):
        repro.register_block(*arguments)
    assert not CUSTOM_BLOCKS


def test_a_checkpoint_needs_its_block_to_be_registered(workspace):
    run_cell()
    repro.load(write_model(workspace, [-1, 1, "Gate", []])).save("weights.safetensors")
    CUSTOM_BLOCKS.clear()
    with pytest.raises(ReproError, match=r"no block named 'Gate'.*register_block"):
        repro.load("weights.safetensors")


@pytest.mark.parametrize("from_file", [False, True])
def test_the_digest_changes_with_the_code_and_survives_pickling(tmp_path, from_file):
    digests = []
    sources = GATE_SOURCE, f"\n{GATE_SOURCE}", GATE_SOURCE.replace("sigmoid", "tanh"), GATE_SOURCE.replace("=1", "=3")
    for index, source in enumerate(sources):
        (path := tmp_path / f"gate{index}.py").write_text(source)
        import_block_file(path) if from_file else run_cell(source)
        pickled = pickle.dumps(BlockCarrier())
        CUSTOM_BLOCKS.clear()
        pickle.loads(pickled)
        digests += list_code_digests({"attention": "Gate"})
    assert digests[0] == digests[1] and len(set(digests)) == 3
    assert list_code_digests({"attention": "cbam"}) == []


def test_running_a_cell_again_keeps_its_digest():
    variables, digests = {"__name__": "__main__"}, set()
    for _ in range(2):
        exec(GATE_SOURCE.replace("super()", "super(Gate, self)"), variables)
        digests.update(list_code_digests({"attention": "Gate"}))
    assert len(digests) == 1


def test_a_pointwise_convolution_with_named_padding_trains_with_the_cpu_kernels(tmp_path):
    run_cell()
    block, x = repro.build(write_model(tmp_path, [-1, 1, "Gate", []])).model[1], torch.rand(1, 16, 4, 4)
    expected = block(x)
    accelerate_modules(block, kernels=True)
    torch.testing.assert_close(block(x), expected)


def test_a_file_that_registers_nothing_is_rejected(tmp_path):
    (path := tmp_path / "empty.py").write_text("")
    with pytest.raises(ReproError, match="registers no block"):
        import_block_file(path)


@pytest.mark.slow
def test_a_block_of_a_notebook_cell_gets_a_table_row(workspace, tiny_profile, scenes):
    run_cell()
    rows = {name: Row(write_model(workspace, [-1, 1, block, []])) for name, block in (("A", "ECA"), ("A & B", "Gate"))}
    table = Table("mine", "My block", rows, "A")
    assert Plan([table], load_profile(tiny_profile), scenes).run() == {}
    sheet = build_comparison_table(results := Results(tiny_profile), table)
    gain, network = results.gain(table, "A & B", "A"), repro.build(workspace / "my.yaml")
    assert sheet.frame.loc["A & B", ["Gain", "Low", "High"]].tolist() == list(gain[:3])
    assert sheet.frame.loc["A & B", "params_m"] == measure_complexity(network).params / 1e6
    assert r"A \& B" in sheet.to_latex()
    sizes = build_complexity_table(table).frame
    assert sizes["params_m"].equals(build_run_cost_table(results, table).frame["params_m"])

    run_cell(GATE_SOURCE.replace("sigmoid", "tanh"))
    assert list(Results(tiny_profile).records(table)) == ["A"]


def test_the_command_line_registers_the_blocks_of_a_file(workspace):
    (workspace / "gate.py").write_text(GATE_SOURCE)
    result = CliRunner().invoke(app, ["--blocks", "gate.py", "info", "dgf-yolo", "-o", "attention=Gate", "--json"])
    without_gate = measure_complexity(repro.build("dgf-yolo", attention=None))
    assert json.loads(result.stdout)["params"] == without_gate.params + 64 + 1
