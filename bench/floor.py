"""The floor: a job's reads, decodes, encodes and writes on the same threads, and nothing else.

It shares no code with ooc. It decodes each stored chunk once, into a buffer that it reuses, checks
no checksum, and writes as many chunks as the result has, taken in turn from a sample of the true
ones. For each codec it tries the libraries below on its first chunk, and keeps the fastest.
"""

import json
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import blosc2
import h5py
import imagecodecs
import numba
import numcodecs
import numpy as np
import zstandard
from isal import isal_zlib
from layouts import DEFLATE_LEVEL, MEMBER, ZSTD_LEVEL
from processes import THREADS

numcodecs.blosc.use_threads = False
blosc2.set_releasegil(True)

DECODERS = {
    "zstd": {
        "numcodecs": numcodecs.zstd.decompress,
        "imagecodecs": lambda data, out: imagecodecs.zstd_decode(data, out=out),
        "zstandard": lambda data, out: zstandard.decompress(data),
    },
    "deflate": {
        "libdeflate": lambda data, out: imagecodecs.deflate_decode(data, out=out),
        "zlib-ng": lambda data, out: imagecodecs.zlibng_decode(data, out=out),
        "isal": lambda data, out: isal_zlib.decompress(data, bufsize=len(out)),
    },
    "blosc": {
        "numcodecs": numcodecs.blosc.decompress,
        "imagecodecs": lambda data, out: imagecodecs.blosc_decode(data, numthreads=1, out=out),
        "blosc2": lambda data, out: blosc2.decompress2(data, dst=out, nthreads=1),
    },
}
ENCODERS = {
    "zstd": {
        "numcodecs": lambda chunk: numcodecs.zstd.compress(chunk, ZSTD_LEVEL),
        "imagecodecs": lambda chunk: imagecodecs.zstd_encode(chunk, ZSTD_LEVEL),
        "zstandard": lambda chunk: zstandard.ZstdCompressor(ZSTD_LEVEL).compress(chunk),
    },
    "deflate": {
        "libdeflate": lambda chunk: imagecodecs.deflate_encode(shuffled(chunk), DEFLATE_LEVEL),
        "zlib-ng": lambda chunk: imagecodecs.zlibng_encode(shuffled(chunk), DEFLATE_LEVEL),
    },
    "blosc-lz4": {  # Blosc2's frames are not ones that bcolz or Zarr can read
        "numcodecs": lambda chunk: numcodecs.blosc.compress(chunk, b"lz4", 5, 1),
        "imagecodecs": lambda chunk: imagecodecs.blosc_encode(
            chunk, 5, compressor="lz4", shuffle=1, typesize=chunk.itemsize, numthreads=1
        ),
    },
}
chosen, _choosing = {}, threading.Lock()


def fastest(what, libraries, *arguments):
    def seconds(name):
        start = time.thread_time()
        libraries[name](*arguments)
        return time.thread_time() - start

    with _choosing:
        if what not in chosen:
            chosen[what] = min([*libraries] * 7, key=seconds)
    return libraries[chosen[what]](*arguments)


def libraries_used():
    return ", ".join(f"{library} {what}" for what, library in chosen.items())


@numba.njit(nogil=True)
def unshuffle(planes, out, item):
    """The width is `len(item)`, a constant for the compiler."""
    for at in range(planes.shape[1]):
        for byte in range(len(item)):
            out[at * len(item) + byte] = planes[byte, at]


def shuffled(chunk):
    return numcodecs.Shuffle(chunk.itemsize).encode(chunk)


# Each of these gives the bytes of a decoded chunk, the width to unshuffle by, and for each read a
# file, an offset, a size, and a function that finds the frames in what was read.


def whole(data):
    return [data]


def zarr_reads(path, layout):
    two = layout.format == "zarr2"
    meta = json.loads(Path(path, ".zarray" if two else "zarr.json").read_text())
    itemsize = np.dtype(meta["dtype" if two else "data_type"]).itemsize
    outer = meta["chunks"] if two else meta["chunk_grid"]["configuration"]["chunk_shape"]
    inner = layout.chunks if layout.shards else outer

    def in_shard(data):
        count = math.prod(outer) // math.prod(inner)
        index = np.frombuffer(data[-4 - 16 * count : -4], "<i8").reshape(-1, 2)
        return [data[start : start + size] for start, size in index.tolist() if size > 0]

    grid = np.ndindex(*(-(-n // size) for n, size in zip(meta["shape"], outer)))
    names = (".".join(map(str, at)) if two else "/".join(["c", *map(str, at)]) for at in grid)
    reads = [(f"{path}/{name}", 0, None, in_shard if layout.shards else whole) for name in names]
    return math.prod(inner) * itemsize, None, reads


def hdf5_reads(path, layout):
    with h5py.File(path) as file:
        array, reads = file[MEMBER], []
        array.id.chunk_iter(lambda at: reads.append((path, at.byte_offset, at.size, whole)))
        itemsize = array.dtype.itemsize
        return math.prod(array.chunks) * itemsize, itemsize if array.shuffle else None, reads


def bcolz_reads(path, layout, needed=None):
    def frame(data):  # without what may follow it
        return [data[: int.from_bytes(data[12:16], "little")]]

    rows = json.loads(Path(path, "meta/storage").read_text())["chunklen"]
    sizes = json.loads(Path(path, "meta/sizes").read_text())
    reads = [
        (f"{path}/data/__{start // rows}.blp", 16, None, frame)
        for start in range(0, sizes["shape"][0], rows)
        if needed is None or needed[start : start + rows].any()
    ]
    return rows * sizes["nbytes"] // sizes["shape"][0], None, reads


READS = {".zarr": zarr_reads, ".nc": hdf5_reads, ".bcolz": bcolz_reads}


def run(task, needed, samples, count):
    """Reads `task.paths`, of the first only the rows `needed`, and writes `count` chunks."""
    reads, codec = [], task.layout.codec.partition("-")[0]
    for at, path in enumerate(task.paths):
        only = [needed] if at == 0 and needed is not None else []
        nbytes, width, more = READS[Path(path).suffix](path, task.layout, *only)
        reads += more
    reads, writes = iter(reads), iter(range(count))
    if count:
        os.mkdir(task.out)

    def work(_):
        stored, decoded, plain = (np.empty(size, "u1") for size in (0, nbytes, nbytes))
        for name, offset, size, frames in reads:
            file = os.open(name, os.O_RDONLY)
            size = size or os.fstat(file).st_size - offset
            if size > len(stored):
                stored = np.empty(size + size // 4, "u1")
            os.preadv(file, [stored[:size]], offset)
            os.close(file)
            for frame in frames(stored[:size].data):
                out = fastest("decodes", DECODERS[codec], frame, decoded)
                if width:
                    planes = np.frombuffer(out, "u1").reshape(width, -1)
                    unshuffle(planes, plain, (0,) * width)
        for at in writes:
            encoded = fastest("encodes", ENCODERS[task.saved.codec], samples[at % len(samples)])
            Path(task.out, str(at)).write_bytes(encoded)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
