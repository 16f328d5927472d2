import gc
import weakref

import pytest

from repro.utils.garbage_collection import pause_garbage_collection


class Node:
    def __init__(self):
        self.cycle = self


def test_cycles_from_a_pause_are_collected_afterwards():
    with pause_garbage_collection():
        assert not gc.isenabled()
        reference = weakref.ref(Node())
    assert gc.isenabled()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("configure", [gc.disable, gc.freeze])
def test_a_programs_own_collector_settings_are_kept(configure):
    configure()
    try:
        expected = gc.isenabled(), gc.get_freeze_count() > 0
        with pause_garbage_collection():
            pass
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == expected
    finally:
        gc.unfreeze()
        gc.enable()
