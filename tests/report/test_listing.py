import ast

from repro.blocks import CBAM, DSA
from repro.losses.iou import WiseIoU, compute_focusing_coefficient
from repro.report.listing import Listing


def test_a_listing_runs_without_its_module():
    exec(Listing(compute_focusing_coefficient).text, namespace := {"Tensor": float})
    assert namespace["compute_focusing_coefficient"](3.0) == 1
    assert "PAPER_MOMENTUM" not in namespace


def test_a_listing_has_the_constants_and_private_functions_of_each_module():
    text = Listing(DSA, CBAM).text
    assert [getattr(node, "name", "constant") for node in ast.parse(text).body] == [
        "constant",
        "DSA",
        "CBAM",
        "_pool_mean_and_max",
    ]
    assert text.startswith("# repro.blocks.dsa\nKERNELS = ")


def test_a_method_is_listed_without_its_class():
    assert ast.parse(Listing(WiseIoU.set_step_count).text).body[-1].name == "set_step_count"
