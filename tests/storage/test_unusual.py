"""Zarr and HDF5 as other programs leave them: odd, damaged, or written by the first release."""

import json
import random
import resource
import sys
from contextlib import suppress

import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pytest
import zarr
from stores import box, get, identical, put, run_apart, unpack

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import foreign
from ooc.storage.formats import open_store
from ooc.storage.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr V3 spec")
NOISE = np.random.default_rng(0).integers(0, 256, (40, 5), "u1")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_stores_of_the_first_release_open_and_grow(tmp_path):
    folder = unpack("ooc-0.1.0.tar.gz", tmp_path)
    stores = [path for path in folder.iterdir() if path.suffix != ".npy"]
    assert len(stores) == 12
    for path in stores:
        expected = np.load(folder / f"{path.name.partition('-')[0]}.npy")
        if expected.dtype.names:
            expected = {name: expected[name] for name in expected.dtype.names}
        assert identical(get(path), expected) and not verify(path).damage, path.name
        assert open_store(path).attrs == {"units": "K", "history": [1, None]}
        if not isinstance(expected, dict):
            put(path, expected, append=True, member="g/x" if "member" in path.name else None)
            assert identical(get(path), np.concatenate([expected, expected])), path.name


@pytest.mark.parametrize("options", [{}, {"shards": 20}, {"codec": "none"}])
def test_every_flipped_byte_of_a_zarr_chunk_is_caught(tmp_path, options):
    source = put(tmp_path / "a.zarr", NOISE, chunklen=10, **options)
    assert vars(verify(tmp_path / "a.zarr")) == {"checked": 4, "unchecked": 0, "damage": []}
    sound = (file := tmp_path / "a.zarr/c.1.0").read_bytes()
    flipped = [
        sound[:at] + bytes([x ^ 1 << at % 8]) + sound[at + 1 :] for at, x in enumerate(sound)
    ]
    for contents in [*flipped, b"", sound[:-1], sound + b"\1"]:
        file.write_bytes(contents)
        with pytest.raises(CorruptError, match=r"c\.1\.0 \(rows"):
            get(source)
    assert identical(box(source, slice(10)), NOISE[:10])


@pytest.mark.parametrize("codec", ["none", "zlib", "lzf"])
def test_every_flipped_byte_of_an_hdf5_chunk_is_caught(tmp_path, codec):
    put(path := tmp_path / "a.h5", NOISE, chunklen=10, codec=codec)
    with h5py.File(path) as file:
        chunk = file["data"].id.get_chunk_info(1)
    sound = path.read_bytes()
    for at in range(chunk.byte_offset, chunk.byte_offset + chunk.size):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        report = verify(path)
        assert report.checked == 3 and "a.h5::data (rows 10 to 19)" in report.damage[0]


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_checksums_can_be_left_out(tmp_path, name):
    put(tmp_path / name, NOISE, chunklen=10, checksum=False)
    assert vars(verify(tmp_path / name)) == {"checked": 0, "unchecked": 4, "damage": []}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.bcolz", {"checksum": False}),
        ("a.zarr", {"zarr_format": 2, "checksum": True}),
        ("a.h5", {"codec": "lzf", "level": 3}),
        ("a.h5", {"codec": "none", "level": 3}),
    ],
)
def test_an_option_without_effect_is_named(tmp_path, name, options):
    with pytest.warns(UserWarning, match=f"option {list(options)[-1]} is ignored"):
        assert identical(get(put(tmp_path / name, NOISE, **options)), NOISE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.bcolz", "a.zarr", "a.h5"])
def test_an_append_names_the_options_that_differ_from_the_store(tmp_path, name):
    options = {"chunklen": 7, "codec": "zlib", "level": 2, "byte_shuffle": False}
    put(tmp_path / name, NOISE, **options)
    put(tmp_path / name, NOISE, append=True, durable=False, **options)
    other = "lzf" if name == "a.h5" else "zstd"
    for key, value in {"chunklen": 8, "codec": other, "level": 3, "byte_shuffle": True}.items():
        with pytest.warns(UserWarning, match=f"option {key} is ignored"):
            put(tmp_path / name, NOISE, append=True, durable=False, **{key: value})


@pytest.mark.parametrize("version", [2, 3])
def test_a_replaced_zarr_member_keeps_its_compression(tmp_path, version):
    group = zarr.create_group(path := tmp_path / "a.zarr", zarr_format=version)
    before = group.create_array("x", data=NOISE).compressors
    put(path, NOISE * 0.5, member="x", overwrite=True, checksum=False)
    assert zarr.open(path)["x"].compressors == before
    assert identical(zarr.open(path)["x"][:], NOISE * 0.5)
    put(path, NOISE, member="x", overwrite=True, codec="lz4")
    assert "blosc" in str(zarr.open(path)["x"].compressors).lower()


@pytest.mark.parametrize(
    "layout",
    [
        {"compression": 7, "shuffle": True},
        {"compression": "szip"},
        hdf5plugin.Zstd(5),
        hdf5plugin.Blosc(),
    ],
)
def test_a_replaced_hdf5_member_keeps_its_compression(tmp_path, layout):
    def filters():
        with h5py.File(tmp_path / "a.h5") as file:
            creation = file["x"].id.get_create_plist()
            found = map(creation.get_filter, range(creation.get_nfilters()))
            return [code for code, *_ in found], file["x"].compression_opts, file["x"][:].sum()

    hdf5plugin.register()  # over netCDF4's own plugins, which h5py cannot write with
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=NOISE, **layout)
    before = filters()
    put(tmp_path / "a.h5", NOISE * 1.0, member="x", overwrite=True, checksum=False)
    assert filters() == before


def test_a_filter_that_refuses_the_new_values_gives_way(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=NOISE, compression="szip")
    with pytest.warns(UserWarning, match="gets zlib"):
        stored = put(tmp_path / "a.h5", NOISE * 1j, member="x", overwrite=True)
    assert identical(get(stored), NOISE * 1j) and stored.describe()["codec"] == "gzip"


def test_what_zarr_allows_a_writer_to_add(tmp_path):
    zarr.create_array(tmp_path, data=NOISE, zarr_format=2, compressors=numcodecs.Blosc())
    edit(tmp_path / ".zarray", written_by="a tool")
    with open(tmp_path / "0.0", "ab") as file:
        file.write(bytes(5000))
    assert identical(get(tmp_path), NOISE)
    zarr.create_array(tmp_path, data=NOISE, overwrite=True)
    edit(tmp_path / "zarr.json", note={"must_understand": False})
    assert identical(get(tmp_path), NOISE)
    edit(tmp_path / "zarr.json", note={"name": "offset"})
    with pytest.raises(FormatError, match="extension 'note'"):
        open_store(tmp_path)


@pytest.mark.parametrize("codec", ["pickle", "unheard-of"])
def test_a_codec_that_runs_code_or_is_unknown_is_refused(tmp_path, codec):
    zarr.create_array(tmp_path, data=NOISE, zarr_format=2)
    edit(tmp_path / ".zarray", filters=[{"id": codec}])
    with pytest.raises(FormatError, match=rf"\.zarray: ooc has no codec '{codec}'"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("f4", "0xc0200000", -2.5),
        ("f2", "-Infinity", -np.inf),
        ("c8", ["NaN", 2], complex(np.nan, 2)),
        ("u8", 2**64 - 1, 2**64 - 1),
        ("m8[s]", "NaT", "NaT"),
        ("S3", "YWI=", b"ab"),
    ],
)
def test_spellings_of_the_fill_value(tmp_path, dtype, fill, expected):
    zarr.create_array(tmp_path, shape=2, dtype=dtype)
    edit(tmp_path / "zarr.json", fill_value=fill)
    assert identical(get(tmp_path), np.array([expected] * 2, dtype))


@pytest.mark.parametrize(
    "damage",
    [
        {"codecs": []},
        {"shape": [10**30, 5]},
        {"shape": [4]},
        {"fill_value": 256},
        {"chunk_grid": 1},
    ],
)
def test_damaged_zarr_metadata(tmp_path, damage):
    put(tmp_path / "a.zarr", NOISE)
    edit(tmp_path / "a.zarr/zarr.json", **damage)
    with pytest.raises(CorruptError, match=r"a\.zarr/zarr\.json"):
        open_store(tmp_path / "a.zarr")


def test_hdf5_that_this_process_has_open(tmp_path):
    put(path := tmp_path / "a.h5", NOISE)
    with h5py.File(path, locking=False):
        assert identical(get(path), NOISE)
    with h5py.File(path, "r+") as file:
        dataset = file["data"]
        dataset[0] = 9  # which stays in HDF5's cache
        assert get(path)[0].tolist() == [9] * 5


@pytest.mark.parametrize("layout", [{}, {"chunks": (3,), "shuffle": True}, hdf5plugin.BZip2()])
def test_subarray_types_add_axes(tmp_path, layout):
    values = np.arange(42, dtype="f4").reshape(7, 2, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (7,), np.dtype(("f4", (2, 3))), **layout)[...] = values
    source = open_store(tmp_path / "a.h5")
    assert identical(get(source), values)
    assert identical(box(source, slice(2, 5), slice(1, 2), slice(2)), values[2:5, 1:2, :2])


def test_hdf5_types_that_are_not_numpys_are_converted(tmp_path):
    narrow, spaced = h5py.h5t.STD_I16LE.copy(), h5py.h5t.C_S1.copy()
    narrow.set_precision(9), narrow.set_offset(3)
    spaced.set_size(3), spaced.set_strpad(h5py.h5t.STR_SPACEPAD)
    for kind, values in (narrow, np.array([-7, 200], "i2")), (spaced, np.array([b"a", b"abc"])):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            h5py.h5d.create(file.id, b"v", kind, h5py.h5s.create_simple((2,)))
            file["v"][...] = values
        assert identical(get(tmp_path / "a.h5"), values)


@pytest.mark.parametrize(
    ("dtype", "layout", "exact", "changed"),
    [
        ("f8", {"scaleoffset": 1}, [2.0, 3.0], [1.0, 1.123]),
        ("i4", {"scaleoffset": 3}, [2, 5], [1, 1000]),
        ("f8", hdf5plugin.Zfp(accuracy=0.5), [0.0, 0.0], [0.0, 0.123]),
    ],
)
def test_an_append_that_hdf5_would_round_is_refused(tmp_path, dtype, layout, exact, changed):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (0,), dtype, maxshape=(None,), chunks=(2,), **layout)
    put(path, np.array(exact, dtype), append=True)
    with pytest.raises(FormatError, match="would change values"):
        put(path, np.array(changed, dtype), append=True)
    assert get(path).tolist() == exact


def test_nested_chunks_that_the_metadata_does_not_mention(tmp_path):
    keys = {"name": "v2", "separator": "/"}
    zarr.create_array(tmp_path, data=NOISE, chunks=(9, 2), zarr_format=2, chunk_key_encoding=keys)
    edit(tmp_path / ".zarray", dimension_separator=None)
    assert identical(get(tmp_path), NOISE)


def test_chunks_that_skip_filters(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = {"chunks": (2,), "compression": "gzip", "shuffle": True}
        dataset = file.create_dataset("v", data=np.arange(5, dtype="i2"), **layout)
        dataset.id.write_direct_chunk((0,), b"\7\6\0\0", filter_mask=2)
        dataset.id.write_direct_chunk((2,), b"\5\0\4\0", filter_mask=3)
    assert get(tmp_path / "a.h5").tolist() == [7, 6, 5, 4, 4]


def test_a_variable_named_like_a_dimension(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 5), file.createDimension("y", 40)
        file.createVariable("x", "u1", ("y", "x"))[:] = NOISE
    for member in ("x", None):
        source = open_store(tmp_path / "a.nc", member)
        assert identical(get(source), NOISE) and source.dimensions() == ["y", "x"]


def test_a_virtual_dataset_needs_its_sources(tmp_path):
    put(tmp_path / "part.h5", NOISE)
    layout = h5py.VirtualLayout(NOISE.shape, "u1")
    layout[:] = h5py.VirtualSource("part.h5", "data", shape=NOISE.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    source = open_store(tmp_path / "a.h5")
    assert identical(get(source), NOISE)
    (tmp_path / "part.h5").unlink()
    with h5py.File(tmp_path / "a.h5", "r+") as file, pytest.raises(Error, match=r"part\.h5"):
        foreign.wrap(file["v"])
    with pytest.raises(Error):
        get(source)
    put(tmp_path / "part.h5", NOISE, member="other")
    with pytest.raises(Error, match=r"part\.h5::data, which is missing"):
        open_store(tmp_path / "a.h5")


ODD = [None, -1, 0, 1, 3, 2**31, 2**64, 1.5, "", "F", "U9", "zstd", True, [], [7], [2**33, 1], {}]


def mutate_json(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(ODD)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_json(value[key], rng)
    return value


def mutate(data, rng):
    if data.startswith(b"{") and rng.random() < 0.8:
        return json.dumps(mutate_json(json.loads(data), rng)).encode()
    data = bytearray(data)
    places = [at for at in range(len(data)) if any(data[max(at - 4, 0) : at + 1])]
    if (heap := data.find(b"GCOL")) > 0:  # damage there can make HDF5 itself loop for ever
        places = [at for at in places if not heap <= at < heap + 4096]
    at = rng.choice(places or [0])
    data[at] ^= 1 << rng.randrange(8)
    return data[:at] if rng.random() < 0.05 else data


def fuzz(folder, rounds, seed):
    """Returns how many of the mutated stores were found out. Any error but ooc's own is raised."""
    rng, found, folder = random.Random(seed), 0, unpack("ooc-0.1.0.tar.gz", folder)
    put(folder / "new.zarr", NOISE, chunklen=10, shards=20, codec="plain-zstd")
    put(folder / "new.nc", NOISE, chunklen=10, level=1, attrs={"_ARRAY_DIMENSIONS": ["t", "x"]})
    stores = sorted(path for path in folder.iterdir() if path.suffix != ".bcolz")
    for _ in range(rounds):
        store = rng.choice(stores)
        files = sorted(path for path in [store, *store.rglob("*")] if path.is_file())
        victim = rng.choice(files + [f for f in files if f.name in ("zarr.json", ".zarray")] * 4)
        original = victim.read_bytes()
        victim.write_bytes(mutate(original, rng))
        try:
            opened = open_store(store)
            for source in getattr(opened, "columns", {"": opened}).values():
                source.describe()
                if source.read_overhead < 1 << 28:
                    box(source, *[slice(50)] * min(len(source.shape), 3))
        except Error as error:
            assert store.name in str(error), error
            found += 1
        victim.write_bytes(original)
    return found


def test_fuzzed_stores(tmp_path):
    assert run_apart(__file__, tmp_path, 1000, 0) > [300]


if __name__ == "__main__":  # FOLDER ROUNDS SEED, in a process of its own in case it crashes
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    print(fuzz(sys.argv[1], *map(int, sys.argv[2:])))
