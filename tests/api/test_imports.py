import subprocess
import sys

SCRIPT = """
import sys, numpy, repro
repro.load().predict(numpy.zeros((64, 64, 3), "uint8"), imgsz=64)
print(*sorted({"torchvision", "torch._dynamo", "pandas", "matplotlib"} & sys.modules.keys()))
"""


def test_a_first_prediction_imports_no_slow_library_that_it_does_not_need():
    assert subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout == "\n"
