import torch
from hypothesis import given
from hypothesis import strategies as st

from repro.losses.assigners.sparse_ops import list_cells_in_boxes, segment_argmax_mask, segment_max, segment_rank

halves = st.integers(-20, 120).map(lambda n: n / 2)
pairs = st.lists(st.tuples(st.floats(-4, 4, width=16), st.integers(0, 4)), max_size=30)


@given(st.lists(st.tuples(halves, halves, halves, halves), max_size=6))
def test_cells_inside_are_those_that_a_search_of_every_cell_finds(boxes):
    levels = [(4, 8, 12), (16, 2, 3)]
    centres = [
        ((x + 0.5) * s, (y + 0.5) * s) for s, rows, columns in levels for y in range(rows) for x in range(columns)
    ]
    expected = [
        (box, cell)
        for box, (left, top, right, bottom) in enumerate(boxes)
        for cell, (x, y) in enumerate(centres)
        if left < x < right and top < y < bottom
    ]
    actual = list_cells_in_boxes(
        torch.tensor(boxes).view(-1, 4), torch.tensor(levels)[:, 0], torch.tensor(levels)[:, 1:]
    )
    assert list(zip(*(part.tolist() for part in actual), strict=True)) == expected


@given(pairs)
def test_ranks_and_maxima_are_those_of_each_group_sorted_alone(pairs):
    value, group = torch.tensor([v for v, _ in pairs]), torch.tensor([g for _, g in pairs], dtype=torch.long)
    ranks = [sum(h == g and (w, -j) > (v, -i) for j, (w, h) in enumerate(pairs)) for i, (v, g) in enumerate(pairs)]
    assert segment_rank(value, group).tolist() == ranks
    assert segment_argmax_mask(value, group, 5).tolist() == [rank == 0 for rank in ranks]
    assert segment_max(value, group, 5).tolist() == [max((v for v, h in pairs if h == g), default=0) for g in range(5)]
