import pytest

from repro.acceleration import training_accelerator
from repro.utils.environment import is_fast_cuda_enabled


@pytest.mark.parametrize(("value", "expected"), [("", [True, False]), ("0", [False, False]), ("1", [True, True])])
def test_only_checked_cuda_paths_are_on_unless_the_variable_overrides_them(monkeypatch, value, expected):
    monkeypatch.setenv("REPRO_FAST_CUDA", value)
    assert [is_fast_cuda_enabled(is_checked) for is_checked in (True, False)] == expected


@pytest.mark.parametrize("missing", [None, "gcc", "Python.h"])
def test_compiling_by_default_needs_a_c_compiler_and_the_python_headers(monkeypatch, tmp_path, missing):
    for name in {"gcc", "Python.h"} - {missing}:
        (tmp_path / name).touch(0o755)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(training_accelerator.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(training_accelerator, "has_triton", lambda: True)
    assert training_accelerator.can_compile_kernels() == (missing is None)
