import pytest

from repro.config.recipe import Recipe
from repro.errors import ReproError
from repro.report import load_published
from repro.runs.profile import load_profile
from repro.runs.run import REVISIONS, Run


def test_the_paper_profile_is_dgf_table_1():
    recipe, table = load_profile("paper").get_setup("dgf").recipe, load_published("dgf-table1")["value"]
    assert (recipe.epochs, recipe.batch) == (int(table["Epochs"]), int(table["Batch size"]))
    assert (f"{recipe.imgsz}x{recipe.imgsz}", recipe.optimizer) == (table["Input size"], table["Optimizer"])
    rates = [float(table[name]) for name in ("Initial learning rate", "Final learning rate", "Weight decay")]
    assert [recipe.lr0, recipe.lr0 * recipe.lrf, recipe.weight_decay] == pytest.approx(rates)
    assert (recipe.crop, recipe.epoch_steps, recipe.small_boxes) == (None, None, False)
    assert (recipe.enlarge, recipe.min_side, recipe.max_det, recipe.select) == (0, 2, 300, "best")


def test_the_paper_profile_is_smff_section_4_2():
    setups = load_profile("paper").setups
    for name, input_size in (("smff", 1536), ("smff-uavdt", 1024)):
        recipe = setups[name].recipe
        assert (recipe.imgsz, recipe.epochs, recipe.batch, recipe.warmup_epochs) == (input_size, 200, 4, 2)
        assert (recipe.optimizer, recipe.lr0, recipe.lrf, recipe.iou) == ("Adam", 3.2e-4, 0.12, 0.6)
        assert setups[name].options == {}


@pytest.mark.parametrize("name", ["demo", "laptop"])
def test_reduced_profiles_never_select_on_val(name):
    assert {setup.recipe.select for setup in load_profile(name).setups.values()} == {"last"}


def test_profile_accepts_bom_and_crlf(tiny_profile):
    clean = load_profile(tiny_profile)
    tiny_profile.write_bytes(b"\xef\xbb\xbf" + tiny_profile.read_bytes().replace(b"\n", b"\r\n"))
    assert load_profile(tiny_profile) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", r"setups\.dgf\.recipe\.epoch: Extra inputs"),
        ("128", "100", r"imgsz: .*multiple of 32"),
        ("nbs = 2", 'optimizer = "auto"', "optimizer: Input should be 'SGD'"),
        ("[setups.dgf]", "[setups.dgf]\ndefaults = 'kestral'", "no model named 'kestral'"),
        ("[setups.dgf]", "[setups.dgf]\nmodel_options.dgf.tau = 3", "model_options.*no model named 'dgf'"),
        ("[setups.dgf]", "[setups.dgf", r"tiny\.toml: .*line 4"),
    ],
)
def test_invalid_profile_error_names_the_field(tiny_profile, old, new, message):
    tiny_profile.write_text(tiny_profile.read_text().replace(old, new))
    with pytest.raises(ReproError, match=message):
        load_profile(tiny_profile)


def test_user_profile_cannot_reuse_a_built_in_name(tiny_profile):
    with pytest.raises(ReproError, match="Rename"):
        load_profile(tiny_profile.rename(tiny_profile.with_name("paper.toml")))


def test_a_key_changes_with_the_run_the_data_and_the_revision(monkeypatch):
    run = Run(model="dgf-yolo", dataset="visdrone", task="all", recipe=Recipe(batch=4))
    assert run.compute_key("a") == Run(**run.model_dump()).compute_key("a")
    changes = {"model": "yolo12n", "options": {"tau": 3}, "task": "pedestrian", "recipe": Recipe(), "seed": 1}
    keys = {
        run.compute_key("a"),
        run.compute_key("b"),
        *(run.model_copy(update={k: v}).compute_key("a") for k, v in changes.items()),
    }
    monkeypatch.setitem(REVISIONS, "aligned", REVISIONS["aligned"] + 1)
    assert len(keys | {run.compute_key("a")}) == 8


def test_model_revision_changes_only_that_models_keys(monkeypatch):
    runs = [Run(model=name, dataset="visdrone", task="all", recipe=Recipe()) for name in ("dgf-yolo", "yolo12n-p2")]
    before = [run.compute_key("a") for run in runs]
    monkeypatch.setitem(REVISIONS, "dgf-yolo", 1)
    assert [run.compute_key("a") in before for run in runs] == [False, True]


def test_dataset_name_is_case_insensitive(tiny_profile):
    expected = load_profile(tiny_profile)
    tiny_profile.write_text(tiny_profile.read_text().replace("visdrone", "VisDrone"))
    assert load_profile(tiny_profile) == expected


def test_model_defaults_override_the_base_setup_and_yield_to_the_recipe(tiny_profile):
    setup = '[setups.kestrel]\nlike = "dgf"\ndefaults = "kestrel"\nrecipe = { cls = 1 }'
    tiny_profile.write_text(tiny_profile.read_text() + setup)
    recipe = load_profile(tiny_profile).get_setup("kestrel").recipe
    assert (recipe.crop, recipe.imgsz, recipe.iou_power, recipe.cls) == (64, 1280, 2, 1)
