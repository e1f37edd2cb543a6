import subprocess
import sys
from pathlib import Path


def test_a_window_trains_as_well_as_a_full_shuffle():
    script = Path(__file__).parents[2] / "examples" / "train_digits.py"
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()
    percent = {name: float(value[:-1]) for name, value in (line.split(": ") for line in lines)}
    assert percent["full shuffle"] > 94
    assert abs(percent["window"] - percent["full shuffle"]) <= 2
    assert percent["stored order"] < percent["window"] - 2
