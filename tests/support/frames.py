"""Random tables, and comparing them with pandas' at tiny chunk sizes and budgets."""

import os

import numpy as np
import pandas as pd
from oracle import values

import ooc

TRIALS = int(os.environ.get("OOC_TRIALS", 0))
ROOMY = {"chunk_bytes": 1024}
CRAMPED = ROOMY | {"memory": 170_000}


def trades(rows, seed=0, accounts=40):
    """Keys and values of many dtypes, with ties and missing ones."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": np.datetime64("2024-03-01", "s") + np.sort(rng.integers(0, rows + 1, rows)),
            "symbol": rng.choice(["A", "AB", "B", "Zz", "é", "日本"], rows),
            "venue": rng.integers(-2, 2, rows, dtype="i1"),
            "account": rng.integers(0, accounts, rows) * 2**33 - 2**35,
            "level": values(rows, "f8", seed + 1, nan=0.1).round(),
            "day": values(rows, "M8[s]", seed + 2, nan=0.1),
            "price": values(rows, "f8", seed + 3, nan=0.2),
            "size": rng.integers(1, 9, rows, dtype="i4"),
        }
    )


def chunked(frame):
    """Each column has its own chunks, and text is empty where it was missing."""
    records = ooc.Table(frame).compute()
    names = enumerate(records.dtype.names)
    return ooc.Table({n: ooc.asarray(records[n].copy(), chunklen=50 + 7 * at) for at, n in names})


def assert_equal_frames(table, expected, **options):
    """Gives the rows."""
    rows = table.compute(**options)
    assert rows.dtype == table.dtype and list(rows.dtype.names) == list(expected.columns)
    assert len(rows) == len(expected) and table.shape[0] in (None, len(rows))
    for name, column in expected.items():
        if rows[name].dtype.kind == "U":
            assert rows[name].tolist() == column.fillna("").tolist(), name
        elif rows[name].dtype.kind == "f":
            np.testing.assert_allclose(rows[name], column.to_numpy(float), 1e-7, 1e-7, True, name)
        else:
            np.testing.assert_array_equal(rows[name], column.to_numpy(), name)
    return rows


def check_both_ways(table, expected):
    """Within the budget and beyond it, with the same bits."""
    roomy = assert_equal_frames(table, expected, **ROOMY)
    assert roomy.tobytes() == table.compute(**CRAMPED, threads=1).tobytes()
