import os

import numpy as np
import pytest

import ooc
from ooc.storage.scratch import Scratch


def test_ranges_are_read_in_order_and_a_short_file_is_noticed(tmp_path):
    rows, scratch = np.arange(60).reshape(20, 3), Scratch((20, 3), np.dtype("i8"))
    scratch.open(str(tmp_path), "rows")
    scratch.write(0, rows)
    starts, lengths, out = np.array([17, 5, 0]), np.array([3, 0, 2]), np.empty((5, 3), "i8")
    assert scratch.read_ranges(starts, lengths, out)
    assert out.tolist() == rows[[17, 18, 19, 0, 1]].tolist()
    os.truncate(tmp_path / "rows", rows.nbytes - 1)
    assert not scratch.read_ranges(starts, lengths, out)
    with pytest.raises(ooc.Error, match="cut short"):
        scratch.read(17, 20, out[:3])
