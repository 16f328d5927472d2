import inspect

import repro


def test_the_signature_of_build_can_be_inspected():
    assert list(inspect.signature(repro.build).parameters) == ["name", "classes", "options"]
