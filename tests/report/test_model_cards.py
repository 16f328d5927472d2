import pytest

from repro.papers.shipped_weights import WEIGHT_SOURCES, plan_stage
from repro.report.model_cards import ModelCard, build_chain_table, build_weights_table, format_training_time

pytestmark = pytest.mark.usefixtures("published")


@pytest.mark.parametrize("name", WEIGHT_SOURCES)
def test_a_card_has_the_published_record_of_every_stage(name):
    source = WEIGHT_SOURCES[name]
    jobs = [plan_stage(source._replace(table=table)).jobs[0] for table in source.table.list_stages()]
    card = ModelCard(name)
    assert card.stages == [job.record for job in jobs]
    assert card.metadata["record"] == jobs[-1].key
    assert list(card.build_recipe_table().frame.loc["epochs"]) == [str(job.run.recipe.epochs) for job in jobs]


def test_the_default_weights_have_every_class_under_every_protocol_on_both_splits():
    card = ModelCard("kestrel-visdrone")
    for sheet, split in zip(card.build_class_tables(), ("val", "test-dev"), strict=True):
        assert sheet.title.endswith(split)
        assert list(sheet.frame.index) == ["All", *card.metadata["names"]]
        assert {protocol for protocol, _ in sheet.frame} == {"ultralytics", "yolov12", "coco", "visdrone"}
        ap50 = sheet.frame["ultralytics", "AP50"]
        assert ap50["All"] == pytest.approx(ap50.drop("All").mean(), abs=0.01)


def test_the_published_score_is_that_of_the_task():
    published_ap50 = build_weights_table().frame["Paper, DGF-YOLO"]
    assert (published_ap50["kestrel-visdrone"], published_ap50["kestrel-pedestrian"]) == (43.8, 59.7)


@pytest.mark.parametrize(("profile", "expected"), [("gpu", "4 GPU-minutes"), ("workstation", "10 core-minutes")])
def test_training_time_is_wall_time_on_a_gpu_and_cpu_time_otherwise(profile, expected):
    record = {"profile": profile, "timing": {"train_s": 120, "train_core_s": 300}}
    assert format_training_time([record, record]) == expected


def test_the_chain_table_omits_stages_of_another_task_and_counts_their_time():
    core_minutes = build_chain_table().frame["Core-minutes"]
    assert "kestrel-pedestrian, stage 1" not in core_minutes
    assert core_minutes["kestrel-pedestrian, stage 2"] > core_minutes["kestrel-visdrone-cpu, stage 1"]


def test_the_default_weights_cost_no_more_flops_than_dgf_yolo():
    assert ModelCard("kestrel-visdrone").costs["gflops"] <= ModelCard("dgf-yolo-visdrone").costs["gflops"]
