import logging
import os
import pickle

import numpy as np
import pytest
import tifffile
from counting import Counts

import ooc
from ooc.storage.chunks.writing import ChunkedSink

RNG = np.random.default_rng(0)


def noise(shape, dtype="u2"):
    if np.dtype(dtype).kind in "fc":
        return RNG.normal(size=shape).astype(dtype)
    return RNG.integers(0, 2 if dtype == "?" else 120, shape).astype(dtype)


def same(array, expected):
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(array.compute(), expected)
    key = tuple(slice(n // 3, n - n // 5) for n in expected.shape)
    np.testing.assert_array_equal(array[key].compute(chunk_bytes=512), expected[key])


GREY, TILED = {"photometric": "minisblack"}, {"tile": (16, 32)}
WRITTEN = {
    "plain": ((5, 37, 45), "u2", {}),
    "big-endian": ((5, 37, 45), "i4", {"byteorder": ">", "bigtiff": True}),
    "one directory": ((5, 37, 45), "f4", {"imagej": True, "truncate": True}),
    "bare tiles": ((37, 45), "u2", {"byteorder": ">", **TILED}),
    "strips": ((2, 5, 37, 45), "u2", {"compression": "zlib", "rowsperstrip": 8}),
    "differences": ((37, 45), "i2", {"compression": "lzw", "predictor": 2, "byteorder": ">"}),
    "floats": ((37, 45), "f4", {"compression": "zstd", "predictor": 3, "rowsperstrip": 5}),
    "big floats": ((37, 45), "f8", {"compression": "zlib", "predictor": 3, "byteorder": ">"}),
    "colours": ((2, 37, 45, 3), "u1", {"compression": "zlib", "predictor": 2, **TILED}),
    "planes": ((6, 37, 45), "u2", {"planarconfig": "separate", "compression": "packbits", **GREY}),
    "cubes": ((9, 37, 45), "u1", {"volumetric": True, "tile": (4, 16, 16), "compression": "lzma"}),
    "bits": ((37, 45), "?", {"compression": "zlib", "rowsperstrip": 8}),
    "ones": ((1, 2, 1, 37, 45, 1), "u1", {"compression": "zlib", **TILED}),
    "one row": ((5, 1, 45), "u1", {"compression": "zlib", **TILED, **GREY}),
    "complex": ((37, 45), "c8", {"compression": "zlib"}),
    "jpeg": ((37, 45, 3), "u1", {"compression": "jpeg", **TILED}),
    "jpeg strips": ((2, 37, 45), "u1", {"compression": "jpeg", "rowsperstrip": 16}),
    "jpeg 2000": ((37, 45), "u2", {"compression": "jpeg2000", **TILED}),
    "png": ((37, 45, 4), "u1", {"compression": "png", "rowsperstrip": 16}),
    "webp": ((37, 45, 3), "u1", {"compression": "webp", **TILED}),
    "lerc": ((37, 45), "f4", {"compression": "lerc", **TILED}),
    "ome": ((2, 5, 2, 37, 45), "u2", {"ome": True, "metadata": {"axes": "TZCYX"}, **TILED}),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_reads_what_tifffile_reads(tmp_path, name):
    shape, dtype, options = WRITTEN[name]
    tifffile.imwrite(path := tmp_path / "a.tif", noise(shape, dtype), **options)
    same(pickle.loads(pickle.dumps(ooc.open(path))), tifffile.imread(path))
    assert not ooc.verify(path).damage


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg", "group4", "group3"])
def test_reads_the_pages_that_libtiff_writes(tmp_path, compression):
    from PIL import Image, ImageSequence

    values = noise((3, 70, 50), "?" if "group" in str(compression) else "u1")
    first, *others = map(Image.fromarray, values)
    options = {"compression": compression, "strip_size": 800, "append_images": others}
    first.save(path := tmp_path / "a.tif", save_all=True, **options)
    with Image.open(path) as image:
        expected = np.stack([np.array(page) for page in ImageSequence.Iterator(image)])
    same(ooc.open(path), expected)


@pytest.mark.parametrize("compression", ["zlib", "zstd", "lzma", "lerc"])
def test_bytes_that_begin_with_their_lowest_bit(tmp_path, compression):
    path, values = tmp_path / "a.tif", noise((37, 45))
    # tifffile refuses to write FillOrder, so the tag before it stands in.
    tifffile.imwrite(path, values, compression=compression, extratags=[(265, "H", 1, 2)])
    with tifffile.TiffFile(path) as tiff:
        page, data = tiff.pages[0], np.fromfile(path, "u1")
        data[page.tags[265].offset] += 1
        strip = data[page.dataoffsets[0] :][: page.databytecounts[0]]
    strip[:] = np.packbits(np.unpackbits(strip), bitorder="little")
    data.tofile(path)
    np.testing.assert_array_equal(tifffile.imread(path), values)
    same(ooc.open(path), values)


def test_what_would_be_misread_is_refused(tmp_path):
    path, values = tmp_path / "a.tif", noise((16, 16))
    tifffile.imwrite(path, values, compression="lerc", predictor=2)
    with pytest.raises(ooc.FormatError, match="predictor with LERC"):
        ooc.open(path)
    tifffile.imwrite(path, values, compression="zlib", predictor=2, byteorder=">")
    for tag, value, problem in [(258, 12, "packed samples"), (317, 1, ""), (259, 34887, "big-end")]:
        with tifffile.TiffFile(path, mode="r+b") as tiff:
            tiff.pages[0].tags[tag].overwrite(value)
        if problem:
            with pytest.raises(ooc.FormatError, match=problem):
                ooc.open(path)


def test_only_the_tiles_of_a_selection_are_decoded_and_once(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", noise((5, 64, 96)), compression="zlib", **TILED)
    counts = Counts(monkeypatch)
    ooc.open(tmp_path / "a.tif")[3, 10:20, 40:].sum().compute()
    assert sorted(index for _, index in counts.decodes) == [
        (3, y, x) for y in (0, 1) for x in (1, 2)
    ]


def test_a_pattern_stacks_in_natural_order(tmp_path):
    values, sizes = noise((11, 20, 30)), {"resolution": (4, 2), "metadata": {"unit": "um"}}
    for at, plane in enumerate(values):
        tifffile.imwrite(tmp_path / f"z{at}.tif", plane, imagej=True, **sizes)
    same(stack := ooc.open(tmp_path / "z*.tif", stack=True), values)
    assert stack.attrs["pixel_size"] == {"y": 0.5, "x": 0.25}
    assert stack.attrs["pixel_units"] == {"y": "micrometer", "x": "micrometer"}
    with pytest.warns(UserWarning, match="stack=True"):
        assert "y" not in ooc.open(tmp_path / "z*.tif").attrs["pixel_size"]


def test_a_stack_of_large_planes_is_streamed(tmp_path):
    for at in range(30):
        tifffile.imwrite(tmp_path / f"z{at}.tif", shape=(2048, 2048), dtype="u2")
    stack = ooc.open(tmp_path / "z*.tif", stack=True)
    plan = ooc.explain(stack, storage=tmp_path / "a.ome.zarr", memory="100MB")
    assert len(plan.passes) == 1 and not plan.temp_bytes


def test_levels_and_further_images_of_an_ome_tiff(tmp_path):
    values, other = noise((2, 64, 96)), noise((20, 20))
    about = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeYUnit": "mm"}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(values, subifds=1, metadata=about, **TILED)
        tiff.write(values[:, ::2, ::2], subfiletype=1, **TILED)
        tiff.write(other, metadata={"Name": "other"})
    with pytest.warns(UserWarning, match="holds 2 images"):
        same(ooc.open(path), values)
    same(ooc.open(path, "other"), other)
    same(half := ooc.open(path, "0", level=-1), values[:, ::2, ::2])
    assert half.attrs == {
        "pixel_size": {"y": 0.5, "x": 1},
        "pixel_origin": {"y": 0.125, "x": 0.25},
        "pixel_units": {"y": "millimeter", "x": "micrometer"},
    }
    with pytest.raises(ValueError, match="levels 0 to 1"):
        ooc.open(path, "0", level=2)
    with pytest.raises(KeyError, match="other"):
        ooc.open(path, "none")


def test_an_ome_tiff_in_several_files_and_one_that_is_lost(tmp_path):
    values = noise((2, 20, 30))
    parts = "".join(
        f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{z}.ome.tif">urn:{z}</UUID></TiffData>'
        for z in range(2)
    )
    pixels = 'DimensionOrder="XYZCT" SizeX="30" SizeY="20" SizeZ="2" SizeC="1" SizeT="1"'
    for z, plane in enumerate(values):
        text = f'<OME UUID="urn:{z}"><Image><Pixels {pixels}>{parts}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", plane, description=text, metadata=None)
    same(opened := ooc.open(tmp_path / "0.ome.tif"), values)
    os.remove(tmp_path / "1.ome.tif")
    with pytest.raises(ooc.Error, match="removed"):
        opened.compute()
    np.testing.assert_array_equal(ooc.open(tmp_path / "0.ome.tif")[0], values[0])
    with pytest.raises(ooc.CorruptError, match="missing"):
        ooc.open(tmp_path / "0.ome.tif").compute()


@pytest.mark.parametrize("level", [logging.NOTSET, logging.CRITICAL])
@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"compression": "zlib", "metadata": None}, {"ome": True}]
)
def test_a_file_that_is_cut_short_is_never_a_shorter_stack(tmp_path, caplog, options, level):
    caplog.set_level(level, "tifffile")
    tifffile.imwrite(path := tmp_path / "a.tif", noise((6, 30, 30)), **options)
    for share in (0.7, 0.5, 0.01):
        os.truncate(path, int(share * path.stat().st_size))
        with pytest.raises(ooc.CorruptError, match=r"a\.tif"):
            ooc.open(path).compute()


def test_damage_replacement_and_other_files_are_named(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise((64, 64)), compression="zlib", **TILED)
    opened, data = ooc.open(path), bytearray(path.read_bytes())
    data[-100] ^= 1
    path.unlink()
    path.write_bytes(data + b"\0")
    with pytest.raises(ooc.Error, match="changed or replaced"):
        opened.compute()
    with pytest.raises(ooc.CorruptError, match="rows 48 to 63"):
        ooc.verify(path)
    path.write_text("no picture")
    with pytest.raises(ooc.FormatError, match="not a TIFF"):
        ooc.open(path)
    with pytest.raises(FileExistsError, match="left alone"):
        ooc.zeros((2, 2)).save(path, overwrite=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((37, 45), "u2", {}),
        ((1, 1), "i1", {}),
        ((37, 45), "?", {"chunks": (16, 16)}),
        ((3, 37, 45), ">f4", {"chunks": (1, 16, 32), "codec": "zstd"}),
        ((2, 1, 3, 37, 45), "i8", {"codec": "lzw", "chunks": (1, 1, 1, -1, 16)}),
        ((37, 45, 3), "u1", {"chunks": (16, 16, 3)}),
        ((2, 37, 45, 5), "f8", {"dims": ("t", "y", "x", "c"), "codec": "none"}),
        ((5, 37, 45), "c8", {"dims": ("band", "y", "x")}),
        ((5, 37, 1), "f2", {}),
    ],
)
def test_tifffile_reads_what_is_saved(tmp_path, shape, dtype, options):
    values, attrs = noise(shape, dtype), {"shape": "round", "note": "\N{MICRO SIGN}"}
    saved = ooc.asarray(values).save(
        path := tmp_path / "a.tif", attrs=attrs, chunk_bytes=900, **options
    )
    same(saved, values.astype(values.dtype.newbyteorder("=")))
    assert saved.attrs == attrs
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff and tiff.pages[0].is_tiled
        np.testing.assert_array_equal(tiff.asarray(), values)


def test_an_ome_tiff_is_saved_with_its_axes_and_sizes(tmp_path):
    values, path = noise((2, 3, 20, 30)), tmp_path / "a.ome.tif"
    saved = ooc.asarray(values).save(path, scale={"z": 2, "y": 0.5, "x": 0.5}, unit="nm")
    assert saved.attrs["pixel_size"] == {"z": 2, "y": 0.5, "x": 0.5}
    with tifffile.TiffFile(path) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (pixels["PhysicalSizeZ"], pixels["PhysicalSizeZUnit"]) == (2, "nm")
        assert tiff.series[0].axes == "CZYX" and tiff.pages[0].resolution == (2e7, 2e7)
        np.testing.assert_array_equal(tiff.asarray(), values)


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.zeros(3), {}, "two or more axes"),
        (np.zeros((0, 3)), {}, "empty"),
        (np.zeros((2, 2), "U1"), {}, "numbers"),
        (np.zeros((40, 40)), {"chunks": (10, 16)}, "multiple of 16"),
        (np.zeros((2, 2)), {"append": True}, "whole"),
        (np.zeros((2, 2)), {"codec": "lz4"}, "zstd"),
        (np.zeros((2, 2)), {"scale": (1, 2, 3)}, "positive size"),
    ],
)
def test_a_refusal_leaves_nothing(tmp_path, value, options, message):
    with pytest.raises((ValueError, ooc.FormatError), match=message):
        ooc.asarray(value).save(tmp_path / "a.tif", **options)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.zarr"])
def test_an_interrupted_image_leaves_the_old_one_and_resumes(tmp_path, monkeypatch, name):
    values, path, calls = noise((40, 40, 40)), tmp_path / name, []
    old = ooc.asarray(values[:2]).save(path)
    source, store = ooc.asarray(values).save(tmp_path / "in.npy"), ChunkedSink._write_cells

    def failing_once(sink, todo, block):
        if block.shape[1:] == (40, 40):
            calls.append(len(block))
            if sum(calls) == 30:
                raise KeyboardInterrupt
        store(sink, todo, block)

    monkeypatch.setattr(ChunkedSink, "_write_cells", failing_once)
    options = {"overwrite": True, "resume": True, "chunk_bytes": 3200, "threads": 1}
    options |= {"chunks": (1, 16, 16)} | ({"levels": 3} if "zarr" in name else {})
    with pytest.raises(KeyboardInterrupt):
        source.save(path, **options)
    np.testing.assert_array_equal(old, values[:2])
    np.testing.assert_array_equal(source.save(path, **options), values)
    assert sum(calls) < 55 and sorted(os.listdir(tmp_path)) == [name, "in.npy"]
