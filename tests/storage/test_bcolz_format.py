"""ooc reads what bcolz and BLZ wrote, and real bcolz reads and appends to what ooc writes."""

import pickle
import struct
import tracemalloc
from contextlib import closing

import bcolz
import numpy as np
import pytest
from stores import files_in, get, identical, joined, put, unpack

from ooc.errors import FormatError
from ooc.storage import foreign
from ooc.storage.bcolz import chunks
from ooc.storage.chunks import blosc
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.verify import verify

DTYPES = "? i1 u2 i4 >i4 u8 i8 f2 f4 f8 >f8 c8 c16 g M8[s] >M8[ns] m8[D] S7 S300 U5 >U3 V6".split()  # noqa: SIM905


def sample(dtype, shape, seed=0):
    numbers = np.random.default_rng(seed).integers(0, 100, shape)
    if np.dtype(dtype).kind == "V":
        return numbers.astype("S6").view(dtype)
    out = np.zeros(shape, dtype)
    out[...] = numbers.astype(dtype)
    return out


@pytest.mark.parametrize("writer", ["bcolz-1.2.1", "bcolz-zipline-1.13", "blz-0.6.2"])
def test_every_sample_store(tmp_path, writer):
    paths = sorted((unpack("bcolz-writers.tar.gz", tmp_path) / writer).glob("*.bcolz"))
    assert len(paths) > 40
    for path in paths:
        if path.stem == "refuse_object":
            with pytest.raises(FormatError, match="pickles"):
                get(path)
            continue
        got, expected = get(path), np.load(path.with_suffix(".npy"))
        if isinstance(got, dict):
            expected = {name: expected[name] for name in expected.dtype.names}
        assert identical(got, expected), path.name
        report = verify(path)
        assert (report.checked, report.damage) == (0, []), path.name
        if writer.startswith("blz") or path.stem == "codec_snappy":
            with pytest.raises(FormatError, match=r"BLZ|snappy"):
                put(path, expected, append=True)
        else:
            put(path, expected, append=True, durable=False)
            assert identical(get(path), joined(got, expected)), path.name


def test_store_of_format_version_1_still_reads(tmp_path):
    path = unpack("ooc-format-1.tar.gz", tmp_path) / "table.bcolz"
    level = np.arange(20, dtype="f4").reshape(10, 2) / 4
    level[5, 1] = np.nan
    day = np.datetime64("2020-01-01") + np.arange(10)
    table = open_store(path)
    assert identical(get(table), {"level": level, "day": day, "tag": np.arange(10).astype("S2")})
    assert table.attrs == {"units": "°C"}
    known, low, high, nans = table.columns["level"].statistics(0, 3)
    assert known.all()
    assert [low.tolist(), high.tolist(), nans.tolist()] == [
        [0, 2, 4],
        [1.75, 3.75, 4.75],
        [0, 1, 0],
    ]
    assert vars(verify(path)) == {"checked": 9, "unchecked": 0, "damage": []}


@pytest.mark.parametrize("row_shape", [(), (3, 2)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_real_bcolz_opens_slices_and_appends(tmp_path, dtype, row_shape):
    path = str(tmp_path / "a.bcolz")
    first, more = sample(dtype, (700, *row_shape)), sample(dtype, (333, *row_shape), seed=1)
    assert identical(get(put(path, first, chunklen=300, attrs={"é": [1]})), first)
    carray = bcolz.open(path, mode="a")
    assert carray.attrs["é"] == [1]
    for rows in (slice(None), slice(5, 9), slice(290, 650, 7)):
        assert np.array_equal(carray[rows], first[rows])
    carray.append(more)
    carray.flush()
    assert np.array_equal(get(path), joined(first, more))
    assert vars(verify(path)) == {"checked": 2, "unchecked": 2, "damage": []}
    put(path, first, append=True, durable=False)
    assert np.array_equal(bcolz.open(path)[:], joined(joined(first, more), first))


@pytest.mark.parametrize("codec", blosc.CODECS)
@pytest.mark.parametrize(("level", "shuffle"), [(0, True), (1, False), (9, True)])
def test_codecs(tmp_path, codec, level, shuffle):
    values = sample("f8", 20_000)
    stored = put(tmp_path / "a", values, codec=codec, level=level, byte_shuffle=shuffle)
    assert identical(get(stored), values)
    assert stored.describe()["codec"] == codec
    assert np.array_equal(bcolz.open(str(tmp_path / "a"))[:], values)


def test_real_bcolz_shares_a_table(tmp_path):
    path = str(tmp_path / "t.bcolz")
    columns = {"data": sample("f4", 10), "meta": sample("S3", 10), "n": sample("i2", 10)}
    put(path, columns, chunklen=4, attrs={"a": np.float32(0.5), "b": np.arange(2)})
    table = bcolz.open(path, mode="a")
    assert table.attrs.getall() == {"a": 0.5, "b": [0, 1]}
    table.append(list(columns.values()))
    table.flush()
    put(path, dict(reversed(columns.items())), append=True, attrs={"a": 1})
    table = bcolz.open(path)
    assert identical(
        {n: table[n][:] for n in table.names}, joined(joined(columns, columns), columns)
    )
    assert table.attrs.getall() == open_store(path).attrs == {"a": 1, "b": [0, 1]}
    assert identical(get(open_store(path, "n")), np.tile(columns["n"], 3))
    with pytest.raises(KeyError, match="no column 'x'"):
        open_store(path, "x")


def test_append_keeps_the_block_size_of_an_older_blosc(tmp_path):
    values = sample("f8", 1 << 17)
    stored = put(tmp_path / "a", values)
    settings = {"cname": "lz4", "clevel": 5, "shuffle": 1, "typesize": 8, "blocksize": 1 << 16}
    older = chunks.Encoder(stored.layout.store, settings)
    (tmp_path / "a/data/__0.blp").write_bytes(older.encode(0, values))
    put(tmp_path / "a", values, append=True, durable=False)
    assert [chunks.block_size(stored.chunk_path((i,))) for i in (0, 1)] == [512 << 10] * 2


def test_append_touches_only_the_end(tmp_path):
    before = put(tmp_path / "a", np.arange(42), chunklen=4)
    for index in range(1, 10):
        (tmp_path / f"a/data/__{index}.blp").unlink()
    after = put(tmp_path / "a", np.arange(5, dtype="i2"), append=True)
    out = np.empty(7, "i8")
    after.read(40, 47, out)
    assert out.tolist() == [40, 41, 0, 1, 2, 3, 4]
    assert before.statistics(10, 11).known.tolist() == [False]  # they now cover later rows too


@pytest.mark.parametrize(
    ("stored", "added", "error"),
    [
        (np.ones((3, 2)), np.ones((3, 3)), ValueError),
        (np.ones((3, 2)), np.ones(2), ValueError),
        (np.ones(3, "f4"), np.ones(3), TypeError),
        (np.ones(3, "u8"), np.ones(3, "i1"), TypeError),
        (np.ones(3), np.array([1, 2, 2**53 + 1]), TypeError),
        (np.ones(3, "M8[ns]"), np.array(["9999"], "M8[D]"), TypeError),
        (np.ones(3, "U30"), np.ones(3, "i1"), TypeError),
        (np.ones(3), {"x": np.ones(3)}, ValueError),
        ({"x": np.ones(3)}, np.ones(3), ValueError),
        ({"x": np.ones(3), "y": np.ones(3)}, {"x": np.ones(3)}, ValueError),
    ],
)
def test_refused_append_leaves_the_store_untouched(tmp_path, stored, added, error):
    put(tmp_path / "a", stored, chunklen=2)
    before = files_in(tmp_path)
    with pytest.raises(error):
        put(tmp_path / "a", added, append=True)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.array(1.0), {}, "0-d"),
        (np.ones((2, 0)), {}, "axis 0"),
        (np.ones(2, object), {}, "dtype object"),
        (np.ones(2, "i4,f8"), {}, "Table"),
        (np.ones(2), {"chunklen": 2**28}, "2 GiB"),
        (np.ones(2), {"chunklen": 0}, "chunklen"),
        (np.ones(2), {"codec": "snappy"}, "codec"),
        (np.ones(2), {"level": 10}, "level"),
        (np.ones(2), {"attrs": {"x": {1}}}, "JSON"),
        (np.ones(2), {"format": "grib"}, "unknown format"),
        (np.ones(2), {"overwrite": True, "append": True}, "exclude"),
        ({"../x": np.ones(2)}, {}, "column"),
        ({"__attrs__": np.ones(2)}, {}, "column"),
        ({"a": np.ones(2), "a/data": np.ones(2)}, {}, "share a folder"),
        ({}, {}, "at least one column"),
    ],
)
def test_what_bcolz_cannot_hold_is_refused(tmp_path, values, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        put(tmp_path / "a", values, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [d for d in DTYPES if chunks.has_statistics(np.dtype(d))])
def test_statistics_of_any_bits(tmp_path, dtype):
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 8 * 999, "u1")
    values = noise.view(dtype)[:999].reshape(333, 3)
    if values.dtype.kind in "fMm":
        values[:50] = values[100:290:7, 1] = "nan" if values.dtype.kind == "f" else "NaT"
    if dtype == "f8":  # signalling NaNs
        values[-3:, -1] = np.frombuffer(struct.pack("<Q", 0x7FF00000000007A2))[0]
    known, low, high, nans = put(tmp_path / "a", values, chunklen=50).statistics(0, 7)
    assert known.all() and low.dtype == values.dtype.newbyteorder("=")
    for index in range(7):
        chunk = values[50 * index : 50 * index + 50].ravel()
        present = chunk[~np.isnan(chunk)]
        assert nans[index] == chunk.size - present.size
        ends = np.sort(present if present.size else chunk)[[0, -1]]
        np.testing.assert_array_equal(np.array([low[index], high[index]]), ends)


def test_changes_by_bcolz_void_statistics_and_fingerprint(tmp_path):
    stored = put(tmp_path / "a", np.arange(12), chunklen=4)
    before = stored.fingerprint()
    assert open_store(tmp_path / "a").fingerprint() == before
    bcolz.open(str(tmp_path / "a"), mode="a")[5] = 99
    assert stored.statistics(0, 3).known.tolist() == [True, False, True]
    assert stored.fingerprint() != before


def test_pickled_sinks_write_in_any_order(tmp_path):
    put(tmp_path / "a", np.arange(3), chunklen=4)
    with closing(create_output(tmp_path / "a", WriteOptions(append=True))) as output:
        sink = pickle.loads(pickle.dumps(output.add(None, (11,), np.dtype("i8"))))
        assert (sink.chunklen, sink.phase) == (4, 3)
        for start, stop in [(9, 11), (0, 1), (1, 9), (0, 1)]:
            sink.write(start, np.arange(start, stop) + 3)
        stored = pickle.loads(pickle.dumps(output.publish()))
    stored.prefetch((0,), (14,))
    assert identical(get(stored), np.arange(14))


@pytest.mark.parametrize(("stored", "added"), [("f8", "f8"), ("f2", "f2"), ("f8", "i8")])
def test_write_overhead_covers_numpy_temporaries(tmp_path, stored, added):
    put(tmp_path / "a", np.full(1, np.nan, stored))
    rows = np.ones(1 << 20, added)
    with closing(create_output(tmp_path / "a", WriteOptions(append=True))) as output:
        sink = output.add(None, rows.shape, rows.dtype)
        tracemalloc.start()
        sink.write(0, rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= sink.write_overhead - blosc.memory(1 << 20, {"cname": "lz4", "clevel": 5})


def test_live_objects_include_unflushed_rows(tmp_path):
    values = sample("f4", (25, 3))
    carray = bcolz.carray(values[:10], chunklen=4, rootdir=str(tmp_path / "a"))
    carray.attrs["units"] = "m"
    carray.append(values[10:])
    assert identical(get(foreign.wrap(carray)), values)
    assert foreign.wrap(carray).attrs == {"units": "m"}
    columns = {"x": sample("i4", 9), "s": sample("S2", 9)}
    assert identical(
        get(foreign.wrap(bcolz.ctable(list(columns.values()), list(columns)))), columns
    )
    assert foreign.wrap(values) is None
