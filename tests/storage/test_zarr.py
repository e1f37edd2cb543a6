import multiprocessing
import os
import pickle
from contextlib import closing

import numpy as np
import pytest
import xarray as xr
import zarr
from numcodecs import Delta
from samples import NUMBERS, OTHERS, sample, scatter
from stores import box, files_in, get, identical, put

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import foreign
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.writer import Writer

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr V3 spec|Consolidated metadata)")
versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@versions
@pytest.mark.parametrize("dtype", [*NUMBERS, *OTHERS])
@pytest.mark.parametrize("shape", [(), (0, 3), (23,), (11, 3, 2)])
def test_both_ways_with_zarr_python(tmp_path, version, dtype, shape):
    values = sample(dtype, shape)
    chunks = (4, 2, 2)[: len(shape)]
    theirs = zarr.create_array(tmp_path / "t", data=values, chunks=chunks, zarr_format=version)
    assert identical(get(tmp_path / "t"), values)
    assert identical(get(foreign.wrap(theirs)), values)
    assert identical(get(put(tmp_path / "o.zarr", values, chunklen=4, zarr_format=version)), values)
    assert identical(np.asarray(zarr.open_array(tmp_path / "o.zarr")[...], dtype), values)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "compressors": {"id": "zstd", "level": 1, "checksum": False}},
        {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "zstd"}},
        {"zarr_format": 2, "compressors": {"id": "zlib"}},
        {
            "zarr_format": 2,
            "compressors": None,
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
        {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]},
        {"serializer": zarr.codecs.BytesCodec(endian="big"), "dimension_names": ["x", "x"]},
        {"shards": (8, 6)},
    ],
)
def test_layouts_and_absent_chunks(path, layout):
    theirs = zarr.create_array(
        path, shape=(19, 7), dtype=">f4", chunks=(4, 3), fill_value=9, **layout
    )
    theirs[:9] = sample("f4", (9, 7))
    source = pickle.loads(pickle.dumps(open_store(path)))
    assert (source.chunklen, source.chunk_shape) == (4, (4, 3))
    assert identical(get(source), theirs[:].astype("f4"))
    assert identical(box(source, slice(3, 14), slice(2, 6)), theirs[3:14, 2:6].astype("f4"))


@versions
def test_records_and_text_fill(tmp_path, version):
    records = np.array([(1, 2.5), (3, 4.5)], "i4,f8")
    zarr.create_array(tmp_path / "r", data=records, zarr_format=version)
    assert identical(get(tmp_path / "r"), records)
    zarr.create_array(tmp_path / "u", shape=2, dtype="U3", fill_value="né", zarr_format=version)
    assert get(tmp_path / "u").tolist() == ["né", "né"]


@pytest.mark.parametrize("dtype", [">f8", ">U4", ">M8[s]"])
def test_foreign_byte_order_is_saved_by_value(path, dtype):
    values = sample(dtype[1:])
    assert identical(get(put(path, values.astype(dtype))), values)


@pytest.mark.parametrize("dtype", ["U4", "M8[s]"])
def test_stand_in_types_in_other_layouts(tmp_path, dtype):
    values = sample(dtype, (9, 4))
    layouts = [
        {"shards": (4, 4)},
        {"zarr_format": 2, "order": "F"},
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
    ]
    for layout in layouts:
        zarr.create_array(tmp_path / "t", data=values, chunks=(2, 2), overwrite=True, **layout)
        assert identical(get(tmp_path / "t"), values), layout
    put(tmp_path / "o.zarr", values, chunklen=2, shards=4)
    assert identical(zarr.open_array(tmp_path / "o.zarr")[:], values)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "compressors": {"id": "blosc", "shuffle": -1}},
        {"zarr_format": 2, "compressors": {"id": "blosc"}, "order": "F"},
        {
            "zarr_format": 2,
            "compressors": {"id": "blosc"},
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
        {"compressors": zarr.codecs.BloscCodec(shuffle="bitshuffle")},
        {"compressors": zarr.codecs.BloscCodec(), "chunk_key_encoding": {"name": "v2"}},
        {
            "compressors": zarr.codecs.BloscCodec(),
            "serializer": zarr.codecs.BytesCodec(endian="big"),
        },
    ],
)
@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
def test_blosc_chunks_of_whole_rows(path, layout, dtype):
    values = sample("i4", (30, 3))
    theirs = zarr.create_array(
        path, shape=(19, 3), dtype=dtype, chunks=(4, 3), fill_value=9, **layout
    )
    theirs[:] = values[:19]
    assert identical(get(path), values[:19])
    theirs[4:8] = values[4:8] = 9  # which removes the chunk
    assert identical(get(scatter(path, values[19:], append=True)), values)
    assert identical(box(open_store(path), slice(None), slice(1, 3)), values[:, 1:])
    np.testing.assert_array_equal(zarr.open_array(path)[:], values)


def test_many_tiny_chunks_and_shards(path):
    values = sample("i4", (700, 2))
    stored = scatter(path, values, chunklen=1, shards=300, codec="zstd", attrs={"k": [1, None]})
    theirs = zarr.open_array(path)
    assert (theirs.chunks, theirs.shards, dict(theirs.attrs)) == ((1, 2), (300, 2), stored.attrs)
    assert identical(theirs[:], values) and identical(get(stored), values)


def test_unsupported_and_damaged(tmp_path, path):
    zarr.create_array(tmp_path / "s", shape=2, dtype="variable_length_bytes")
    with pytest.raises(FormatError, match="fixed size"):
        open_store(tmp_path / "s")
    zarr.create_array(tmp_path / "f", data=np.arange(3), zarr_format=2, filters=[Delta("i8")])
    with pytest.raises(FormatError, match="may change values"):
        put(tmp_path / "f", np.arange(3), append=True)
    put(path, np.arange(10.0), chunklen=5)
    (path / "c.1").write_bytes(b"rubbish")
    with pytest.raises(CorruptError, match=r"c\.1"):
        get(path)
    (path / "zarr.json").write_text("{")
    with pytest.raises(CorruptError, match=r"zarr\.json"):
        open_store(path)
    assert get(put(path, np.arange(2), overwrite=True)).tolist() == [0, 1]


@pytest.mark.parametrize(
    "options", [{"codec": "x"}, {"level": 10}, {"zarr_format": 1}, {"zarr_format": 2, "shards": 4}]
)
def test_bad_options_leave_nothing(tmp_path, path, options):
    with pytest.raises(ValueError):
        put(path, np.arange(3), **options)
    assert not os.listdir(tmp_path)


@versions
def test_members_of_an_xarray_group(path, version):
    air = xr.DataArray([[1.5, np.nan], [0, 4]], dims=("t", "x"), attrs={"units": "K"})
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99},
        "air": {"_FillValue": -1e9},
    }
    xr.Dataset({"air": air, "packed": air}).to_zarr(path, zarr_format=version, encoding=encoding)
    packed, before = open_store(path, "packed"), open_store(path, "air")
    assert packed.attrs == {"units": "K", "scale_factor": 0.5, "_FillValue": -99}
    assert before.attrs["_FillValue"] == -1e9
    with pytest.raises(FormatError, match="air, packed"):
        open_store(path)
    with pytest.raises(KeyError, match="air, packed"):
        open_store(path, "wind")
    with pytest.raises(FileExistsError):
        put(path, np.ones(2), member="air")

    put(path, get(before), member="copy", attrs=before.attrs)
    put(path / "air", np.eye(2, dtype="i1"), format="zarr", overwrite=True)
    put(path, np.arange(3), member="deep/er/one")
    for consolidated in (True, False):
        dataset = xr.open_zarr(path, consolidated=consolidated, chunks=None)
        assert dataset.air.dims == ("t", "x") and identical(
            dataset.air.values, np.eye(2, dtype="i1")
        )
        np.testing.assert_array_equal(dataset["copy"].values, air.values)
        np.testing.assert_array_equal(dataset.packed.values, air.values)
    assert zarr.open_consolidated(path)["deep/er/one"][:].tolist() == [0, 1, 2]
    assert get(packed).tolist() == [[3, -99], [0, 8]]
    assert get(open_store(path, "deep")).tolist() == [0, 1, 2]
    with pytest.raises(FileExistsError, match="group"):
        put(path, np.ones(2), member="deep", overwrite=True)
    with pytest.raises(FormatError, match="no members"):
        put(path, np.ones(2), member="air/x")
    with pytest.raises(ValueError):
        put(path, np.ones(2), member="../x")


@versions
def test_tables_keep_any_names(path, version):
    names = ["b", "km/h", "..", "zarr.json", "B", "__x", ""]
    columns = {name: sample(dtype) for name, dtype in zip(names, [*OTHERS, "i4"])}
    stored = put(path, columns, attrs={"by": "me"}, zarr_format=version)
    assert identical(get(stored), columns) and identical(get(path), columns)
    assert stored.attrs == {"by": "me"}
    assert identical(get(open_store(path, "km/h")), columns["km/h"])
    assert xr.open_zarr(path, consolidated=False, chunks=None).sizes == {"row": 23}
    with pytest.raises(FormatError, match="append"):
        put(path, columns, append=True)


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (8, 2)}])
def test_append_is_all_or_nothing(path, layout):
    values = sample("f8", (30, 3))
    zarr.create_array(path, data=values[:7], chunks=(4, 2), attributes={"a": 1}, **layout)
    old, files = open_store(path), files_in(path)
    with closing(create_output(path, WriteOptions(append=True))) as output:
        output.add(None, (23, 3), values.dtype).write(0, values[7:])
    assert files_in(path) == files
    grown = scatter(path, values[7:].astype("f4"), append=True, attrs={"b": 2})
    assert identical(zarr.open_array(path)[:], values) and grown.attrs == {"a": 1, "b": 2}
    assert identical(get(old), values[:7])
    with pytest.raises(TypeError, match="loss"):
        put(path, values.astype("c16"), append=True)


def test_replacement_is_noticed(path):
    old = put(path, np.arange(9), chunklen=2)
    fingerprint = old.fingerprint()
    zarr.open_array(path)[0] = 5
    assert old.fingerprint() != fingerprint
    put(path, np.arange(9) + 1, chunklen=2, overwrite=True)
    with pytest.raises(Error, match="replaced"):
        get(old)


def test_resume_and_a_pickled_sink(tmp_path, path):
    values, options = np.arange(8.0), WriteOptions(resume=True, chunklen=4, member="x")
    with closing(create_output(path, options)) as output:
        sink = pickle.loads(pickle.dumps(output.add(None, (8,), values.dtype)))
        sink.check()
        sink.write(4, values[4:])
    assert not path.exists()
    with closing(create_output(path, options)) as output:
        output.add(None, (8,), values.dtype).write(0, values[:4])
        assert identical(get(output.publish()), values)
    assert os.listdir(tmp_path) == ["a.zarr"]
    with pytest.raises(Error, match="cannot see"):
        sink.check()


@pytest.mark.parametrize("member", [None, "x/y"])
def test_writer_flushes(path, member):
    with Writer(path, WriteOptions(member=member, chunklen=4)) as writer:
        for block in np.arange(9).reshape(3, 3):
            writer.append(block)
            writer.flush()
    assert get(path).tolist() == list(range(9))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_read(path):
    plain = put(path, np.arange(3), member="plain", chunklen=2)
    source = put(path, np.arange(3), member="sharded", shards=2)

    def child():
        assert get(plain).tolist() == [0, 1, 2]
        assert get(source).tolist() == [0, 1, 2]

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    assert process.exitcode == 0


def test_absent_times_with_no_fill_value_are_nat(path):
    theirs = zarr.create_array(path, shape=(3,), dtype="M8[s]", zarr_format=2, fill_value=None)
    assert identical(get(path), theirs[:]) and np.isnat(get(path)).all()
