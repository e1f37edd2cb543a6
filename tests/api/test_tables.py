import bcolz
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, values

import ooc

COLUMNS = {
    "price": values(50),
    "name": values(50, "U3"),
    "at": values(50, "M8[s]"),
    "xy": values((50, 2), "i2"),
}


@pytest.fixture
def table(tmp_path):
    return ooc.Table(COLUMNS).save(tmp_path / "t", chunklen=7)


def test_columns_rows_and_records(table):
    assert (table.names, len(table)) == (list(COLUMNS), 50)
    for rows in (slice(3, 40, 5), [7, 2], table["price"] > 0):
        records = table[rows].compute()
        for name, column in COLUMNS.items():
            assert_same(
                records[name], column[rows if isinstance(rows, slice) else np.asarray(rows)]
            )
    assert ooc.Table(records)[["xy", "at"]].names == ["xy", "at"]
    assert len(ooc.concat([table, table])) == 100
    with pytest.raises(KeyError, match="did you mean 'price'"):
        table["prize"]
    with pytest.raises(ValueError, match="49 rows"):
        table["short"] = np.arange(49)


def test_numpys_functions_do_not_load_a_table(table):
    assert len(np.concatenate([table, table]).names) == 4
    with pytest.raises(TypeError, match="take a column"):
        np.cov(table, rowvar=False)


def test_real_bcolz_reads_a_filtered_table_and_is_an_operand(table, tmp_path):
    table[table["name"] == "ab"][["price", "xy"]].save(tmp_path / "picked")
    live = bcolz.open(str(tmp_path / "picked"))
    assert_same(
        (ooc.asarray(live)["price"] + live["price"]).compute(),
        2 * COLUMNS["price"][COLUMNS["name"] == "ab"],
    )


def test_columns_that_turn_out_unequal_are_refused(table, tmp_path):
    price = table["price"]
    with pytest.raises(ValueError, match="differ in length"):
        ooc.Table({"a": price[price > 0], "b": price[price > 2]}).save(tmp_path / "bad")
    assert not (tmp_path / "bad").exists()


def test_pandas_both_ways():
    frame = pd.DataFrame({"x": [1.5, np.nan], "n": [1, 2], "s": ["a", "bc"]})
    pd.testing.assert_frame_equal(ooc.asarray(frame).to_pandas(), frame)


def test_writer_takes_numpy_rows_and_lazy_ones(table, tmp_path):
    with ooc.writer(tmp_path / "w", chunklen=4) as writer:
        writer.append(np.ones(3))
        writer.append(table["price"][table["price"] > 0] * 2)
    price = COLUMNS["price"]
    assert_same(ooc.open(tmp_path / "w").compute(), np.r_[1, 1, 1, price[price > 0] * 2])
    with ooc.writer(tmp_path / "t", append=True) as writer:
        writer.append(table[:5])
    assert len(ooc.open(tmp_path / "t")) == 55 and ooc.verify(tmp_path / "t").unchecked == 0
