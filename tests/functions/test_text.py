"""Text from Parquet, CSV and other libraries gives NumPy's results, without being padded."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc
from ooc.algorithms.text import coded, spelled

WORDS = ["", "a", "ab", "Ab c", " b ", "é", "ßß", "日本", "12", "x\0y", "zz" * 9, "q" * 300]
TEXT = np.random.default_rng(0).choice(WORDS, 90)
ORDER = np.random.default_rng(1).permutation(90)
SMALL = {"chunk_bytes": 8000, "memory": "30MB"}


@pytest.fixture(params=["dictionary", "plain", "folder", "csv", "category", "codes", "bcolz"])
def text(request, tmp_path):
    table, kind = pa.table({"s": pa.array([word or None for word in TEXT.tolist()])}), request.param
    if kind == "category":
        return ooc.asarray(pd.Series(pd.Categorical(TEXT, [*WORDS[::-1], "unused" * 99])))
    if kind in ("csv", "bcolz"):
        ooc.Table({"s": TEXT}).save(tmp_path / f"t.{kind}")
        return ooc.open(tmp_path / f"t.{kind}", "s")
    for at, part in enumerate([table[:3], table[3:]] if kind == "folder" else [table]):
        pq.write_table(part, tmp_path / f"{at}.parquet", 17, use_dictionary=kind != "plain")
    column = ooc.open(tmp_path, "s")
    if kind == "codes":
        found = coded(column._node)
        return ooc.Array(spelled(found.codes[0], found.words, column.dtype))
    return column


def same(lazy, expected):
    found = lazy.compute(**SMALL)
    return found.dtype.kind == expected.dtype.kind and found.tolist() == expected.tolist()


def test_comparing_moving_and_sorting(text):
    assert text.dtype == TEXT.dtype
    for case in [
        lambda s: s[5:70:3] == "ab",
        lambda s: np.less("ab", s[s != "a"]),
        lambda s: s[ORDER] >= s,
        lambda s: s[ORDER],
        lambda s: s[::-1].reshape(9, 10)[:, 2] > "b",
        lambda s: np.where(s == "", "none", s) + "!",
        lambda s: np.concatenate([s, np.array(["new"])]) == "new",
        lambda s: s.astype("U1") == "A",
        lambda s: np.isin(s, ["é", "12", "no"], invert=True),
        lambda s: np.isin(s, s[:3]),
        lambda s: np.sort(s[s < "z"]),
        lambda s: np.argsort(s, stable=True),
        lambda s: np.unique(s),
        lambda s: s[s == "12"].astype(int),
    ]:
        assert same(case(text), case(TEXT))
    assert text[7].item() == TEXT[7] and (text[7] == TEXT[7]).item()
    assert same(pickle.loads(pickle.dumps(np.sort(text) == "a")), np.sort(TEXT) == "a")


def test_string_functions(text):
    calls = {"startswith": ["a"], "endswith": ["b", 0, 2], "find": ["b"], "count": ["z"]}
    calls |= {"strip": [], "lstrip": ["a "], "replace": ["z", "<z>"], "zfill": [400]}
    calls |= {"center": [5, "*"], "upper": [], "title": [], "str_len": [], "isdigit": []}
    calls |= {"slice": [1, 3]} if hasattr(np.strings, "slice") else {}
    for name, args in calls.items():
        assert same(getattr(ooc.strings, name)(text, *args), getattr(np.strings, name)(TEXT, *args))
    for case in [
        lambda s: np.strings.str_len(np.strings.rstrip(s[s != ""], "bq")),
        lambda s: np.strings.startswith(s, s[::-1]),
        lambda s: np.sort(np.strings.strip(s)),
    ]:
        assert same(case(text), case(TEXT))
    assert same(ooc.strings.upper(text.astype("U3")), np.strings.upper(TEXT.astype("U3")))
    with pytest.raises(TypeError, match="needs text"):
        ooc.strings.lower(ooc.arange(3))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_one_long_value_widens_no_work(tmp_path, suffix):
    """As NumPy's, this column takes 160 GB."""
    words = [f"w{at * 7 % 50_021}" for at in range(100_000)]
    words[77] = "L" * 400_000
    frame = pd.DataFrame({"s": words, "n": np.arange(len(words))})
    ooc.Table(frame).save(tmp_path / f"t.{suffix}")
    table = ooc.open(tmp_path / f"t.{suffix}")
    s = table["s"]
    assert s.dtype == "U400000"
    assert int((s == "w7").sum()) == words.count("w7")
    assert int(ooc.strings.str_len(ooc.strings.upper(s)).sum()) == sum(map(len, words))
    assert table["n"][s >= "w9"].compute().tolist() == [n for n, w in enumerate(words) if w >= "w9"]
    table[ooc.argsort(s)][1:].save(tmp_path / "sorted.parquet")
    assert pq.read_table(tmp_path / "sorted.parquet")["s"].to_pylist() == sorted(words)[1:]
    assert table[table["n"] % 2 == 1].to_pandas()["s"].tolist() == words[1::2]
    assert pa.table(table[::2])["s"].to_pylist() == words[::2]
    assert s[table["n"] % 25_000 == 0].compute().tolist() == words[::25_000]
