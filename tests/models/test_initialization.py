"""Pretrained weights, against reference networks that have upstream's layer names and order."""

import sys

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torchvision.transforms.functional import normalize
from ultralytics.nn.modules import Concat, Conv
from ultralytics.nn.tasks import parse_model, yaml_model_load

from repro.errors import ReproError
from repro.models.checkpoint import save_network
from repro.models.initialization import load_pretrained
from repro.models.registry import build
from repro.models.state_dicts import read_state_dict

CLASS_COUNT, WIDTH = 2, 0.25
pytestmark = pytest.mark.usefixtures("seeded_without_gradients")


@pytest.fixture
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class ReferenceSPPCSPC(nn.Module):
    def __init__(self, c):
        super().__init__()
        shapes = [(2 * c, 1), (2 * c, 1), (c, 3), (c, 1), (4 * c, 1), (c, 3), (2 * c, 1)]
        for number, (in_channels, kernel_size) in enumerate(shapes, 1):
            self.add_module(f"cv{number}", Conv(in_channels, c, kernel_size))

    def forward(self, x):
        y = self.cv4(self.cv3(self.cv1(x)))
        pooled = torch.cat([nn.functional.max_pool2d(y, k, 1, k // 2) for k in (1, 5, 9, 13)], 1)
        return self.cv7(torch.cat([self.cv6(self.cv5(pooled)), self.cv2(x)], 1))


class ReferenceRepConv(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.rbr_dense, self.rbr_1x1 = (
            nn.Sequential(nn.Conv2d(c, 2 * c, k, padding=k // 2, bias=False), nn.BatchNorm2d(2 * c)) for k in (3, 1)
        )

    def forward(self, x):
        return nn.functional.silu(self.rbr_dense(x) + self.rbr_1x1(x))


class ReferenceHead(nn.Module):
    def __init__(self, channels, implicit):
        super().__init__()
        out_channels = 3 * (5 + CLASS_COUNT)
        self.m = nn.ModuleList(nn.Conv2d(c, out_channels, 1) for c in channels)
        self.register_buffer("anchors", torch.arange(1.0, 19).view(3, 3, 2))  # in strides
        if implicit:
            self.ia, self.im = (
                nn.ModuleList(nn.ParameterDict({"implicit": nn.Parameter(torch.randn(1, c, 1, 1))}) for c in sizes)
                for sizes in (channels, [out_channels] * 3)
            )

    def forward(self, levels):
        if hasattr(self, "ia"):
            levels = [self.m[i](x + self.ia[i].implicit) * self.im[i].implicit for i, x in enumerate(levels)]
        else:
            levels = [conv(x) for conv, x in zip(self.m, levels, strict=True)]
        return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, 5 + CLASS_COUNT) for x in levels], 1)


class ReferenceNetwork(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.model = nn.Sequential(*layers)

    def forward(self, images):
        outputs = []
        for layer in self.model:
            sources = outputs or [images]
            outputs.append(layer(sources[layer.f] if isinstance(layer.f, int) else [sources[i] for i in layer.f]))
        return outputs[-1]


def build_reference_yolov7():
    """The 106 layers of upstream's cfg/training/yolov7.yaml, at a quarter of their width."""
    layers, channels = [], []

    def add_layer(layer, out_channels, source=-1):
        layer.f = source
        layers.append(layer)
        channels.append(out_channels)

    def add_conv(out_channels, kernel_size=1, stride=1, source=-1):
        add_layer(Conv(channels[source] if channels else 3, out_channels, kernel_size, stride), out_channels, source)

    def add_concat(*sources):
        add_layer(Concat(), sum(channels[source] for source in sources), sources)

    def add_elan(split_channels, chain_channels, out_channels, sources=(-1, -2, -3, -4, -5, -6)):
        add_conv(split_channels)
        add_conv(split_channels, source=-2)
        for _ in range(4):
            add_conv(chain_channels, 3)
        add_concat(*sources)
        add_conv(out_channels)

    def add_downsampling(branch_channels, *lateral):
        add_layer(nn.MaxPool2d(2), channels[-1])
        add_conv(branch_channels)
        add_conv(branch_channels, source=-3)
        add_conv(branch_channels, 3, 2)
        add_concat(-1, -3, *lateral)

    for out_channels, stride in ((8, 1), (16, 2), (16, 1), (32, 2)):
        add_conv(out_channels, 3, stride)
    add_elan(16, 16, 64, (-1, -3, -5, -6))
    for c in (32, 64, 64):
        add_downsampling(channels[-1] // 2)
        add_elan(c, c, 4 * c, (-1, -3, -5, -6))
    add_layer(ReferenceSPPCSPC(128), 128)
    for c, lateral in ((64, 37), (32, 24)):
        add_conv(c)
        add_layer(nn.Upsample(scale_factor=2), c)
        add_conv(c, source=lateral)
        add_concat(-1, -2)
        add_elan(c, c // 2, c)
    for c, lateral in ((64, 63), (128, 51)):
        add_downsampling(c // 2, lateral)
        add_elan(c, c // 2, c)
    for source in (75, 88, 101):
        add_layer(ReferenceRepConv(channels[source]), 2 * channels[source], source)
    add_layer(ReferenceHead(channels[-3:], implicit=True), 0, (102, 103, 104))
    return ReferenceNetwork(layers)


def build_reference_yolov5n():
    """Ultralytics' anchor-free YOLOv5 has upstream's first 24 layers."""
    layers = list(parse_model(yaml_model_load("yolov5n.yaml"), ch=3, verbose=False)[0])[:24]
    layers[9].cv1.act = nn.SiLU()
    head = ReferenceHead((64, 128, 256), implicit=False)
    head.f = (17, 20, 23)
    return ReferenceNetwork([*layers, head])


def randomize_batch_norm(network, images, eps):
    """Give each BatchNorm its own parameters and the statistics of `images`, so that a wrong key is detected."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum, module.eps = 1.0, eps
            module.weight.uniform_(0.2, 0.6)
            module.bias.normal_(std=0.2)
    network.train()(images)
    return network.eval()


def save_upstream_checkpoint(network, path, monkeypatch):
    """Pickle the whole module beside NumPy values, as upstream does. Its classes are not importable afterwards."""
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "upstream_models", sys.modules[__name__])
        for layer_type in (ReferenceSPPCSPC, ReferenceRepConv, ReferenceHead, ReferenceNetwork):
            patch.setattr(layer_type, "__module__", "upstream_models")
        torch.save({"epoch": -1, "best_fitness": np.array([0.5]), "ema": None, "model": network}, path)
    return path


@pytest.mark.parametrize(
    ("build_reference", "name", "options"),
    [(build_reference_yolov7, "yolov7", {"width": WIDTH}), (build_reference_yolov5n, "yolov5n", {})],
)
def test_an_upstream_yolo_keeps_its_outputs_and_anchors(build_reference, name, options, tmp_path, monkeypatch):
    images = torch.rand(2, 3, 96, 96)
    reference = randomize_batch_norm(build_reference(), images, eps=1e-3)
    network = build(name, CLASS_COUNT, **options).eval()
    load_pretrained(network, save_upstream_checkpoint(reference, tmp_path / "upstream.pt", monkeypatch))
    torch.testing.assert_close(network(images)[1].logits, reference(images), rtol=1e-3, atol=1e-3)
    assert network.fitted and network.model[-1].anchors[:, 0, 0].tolist() == [1 * 8, 7 * 16, 13 * 32]


def test_other_classes_keep_a_new_head_and_smff_yolo_takes_only_the_backbone(tmp_path):
    torch.save(build_reference_yolov7().half().state_dict(), path := tmp_path / "yolov7.pt")
    for name, options, last_layer in (("yolov7", {}, 30), ("smff-yolo", {"heads": [1]}, 10)):
        network = build(name, CLASS_COUNT + 1, width=WIDTH, **options)
        assert max(int(key.split(".")[1]) for key in load_pretrained(network, path)) == last_layer
        assert not network.fitted
    with pytest.raises(ReproError, match=r"model.1.conv.weight is \(8, 8, 3, 3\) in the network and \(16, 8, 3, 3\)"):
        load_pretrained(build("yolov7", width=0.125), path)


def test_torchvisions_resnet50_keeps_its_features_on_unstandardized_pixels(tmp_path):
    images, reference = torch.rand(2, 3, 64, 64), torchvision.models.resnet50()
    reference.conv1.padding = (0, 0)
    standardized = normalize(nn.functional.pad(images, [3] * 4), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.save(randomize_batch_norm(reference, standardized, eps=1e-5).state_dict(), tmp_path / "resnet50.pth")
    network = build("retinanet").eval()
    load_pretrained(network, tmp_path / "resnet50.pth")
    expected = nn.Sequential(*list(reference.children())[:-2])(standardized)
    torch.testing.assert_close(network.model[0].body(images)["3"], expected, rtol=1e-2, atol=1e-2)


def test_our_own_checkpoint_is_matched_by_name_and_an_unrelated_one_is_rejected(tmp_path):
    source, network = build("yolov5n", width=WIDTH), build("yolov5n", width=WIDTH)
    save_network(source, path := tmp_path / "weights.safetensors")
    load_pretrained(network, path)
    torch.testing.assert_close(network.state_dict(), source.state_dict(), rtol=0, atol=0)
    with pytest.raises(ReproError, match="do not fit yolov7"):
        load_pretrained(build("yolov7", width=0.125), path)


def test_a_function_that_the_pickle_names_is_not_called(tmp_path):
    class SavesWhenLoaded:
        def __reduce__(self):
            return np.save, (str(tmp_path / "marker.npy"), 0)

    torch.save({"callback": SavesWhenLoaded(), "state_dict": {"module.w": torch.ones(2)}}, tmp_path / "weights.pt")
    assert list(read_state_dict(tmp_path / "weights.pt")) == ["w"]
    assert not (tmp_path / "marker.npy").exists()


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_missing_truncated_or_foreign_file_is_named(suffix, tmp_path):
    path = tmp_path / f"weights{suffix}"
    with pytest.raises(ReproError, match="no file"):
        read_state_dict(path)
    torch.save({"w": torch.ones(5000)}, path)
    for content in (path.read_bytes()[:9000], b"", b"<!DOCTYPE html>", b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(ReproError, match=f"weights{suffix} is not a complete"):
            read_state_dict(path)
