import itertools

import pytest
import torch

from repro.acceleration.cpu.thread_pool import map_in_threads


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_results_keep_their_order_and_the_thread_count_is_restored(two_threads):
    results = [
        (item, result.result()) for item, result in map_in_threads(lambda n: (n * n, torch.get_num_threads()), range(9))
    ]
    assert results == [(n, (n * n, 1)) for n in range(9)]
    assert torch.get_num_threads() == 2


def test_an_infinite_iterator_is_read_one_item_per_worker_ahead(two_threads):
    source = itertools.count()
    assert next(map_in_threads(hex, source))[1].result() == "0x0"
    assert next(source) == 3


def test_items_before_a_failed_read_are_yielded_first(two_threads):
    results = []
    with pytest.raises(ZeroDivisionError):
        results.extend(future.result() for _, future in map_in_threads(abs, (6 // n for n in (3, 2, 1, 0))))
    assert results == [2, 3, 6]
