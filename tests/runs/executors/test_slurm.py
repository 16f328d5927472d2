"""Slurm parameters. `tests/papers/test_interruptions.py` tests the executor on a real Slurm."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.errors import ReproError
from repro.runs.executors.slurm import build_parameters, parse_time_limit


@pytest.mark.parametrize(
    ("time", "expected_minutes"),
    [(720, 720), ("30:01", 31), ("48:00:00", 2880), ("2-0", 2880), ("1-02:30", 1590), ("UNLIMITED", 0)],
)
def test_time_reaches_submitit_in_minutes(time, expected_minutes):
    assert build_parameters({"time": time}, 1, False)["time"] == expected_minutes


@given(st.integers(0, 10**7))
def test_time_limit_rounds_up_to_minutes(seconds):
    text = f"{seconds // 86400}-{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    assert parse_time_limit(text) == math.ceil(seconds / 60)


@pytest.mark.parametrize("text", ["48h", "", "-5", "1.5", "1:2:3:4", "2-"])
def test_invalid_time_limit_is_rejected(text):
    with pytest.raises(ReproError, match="hours:minutes:seconds"):
        parse_time_limit(text)


def test_gpu_profile_requests_one_gpu_per_rank_unless_the_user_does():
    assert build_parameters({}, 4, True)["gpus_per_node"] == 4
    assert "gpus_per_node" not in build_parameters({"gres": "gpu:a100:4"}, 4, True)
    assert "gpus_per_node" not in build_parameters({}, 4, False)
