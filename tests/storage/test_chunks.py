"""Random grids, codecs and boxes, between ooc and each format's own library."""

import itertools
import pickle
import tracemalloc
from contextlib import closing

import bcolz
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from stores import box, get, identical, put
from zarr import codecs

import ooc
from ooc.errors import CorruptError
from ooc.storage.chunks import blosc, files
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr V3 spec|Zarr version 3|sharding|endian)")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw(rng, dtypes=("u1", "i2", "f4", "f8", "c8", "S3")):
    """Values, a chunk shape, and the part of the values that gets written."""
    shape = rng.integers(1, 13, rng.integers(1, 4))
    values = rng.integers(0, 99, shape).astype(pick(rng, dtypes))
    written = tuple(slice(0, pick(rng, [n, n, n // 2 + 1])) for n in shape.tolist())
    return values, tuple(rng.integers(1 + shape // 4, shape + 1).tolist()), written


def check_boxes(rng, source, expected):
    source = pickle.loads(pickle.dumps(source))
    expected = np.asarray(expected).astype(source.dtype)
    assert identical(get(source), expected)
    for _ in range(4):
        cuts = [slice(*sorted(rng.integers(0, n + 1, 2).tolist())) for n in expected.shape]
        assert identical(box(source, *cuts), expected[*cuts])
        source.prefetch(tuple(cut.start for cut in cuts), expected[*cuts].shape)


def zarr_layout(rng, dtype, chunks):
    if rng.random() < 0.4:
        names = ["zstd", "zlib", "gzip", "lz4", "bz2", "blosc"]
        checksums = [numcodecs.Fletcher32(), numcodecs.CRC32(), numcodecs.CRC32C()]
        return {
            "zarr_format": 2,
            "order": pick(rng, "CF"),
            "compressors": pick(rng, [None, *({"id": name} for name in names)]),
            "filters": pick(
                rng, [None, [numcodecs.Shuffle(dtype.itemsize)], [pick(rng, checksums)]]
            ),
            "chunk_key_encoding": {"name": "v2", "separator": pick(rng, "./")},
        }
    compressors = [
        codecs.ZstdCodec(checksum=bool(rng.integers(2))),
        codecs.GzipCodec(),
        codecs.BloscCodec(
            cname=pick(rng, blosc.CODECS), shuffle=pick(rng, ["shuffle", "bitshuffle"])
        ),
        codecs.Crc32cCodec(),
    ]
    shards = {
        "shape": tuple(side * int(rng.integers(1, 4)) for side in chunks),
        "index_location": pick(rng, ["start", "end"]),
    }
    return {
        "filters": [codecs.TransposeCodec(order=rng.permutation(len(chunks)).tolist())]
        * int(rng.integers(3)),
        "serializer": codecs.BytesCodec(endian=pick(rng, ["little", "big"])),
        "compressors": [compressors[at] for at in rng.permutation(4)[: rng.integers(3)]],
        "shards": pick(rng, [None, shards]),
        "chunk_key_encoding": {"name": pick(rng, ["default", "v2"]), "separator": pick(rng, "./")},
    }


@pytest.mark.parametrize("seed", range(60))
def test_zarr_python_writes_and_ooc_reads_and_appends(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.zarr"
    values, chunks, written = draw(rng)
    layout = zarr_layout(rng, values.dtype, chunks)
    fill = np.array(7).astype(values.dtype)[()]
    theirs = zarr.create_array(
        path, shape=values.shape, dtype=values.dtype, chunks=chunks, fill_value=fill, **layout
    )
    theirs[written] = values[written]
    expected = theirs[...]
    check_boxes(rng, open_store(path), expected)
    assert open_store(path).chunk_shape == chunks and not verify(path).damage
    put(path, values, append=True, durable=False)
    np.testing.assert_array_equal(zarr.open_array(path)[...], np.concatenate([expected, values]))


def test_small_chunks_of_a_shard_that_are_decoded_together(tmp_path):
    values, path = np.arange(40 * 8, dtype="i4").reshape(40, 8), tmp_path / "a.zarr"
    zarr.create_array(path, data=values, chunks=(2, 4), shards=(16, 8))
    for rows, first in itertools.product((slice(0, 40), slice(2, 37), slice(1, 9)), (0, 2, 4)):
        out = np.empty_like(wanted := values[rows, first : first + 4])
        open_store(path).read_box((rows.start, first), out)
        assert identical(out, wanted)
    shard = path / "c/0/0"
    shard.write_bytes(b"\0" + shard.read_bytes()[1:])
    with pytest.raises(ooc.CorruptError, match="rows 0 to 1"):
        open_store(path).read_box((0, 0), np.empty((16, 4), "i4"))


@pytest.mark.parametrize("seed", range(8))
def test_shards_that_are_transposed_and_nested(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.zarr"
    chain, sides = [{"name": "zstd"}], np.array([1, 2, 3])
    for _ in range(2):  # from the inside out
        order = rng.permutation(3)
        index = [{"name": "transpose", "configuration": {"order": rng.permutation(4).tolist()}}]
        index += [{"name": "bytes", "configuration": {"endian": pick(rng, ["little", "big"])}}]
        settings = {"chunk_shape": sides.tolist(), "codecs": chain, "index_codecs": index}
        settings["index_location"] = pick(rng, ["start", "end"])
        chain = [{"name": "transpose", "configuration": {"order": order.tolist()}}]
        chain += [{"name": "sharding_indexed", "configuration": settings}]
        sides = (sides * [2, 1, 2])[np.argsort(order)]
    grid = {"name": "regular", "configuration": {"chunk_shape": sides.tolist()}}
    spec = {"driver": "zarr3", "kvstore": f"file://{path}"}
    metadata = {"shape": [7, 9, 8], "data_type": "int32", "chunk_grid": grid, "codecs": chain}
    theirs = tensorstore.open(spec | {"metadata": metadata}, create=True).result()
    values = rng.integers(1, 99, (7, 9, 8), "i4")
    values[:, 6:] = 0
    theirs.write(values).result()
    check_boxes(rng, open_store(path), values)
    put(path, values, append=True, durable=False)
    assert identical(tensorstore.open(spec).result().read().result(), np.tile(values, (2, 1, 1)))


FILTERS = {
    "delta": ("i4", {"dtype": "<i4", "astype": "<i8"}),
    "fixedscaleoffset": ("f8", {"offset": 1, "scale": 10, "dtype": "<f8", "astype": "<u2"}),
    "quantize": ("f8", {"digits": 1, "dtype": "<f8"}),
    "bitround": ("f4", {"keepbits": 5}),
    "astype": ("f4", {"encode_dtype": "<f8", "decode_dtype": "<f4"}),
    "packbits": ("?", {}),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", FILTERS)
def test_filters_of_numcodecs(tmp_path, name, version):
    rng, (dtype, settings) = np.random.default_rng(0), FILTERS[name]
    values = (rng.integers(0, 3, (30, 21)) * 3.37 + (dtype != "?")).astype(dtype)
    filters = [numcodecs.get_codec({"id": name, **settings})]
    layout = {"filters": filters, "compressors": {"id": "lzma"}, "order": "F"}
    if version == 3:
        layout = {
            "filters": [{"name": f"numcodecs.{name}", "configuration": settings}],
            "compressors": [{"name": "numcodecs.zlib", "configuration": {}}],
        }
    theirs = zarr.create_array(
        tmp_path, data=values, chunks=(16, 20), zarr_format=version, **layout
    )
    check_boxes(rng, open_store(tmp_path), theirs[...])


HDF5_FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    hdf5plugin.Blosc("zstd"),
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.BZip2(),  # which h5py decodes
]


@pytest.mark.parametrize("seed", range(60))
def test_h5py_writes_and_ooc_reads_and_appends(tmp_path, seed):
    hdf5plugin.register()  # over netCDF4's own plugins, which h5py cannot write with
    rng, path = np.random.default_rng(seed), tmp_path / "a.h5"
    values, chunks, written = draw(rng, ["u1", ">i2", "f4", ">f8", "c8", "?", "i2,f8"])
    limits = [pick(rng, [None, n, n + 9]) for n in values.shape]
    layout = {"chunks": chunks, "maxshape": limits, **pick(rng, HDF5_FILTERS)}
    layout |= {"shuffle": pick(rng, [True, False]), "fletcher32": pick(rng, [True, False])}
    layout = layout if seed % 6 else {}
    options = {"libver": pick(rng, [None, "latest"]), "userblock_size": pick(rng, [0, 512])}
    with h5py.File(path, "w", **options) as file:
        fill = np.array(7).astype(values.dtype)
        theirs = file.create_dataset("x", values.shape, values.dtype, fillvalue=fill, **layout)
        theirs[written] = values[written]
        expected = theirs[...]
    check_boxes(rng, open_store(path), expected)
    assert not verify(path).damage
    if layout and limits[0] is None:
        put(path, values, append=True, durable=False)
        with h5py.File(path) as file:
            assert identical(file["x"][...], np.concatenate([expected, values], dtype=values.dtype))


@pytest.mark.parametrize("seed", range(25))
def test_netcdf4_writes_and_ooc_reads(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.nc"
    values, chunks, written = draw(rng, ["u1", "i2", "f4", "f8"])
    with netCDF4.Dataset(path, "w") as file:
        names = "xyz"[: values.ndim]
        for name, length in zip(names, values.shape):
            file.createDimension(name, pick(rng, [None, length]))
        file.createVariable("whole", values.dtype, tuple(names))[: len(values)] = values
        layout = {"compression": pick(rng, [None, "zlib"]), "fletcher32": pick(rng, [True, False])}
        layout |= {"chunksizes": chunks, "fill_value": pick(rng, [None, 0, 7])}
        file.createVariable("v", values.dtype, tuple(names), **layout)[written] = values[written]
    expected = np.full_like(values, layout["fill_value"] or 0)
    if layout["fill_value"] is None:
        expected[...] = netCDF4.default_fillvals[values.dtype.str[1:]]
    expected[written] = values[written]
    check_boxes(rng, open_store(path, "v"), expected)


def read_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return file["data"][...].data


WRITES = [
    ("a.npy", {}, np.load),
    ("a.nc", {}, read_netcdf),
    ("a.nc", {"level": 4}, read_netcdf),
    ("a.h5", {"codec": "lzf", "checksum": False}, lambda path: h5py.File(path)["data"][...]),
    *(
        ("a.zarr", {"codec": codec, "zarr_format": version}, lambda path: zarr.open(path)[...])
        for codec in ("lz4", "zstd", "plain-zstd", "gzip", "none")
        for version in (2, 3)
    ),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "options", "read"), WRITES)
def test_ooc_writes_boxes_in_any_order_and_others_read(tmp_path, name, options, read, seed):
    rng = np.random.default_rng([seed, len(str(options))])
    values, grid, _ = draw(rng, ["u1", "i2", "f4", "f8"])
    with closing(create_output(tmp_path / name, WriteOptions(**options))) as output:
        sink = output.add(None, values.shape, values.dtype, grid)
        assert sink.flat or (sink.chunk_shape or (sink.chunklen, *values.shape[1:])) == grid
        steps = [side * int(rng.integers(1, 3)) for side in grid]
        corners = list(itertools.product(*map(range, [0] * 3, values.shape, steps)))
        for corner in rng.permutation(corners).tolist():
            cuts = [slice(at, at + step) for at, step in zip(corner, steps)]
            sink.write_box(tuple(corner), values[*cuts].copy())
        check_boxes(rng, output.publish(), values)
    assert identical(read(tmp_path / name), values)


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_wide_rows_are_cut_and_a_box_must_follow_the_cuts(tmp_path, name):
    values = np.arange(3 * 90 * 70.0).reshape(3, 90, 70)
    stored = put(tmp_path / name, values, chunk_bytes=1000)
    assert 1000 <= 8 * np.prod(stored.chunk_shape) <= 4000 and identical(get(stored), values)
    with closing(create_output(tmp_path / name, WriteOptions(append=True))) as output:
        sink = output.add(None, values.shape, values.dtype)
        assert sink.chunk_shape == stored.chunk_shape
        with pytest.raises(ValueError, match="cuts chunks"):
            sink.write_box((0, 0, 0), values[:, :1].copy())
    assert put(tmp_path / name, values, chunklen=2, overwrite=True).chunk_shape == (2, 90, 70)


@pytest.fixture
def decoded(monkeypatch):
    """The bytes that each call of Blosc gave."""
    sizes, decode = [], blosc.decode
    monkeypatch.setattr(
        blosc, "decode", lambda *given: sizes.append(len(out := decode(*given))) or out
    )
    return sizes


@pytest.mark.parametrize("seed", range(12))
def test_a_box_decodes_only_the_blosc_blocks_that_it_touches(tmp_path, decoded, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 99, rng.integers(20, 50, 3), "i4")
    compressor = numcodecs.Blosc("zstd", 1, pick(rng, [0, 1, 2]), blocksize=1024)
    layout = {"zarr_format": 2, "compressors": compressor, "order": pick(rng, "CF")}
    zarr.create_array(tmp_path, data=values, chunks=values.shape, **layout)
    source = open_store(tmp_path)
    for corner in [(0, 0, 0), rng.integers(0, values.shape), np.array(values.shape) - 1]:
        cuts = [slice(at, at + 1) for at in corner]
        decoded.clear()
        assert box(source, *cuts) == values[*cuts] and 0 < sum(decoded) <= 2048
    check_boxes(rng, source, values)
    assert identical(box(source, slice(None), slice(3, 4), slice(5, 6)), values[:, 3:4, 5:6])


def test_part_of_a_bcolz_chunk_is_decoded_and_checked(tmp_path, decoded):
    values = np.random.default_rng(0).normal(size=(2, 1 << 19)).round(2)
    bcolz.carray(values, chunklen=1, rootdir=str(tmp_path / "theirs")).flush()
    for source in open_store(tmp_path / "theirs"), put(tmp_path / "ours", values):
        decoded.clear()
        assert identical(box(source, slice(None), slice(7, 8)), values[:, 7:8])
        assert 0 < sum(decoded) <= values.nbytes // 4
    with open(tmp_path / "ours/data/__1.blp", "r+b") as file:
        file.seek(999)
        file.write(b"rubbish")
    with pytest.raises(CorruptError, match="checksum"):
        box(source, slice(None), slice(7, 8))


def test_a_box_reads_only_the_inner_chunks_that_it_touches(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((40, 40))
    zarr.create_array(tmp_path, data=values, chunks=(4, 4), shards=(40, 40))
    source, sizes, fill, transfer = open_store(tmp_path), [], files.fill, files.transfer
    monkeypatch.setattr(files, "fill", lambda fd, *to: sizes.append(len(to[0])) or fill(fd, *to))
    monkeypatch.setattr(files, "transfer", lambda *call: sizes.extend(call[-1]) or transfer(*call))
    for column in 5, 9:
        assert identical(box(source, slice(None), slice(column, column + 1)), values[:, [column]])
    assert len(sizes) == 1 + 2 * 10 and sizes[0] == 100 * 16 + 4 and max(sizes[1:]) < 200


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.bcolz", {}),
        ("a.npy", {}),
        ("a.h5", {"level": 1}),
        ("a.zarr", {"codec": "plain-zstd"}),
        ("a.zarr", {"shards": 256}),
    ],
)
def test_overheads_cover_what_a_call_allocates(tmp_path, name, options):
    def peak(call):
        call()  # libraries and compiled code are not counted
        files._kept.memory = memoryview(b"")
        tracemalloc.start()
        call()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    values = np.random.default_rng(0).random((300, 1500))
    with closing(create_output(tmp_path / name, WriteOptions(**options))) as output:
        sink = output.add(None, values.shape, values.dtype)
        assert peak(lambda: sink.write(0, values)) <= sink.write_overhead
        source, out = output.publish(), np.empty((290, 1400))
    assert peak(lambda: source.read_box((3, 5), out)) <= source.read_overhead
    assert identical(out, values[3:293, 5:1405])
