import pytest
import torch

import repro
from repro.api import runtime_selection, runtimes
from repro.api.runtime_selection import RuntimeSelector, are_close
from repro.engine.inference import copy_for_inference
from repro.models.heads.nms import LazyPredictions
from repro.utils import timing


def build_inference_network(name="kestrel", **options):
    torch.manual_seed(0)
    network = repro.build(name, classes=2, **options)
    for module in network.modules():  # so that outputs depend on inputs, as a trained network's do
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network(torch.rand(32, 3, 64, 96))
    return copy_for_inference(network)


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(("name", "options"), [("dgf-yolo", {}), ("kestrel", {}), ("smff-yolo", {"width": 0.125})])
def test_each_float32_runtime_gives_pytorchs_candidates_on_other_frames(name, options):
    network, (traced, other) = build_inference_network(name, **options), torch.rand(2, 2, 3, 64, 96)
    graph, expected = runtimes.export_feature_graph(network, traced), network.predict_lazily(other)
    assert not any(module.training for module in network.modules())
    for runtime in ("openvino float32", "onnxruntime"):
        actual = network.forward_head(runtimes.wrap_session(runtimes.get_installed_runtimes()[runtime](graph))(other))
        assert list(map(are_close, expected, actual, strict=True)) == [True, True]
        assert not are_close(expected[0], actual[1])


@pytest.mark.parametrize(
    ("row", "error", "is_close"), [(4, 0.005, True), (4, 0.02, False), (0, 0.2, True), (2, 1, False)]
)
def test_agreement_bounds_scores_and_boxes(row, error, is_close):
    expected = torch.rand(5, 20)
    actual = expected.clone()
    actual[row, 7] += error
    assert are_close(LazyPredictions.from_dense(expected), LazyPredictions.from_dense(actual)) is is_close


@pytest.fixture
def fake_runtimes(monkeypatch):
    """Runtimes given as (seconds, output error), on a fake clock on which PyTorch takes 1 s."""
    network, now, maps = build_inference_network(), [0.0], type(build_inference_network()).extract_features

    def run(images, seconds=1.0, error=0.0):
        now[0] += seconds
        return [each + error for each in maps(network, images)]

    def create_selector(**runtime_specs):
        sessions = {name: lambda graph, spec=spec: lambda x: run(x, *spec) for name, spec in runtime_specs.items()}
        monkeypatch.setattr(runtime_selection, "get_installed_runtimes", lambda: sessions)
        return RuntimeSelector(network)

    monkeypatch.setattr(network, "extract_features", run, raising=False)
    monkeypatch.setattr(runtime_selection, "export_feature_graph", lambda *_: b"graph")
    monkeypatch.setattr(runtime_selection, "wrap_session", lambda session: session)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    return create_selector, now


@pytest.mark.parametrize(
    ("runtime_specs", "expected_runtime"),
    [
        ({}, "torch"),
        ({"equal": (0.95, 0)}, "torch"),
        ({"wrong": (0.1, 5), "fast": (0.5, 0), "slower": (0.7, 0)}, "fast"),
        ({"broken": ("no seconds", 0), "fast": (0.5, 0)}, "fast"),
    ],
)
def test_the_fastest_accurate_runtime_is_selected(fake_runtimes, runtime_specs, expected_runtime):
    selector = fake_runtimes[0](**runtime_specs)
    selector(torch.rand(1, 3, 64, 64), "fastest")
    assert [name for name, _ in selector.selected.values()] == [expected_runtime]


def test_auto_defers_the_selection_and_torch_disables_it(fake_runtimes, monkeypatch):
    (create_selector, now), frame = fake_runtimes, torch.rand(1, 3, 64, 64)
    selector = create_selector(fast=(0.5, 0))
    monkeypatch.setitem(runtime_selection.FRAMES_BEFORE_SELECTION, "auto", 2)

    def time_call(runtime, images=frame):
        start = now[0]
        selector(images, runtime)
        return now[0] - start

    assert [time_call("auto"), time_call("auto")] == [1, 1]
    assert time_call("auto") > 1
    assert [time_call("auto"), time_call("torch"), time_call("auto", torch.rand(1, 3, 32, 64))] == [0.5, 1, 1]


@pytest.mark.parametrize("runtime", ["openvino float32", "onnxruntime"])
def test_a_directory_gets_the_same_boxes_from_the_selected_runtime(scenes, runtime, monkeypatch):
    directory, model = next(scenes.rglob("*val/images")), repro.load()
    settings = {"imgsz": 128, "conf": 1e-6, "max_det": 5}
    expected, calls, start = (
        model.predict(directory, runtime="torch", **settings),
        [],
        runtimes.get_installed_runtimes()[runtime],
    )

    def create_counting_session(graph):
        session = start(graph)
        return lambda pixels: calls.append(1) or session(pixels)

    monkeypatch.setattr(runtime_selection, "get_installed_runtimes", lambda: {runtime: create_counting_session})
    monkeypatch.setattr(runtime_selection, "MAX_TIME_RATIO", float("inf"))
    actual = model.predict(directory, runtime="fastest", **settings)
    assert len(calls) > len(actual) == len(expected) > 1
    for result, reference in zip(actual, expected, strict=True):
        torch.testing.assert_close(result.boxes.conf, reference.boxes.conf)
