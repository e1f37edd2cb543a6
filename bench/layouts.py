"""How an array lies on disk, and each format written and read by its own library.

Imports are inside the functions, since each engine has a process that should hold only its own.
"""

import math
from typing import NamedTuple

import numpy as np

DIMS, MEMBER = ("time", "lat", "lon"), "tas"
DEFLATE_LEVEL = 4  # netCDF4's default
PACKING = {"dtype": "i2", "scale_factor": 0.002, "add_offset": 275.0, "_FillValue": -32768}
SUFFIXES = {
    "zarr": ".zarr",
    "zarr2": ".zarr",
    "netcdf": ".nc",
    "packed": ".nc",  # int16, by xarray
    "bcolz": ".bcolz",
    "ooc": ".bcolz",  # with ooc's defaults
    "blosc2": ".b2nd",
}
# For every engine's results. On noise it does as well as 3, the default, three times as fast.
ZSTD_LEVEL = 1


class Layout(NamedTuple):
    format: str
    codec: str  # "zstd" alone; or after a byte shuffle, "deflate", "blosc-lz4" or "blosc-zstd"
    chunks: tuple | None = None  # None leaves them to the library
    shards: tuple | None = None

    def chunks_of(self, shape, dtype, nbytes):
        """Those named or, if there are none, whole rows of about `nbytes`."""
        rows = max(1, nbytes // (np.dtype(dtype).itemsize * math.prod(shape[1:])))
        chunks = self.chunks or (rows, *shape[1:])
        return chunks if self.shards else tuple(map(min, chunks, shape))


def create_zarr(path, layout, shape, dtype, is_result=False):
    import numcodecs
    import zarr

    options, cname = {}, layout.codec.removeprefix("blosc-")
    if layout.format == "zarr2":
        options = {"zarr_format": 2, "compressors": numcodecs.Blosc(cname)}
    elif layout.codec != "zstd":  # which is the default
        options = {"compressors": zarr.codecs.BloscCodec(cname=cname, shuffle="shuffle")}
    elif is_result:
        options = {"compressors": zarr.codecs.ZstdCodec(level=ZSTD_LEVEL)}
    chunks = layout.chunks_of(shape, dtype, 16 << 20)
    return zarr.create_array(
        path, shape=shape, dtype=dtype, chunks=chunks, shards=layout.shards, **options
    )


def blosc2_options(layout, shape, is_result=False):
    """The same codec, level, shuffle and grid in python-blosc2's format."""
    import blosc2

    codec, level, shuffle = {
        "zstd": ("ZSTD", 1 if is_result else 2, "NOFILTER"),  # it makes these zstd's 1 and 3
        "deflate": ("ZLIB", DEFLATE_LEVEL, "SHUFFLE"),
        "blosc-lz4": ("LZ4", 5, "SHUFFLE"),
        "blosc-zstd": ("ZSTD", 5, "SHUFFLE"),
    }[layout.codec]
    filters = {"filters": [blosc2.Filter[shuffle]], "filters_meta": [0]}
    options = {"cparams": blosc2.CParams(codec=blosc2.Codec[codec], clevel=level, **filters)}
    if layout.shards:
        return options | {"chunks": layout.shards, "blocks": layout.chunks}
    return options | ({"chunks": tuple(map(min, layout.chunks, shape))} if layout.chunks else {})


def labelled(values):
    """A DataArray with a day for each index of the first axis."""
    import xarray as xr

    days = xr.date_range("2001-01-01", periods=len(values))
    return xr.DataArray(values, {"time": days}, DIMS, MEMBER)


def write(path, layout, values):
    match layout.format:
        case "zarr" | "zarr2":
            create_zarr(path, layout, values.shape, values.dtype)[:] = values
        case "netcdf":
            import netCDF4

            with netCDF4.Dataset(path, "w") as file:
                for name, size in zip(DIMS, values.shape):
                    file.createDimension(name, size)
                options = {"compression": "zlib", "chunksizes": layout.chunks}
                file.createVariable(MEMBER, values.dtype, DIMS, **options)[:] = values
        case "packed":
            encoding = {MEMBER: PACKING | {"zlib": True}}
            labelled(values).to_netcdf(path, engine="netcdf4", encoding=encoding)
        case "bcolz":
            import bcolz

            bcolz.carray(values, rootdir=path).flush()
        case "ooc":
            import ooc

            ooc.asarray(values).save(path, progress=False)
        case "blosc2":
            import blosc2

            blosc2.asarray(values, urlpath=path, **blosc2_options(layout, values.shape))


def opened(path):
    """Something to slice, from the format's own library."""
    if path.endswith(".zarr"):
        import zarr

        return zarr.open_array(path, mode="r")
    if path.endswith(".nc"):
        import netCDF4

        return netCDF4.Dataset(path)[MEMBER]
    if path.endswith(".bcolz"):
        import bcolz

        return bcolz.open(path, mode="r")
    import blosc2

    return blosc2.open(path, mode="r")


def codec_of(path):
    """What a saved result was really encoded with, in the words of `Layout.codec`."""
    array = opened(path)
    if path.endswith(".zarr"):
        codec = array.compressors[0].to_dict()
        return "-".join(filter(None, [codec["name"], codec["configuration"].get("cname")]))
    if path.endswith(".nc"):
        used = array.filters()
        same = used["zlib"] and used["shuffle"] and used["complevel"] == DEFLATE_LEVEL
        return "deflate" if same else str(used)
    if path.endswith(".bcolz"):
        return f"blosc-{array.cparams.cname}"
    shuffled = any(step.name == "SHUFFLE" for step in array.cparams.filters)
    return "blosc-" * shuffled + array.cparams.codec.name.lower()
