import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import repro
from repro.api import settings as schemas
from repro.cli.output import parse_assignments
from repro.errors import ReproError

SCHEMAS = [schemas.TrainSettings, schemas.ValSettings, schemas.TrackSettings, schemas.ExportSettings]


@pytest.fixture(scope="module")
def model():
    return repro.load()


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        *(
            (method, argument, message)
            for method in ("predict", "track", "export", "val", "train")
            for argument, message in [
                ("imgz=96", "no setting imgz. Did you mean imgsz"),
                ("imgsz=0", "imgsz"),
                ("conf=25", "conf: Input should be less than or equal to 1"),
                ("conf=true", "conf: expected a number"),
                ("device=99", "no device '99'"),
                ("augment=True", "augment=True is not supported"),
                ("self=1", "no setting self"),
            ]
        ),
        ("val", "tile=20000", "tile: .*a side of 32 to"),
        ("predict", "tile=16", "tile: .*a side of 32 to"),
        ("predict", "tile_overlap=0.5", "tile_overlap applies only with tile"),
        ("val", "tile_overlap=20", "tile_overlap: .*less than or equal to 0.9"),
        ("predict", "classes=tank", r"no class 'tank'.* 3 \(car\)"),
        ("predict", "classes=10", "no class 10"),
        ("predict", "runtime=tensorrt", "'auto', 'fastest' or 'torch'"),
        ("predict", "device=intel:gpu", "no device"),
        ("predict", "embed=99", "layer indices"),
        ("predict", "device=cpu,cpu", "only train"),
        ("track", "tracker=sort", "botsort, bytetrack"),
        ("export", "format=engine", "'onnx' or 'openvino'"),
        ("export", "quantize=8", "16 or 32"),
        ("export", "conf=0.5", "only with nms=True"),
        ("val", "sliced=true", "no setting sliced"),
        ("val", "save=true", "save"),
        ("train", "seed=-1", "seed"),
        ("train", "optimizer=lion", "'Muon' or 'MuSGD'"),
        ("train", "patience=-1", "patience"),
        ("train", "batch=-2", "batch"),
        ("train", "time=-1", "time"),
        ("train", "freeze=-1", "freeze: .*layer count"),
        ("train", "freeze=1.5", "freeze: .*layer count"),
        ("train", "amp=int8", "amp"),
        ("train", "fraction=0", r"fraction: .*ratio in \(0, 1\]"),
        ("train", "fraction=2.5", "fraction"),
        ("train", "fraction=[1,0]", "fraction"),
        ("train", "cutmix=0.5", "cutmix=0.5 is not supported: use mixup"),
        ("train", "mode=val", "call train, val"),
        ("train", "save_txt=true", "pass it to .*predict or track"),
        ("predict", "epochs=3", "pass it to train"),
    ],
)
def test_an_invalid_setting_is_rejected_before_any_output(model, workspace, scenes, method, argument, message):
    image = min(scenes.glob("**/*val/images/*"))
    defaults = {"predict": {"source": image, "save": True}, "track": {"source": image, "save": True}, "export": {}}
    with pytest.raises(ReproError, match=message):
        getattr(model, method)(**parse_assignments([argument], **defaults.get(method, {"data": "absent.yaml"})))
    assert list(workspace.iterdir()) == []


def test_text_is_converted_to_the_settings_type():
    typed = ["tile=no", "conf=.5", "save=False", "imgsz=480,630", "name=1.10", "classes=0,car", "quantize=fp16"]
    parsed = schemas.parse_settings(schemas.PredictSettings, parse_assignments(typed)).model_dump(exclude_unset=True)
    expected = {"tile": False, "conf": 0.5, "save": False, "imgsz": [480, 640], "name": "1.10", "classes": [0, "car"]}
    assert parsed == expected | {"quantize": 16}
    assert schemas.parse_settings(schemas.TrainSettings, {"pretrained": "no"}).pretrained is False


@pytest.mark.parametrize("option", ["inner=abc", "inner=-1", "inner=true", "tau=[1]", "classes=0", "width=1"])
def test_an_invalid_builder_option_is_named(option):
    with pytest.raises(ReproError, match=option.partition("=")[0]):
        repro.load("dgf-yolo", **parse_assignments([option]))


def test_builder_options_are_converted_to_their_annotated_types():
    options = schemas.parse_builder_options("dgf-yolo", parse_assignments(["adaptive=no", "fsp=[local]", "dsa=none"]))
    assert options == {"adaptive": False, "fsp": ["local"], "dsa": None}


@settings(max_examples=10)
@given(st.text("0123456789.,-e[]truenofals ", max_size=8))
def test_any_text_is_either_parsed_or_rejected_by_name(text):
    for schema in SCHEMAS:
        for name in schema.model_fields:
            try:
                assert name in schemas.parse_settings(schema, parse_assignments([f"{name}={text}"])).model_fields_set
            except ReproError as error:
                assert name in str(error)
